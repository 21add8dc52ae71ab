// Builds a list of 50,000 nodes, or of as many as its argument says, and prints HeapAlloc after a collection.
package main

import (
	"os"
	"runtime"
	"strconv"
)

type node struct {
	next    *node
	numbers [5]int
}

var head *node

func push() { head = &node{next: head} }

func main() {
	count := 50_000
	if len(os.Args) > 1 {
		count, _ = strconv.Atoi(os.Args[1])
	}
	for i := 0; i < count; i++ {
		push()
	}
	runtime.GC()
	var figures runtime.MemStats
	runtime.ReadMemStats(&figures)
	println("HeapAlloc", figures.HeapAlloc)
}
