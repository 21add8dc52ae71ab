// Grows the stacks of 50 goroutines to 128 KiB each, which Go does on their threads' own stacks.
package main

import "sync"

//go:noinline
func deep(depth int, arrived *sync.WaitGroup) byte {
	var frame [1000]byte
	frame[depth] = 1
	if depth == 0 {
		arrived.Done()
		select {}
	}
	return deep(depth-1, arrived) + frame[depth/2]
}

func main() {
	var arrived sync.WaitGroup
	for i := 0; i < 50; i++ {
		arrived.Add(1)
		go deep(100, &arrived)
	}
	arrived.Wait()
}
