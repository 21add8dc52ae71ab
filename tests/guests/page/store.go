// Has the shape that the page's checks expect of each language. Its arguments are the sizes of the two lines of fill.
package main

import (
	"os"
	"runtime"
	"strconv"
)

var kept [4][]byte

//go:noinline
func descend(depth int) []byte {
	if depth == 0 {
		return make([]byte, 3_000_000)
	}
	return descend(depth - 1)
}

//go:noinline
func fill(first, second int) {
	kept[0] = make([]byte, first)     // first
	kept[1] = make([]byte, second)    // second
	kept[2] = make([]byte, 4_000_000) // scratch
	kept[3] = descend(12)
	kept[2] = nil
}

func waitForEver(never chan int) { <-never }

func main() {
	go waitForEver(make(chan int))
	first, _ := strconv.Atoi(os.Args[1])
	second, _ := strconv.Atoi(os.Args[2])
	fill(first, second)
	runtime.GC()
}
