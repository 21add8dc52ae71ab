//go:build go1.24

// Leaves two buffers of 64 KiB to a cleanup that is due, four to one that is not, and eight behind a weak pointer.
package main

import (
	"runtime"
	"runtime/debug"
	"weak"
)

const unit = 64 << 10

type Object struct{ data []byte }

var (
	object  *Object
	faint   weak.Pointer[Object]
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
	object = new(Object)
	runtime.AddCleanup(object, release, make([]byte, 4*unit))
	faint = weak.Make(&Object{make([]byte, 8*unit)})
}
