// Allocates in Go and in C, with calls in both directions between them.
package main

/*
#include <stdlib.h>
void *take(size_t size);
void *take_after_callback(size_t size);
void call_back_from_thread(void);
*/
import "C"

var kept [][]byte

//go:noinline
func loadModel() { C.take(30 << 20) }

//go:noinline
func loadIndex() { C.malloc(10 << 20) }

//go:noinline
func loadLate() { C.take_after_callback(5 << 20) }

// Its depth makes Go move the goroutine's stack while C is waiting.
//
//go:noinline
func descend(depth int) byte {
	var frame [1000]byte
	frame[depth] = 1
	if depth == 0 {
		kept = append(kept, make([]byte, 2<<20))
		return 0
	}
	return descend(depth-1) + frame[depth/2]
}

//export callBack
func callBack() { descend(12) }

func main() {
	loadModel()
	loadIndex()
	loadLate()
	C.call_back_from_thread()
}
