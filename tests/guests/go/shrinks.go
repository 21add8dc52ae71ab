// Grows its stack to several megabytes, and then has the collector shrink it.
package main

import "runtime"

//go:noinline
func descend(depth int) byte {
	var frame [1024]byte
	if depth > 0 {
		frame[depth%len(frame)] = descend(depth - 1)
	}
	return frame[depth/2%len(frame)]
}

func main() {
	descend(7000)
	// Each collection halves it.
	for i := 0; i < 10; i++ {
		runtime.GC()
	}
}
