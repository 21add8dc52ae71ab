// Two functions start goroutines, which start others. A third goroutine is no test's, and runs on the same threads.
package main

import (
	"runtime"
	"sync"
)

var kept [8][]byte
var stranger []byte

func inParallel(size int) {
	var group sync.WaitGroup
	for i := range kept {
		group.Add(1)
		go func(i int) {
			go func() { runtime.Gosched(); kept[i] = make([]byte, size); group.Done() }()
		}(i)
	}
	group.Wait()
}

//go:noinline
func testSmall() {
	done := make(chan bool)
	go func() { inParallel(1024); runtime.GC(); done <- true }()
	<-done
}

//go:noinline
func testLarge() { inParallel(4 << 20) }

func main() {
	testSmall()
	testLarge()
	done := make(chan bool)
	for range kept {
		go func() { stranger = make([]byte, 8<<20); done <- true }()
		<-done
	}
}
