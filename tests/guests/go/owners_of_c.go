// Holds blocks of C's in each way that Go can, and loses three. A block's size says which it is.
package main

/*
#include <stdlib.h>
struct opaque;
static struct opaque *open_handle(size_t size) { return calloc(1, size); }
*/
import "C"

import (
	"runtime"
	"runtime/debug"
	"unsafe"
)

type Model struct {
	weights unsafe.Pointer
	handle  *C.struct_opaque
}

type Wrapper struct{ memory unsafe.Pointer }

var (
	model   *Model
	numbers []uintptr
	dropped *Wrapper
	never   = make(chan int)
)

//go:noinline
func take(size int) unsafe.Pointer { return C.malloc(C.size_t(size)) }

//go:noinline
func withFinalizer(size int, finalizer func(*Wrapper)) {
	runtime.SetFinalizer(&Wrapper{take(size)}, finalizer)
}

//go:noinline
func holdInLocal(ready chan int) {
	block := take(16_000)
	ready <- 0
	<-never
	C.free(block)
}

// The address stays deep in the stack of a goroutine that lives on, or in that of one that has ended.
//
//go:noinline
func loseInFrame(size, depth int) {
	if depth > 0 {
		loseInFrame(size, depth-1)
		return
	}
	block := take(size)
	runtime.Gosched()
	runtime.KeepAlive(block)
}

func main() {
	debug.SetGCPercent(-1)
	ready := make(chan int)
	// The first finalizer never returns, so the second stays in the queue.
	withFinalizer(32_000, func(own *Wrapper) { ready <- 0; <-never; C.free(own.memory) })
	runtime.GC()
	<-ready
	free := func(own *Wrapper) { C.free(own.memory) }
	withFinalizer(64_000, free)
	runtime.GC()
	withFinalizer(128_000, free)

	model = &Model{take(2_000), C.open_handle(4_000)}
	numbers = append(numbers, uintptr(take(8_000)))
	go holdInLocal(ready)
	<-ready

	go func() { loseInFrame(100, 30); ready <- 0; <-never }()
	<-ready
	go func() { loseInFrame(200, 0); ready <- 0 }()
	<-ready
	runtime.Gosched()
	dropped = &Wrapper{take(400)}
	dropped = nil
}
