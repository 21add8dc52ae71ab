// Holds 40 MiB, and prints the anonymous memory that /proc says it has, in KiB.
package main

import (
	"fmt"
	"os"
	"strings"
)

var kept [][]int

//go:noinline
func hoard() {
	block := make([]int, 1<<17)
	for i := range block {
		block[i] = i
	}
	kept = append(kept, block)
}

func main() {
	for i := 0; i < 40; i++ {
		hoard()
	}
	status, _ := os.ReadFile("/proc/self/status")
	fmt.Println(strings.Fields(strings.Split(string(status), "RssAnon:")[1])[0])
}
