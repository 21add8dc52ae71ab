//go:build go1.24

// Leaves two buffers of 64 KiB to a cleanup that is due, four to one that is not, and eight behind a weak pointer.
// Only a weak pointer leads to the channel that a goroutine waits on, and could still wake it.
package main

import (
	"runtime"
	"runtime/debug"
	"time"
	"weak"
)

const unit = 64 << 10

type Object struct{ data []byte }

type Worker struct{ wake chan int }

var (
	object  *Object
	faint   weak.Pointer[Object]
	worker  weak.Pointer[Worker]
	started = make(chan int)
	never   = make(chan int)
	sink    []byte
)

func release(data []byte) { sink = data }

//go:noinline
func drop(cleanup func([]byte), size int) {
	runtime.AddCleanup(new(Object), cleanup, make([]byte, size))
	runtime.GC()
}

func main() {
	debug.SetGCPercent(-1)
	// The first cleanup never returns, so the second stays in the queue.
	drop(func([]byte) { started <- 0; <-never }, 1)
	<-started
	drop(release, 2*unit)
	own := &Worker{make(chan int)}
	worker = weak.Make(own)
	go func() { <-own.wake; runtime.KeepAlive(own) }()
	time.Sleep(time.Millisecond)
	object = new(Object)
	runtime.AddCleanup(object, release, make([]byte, 4*unit))
	faint = weak.Make(&Object{make([]byte, 8*unit)})
}
