// Announces one block through the function that Go 1.25's runtime uses under `-tags valgrind`, and another as a user would.
package main

import "unsafe"

var pool [3000]byte

func announce(asRuntime, asUser *[6]uintptr)

func init() {
	const mallocLike = 0x1301
	start := uintptr(unsafe.Pointer(&pool))
	announce(&[6]uintptr{mallocLike, start, 2000}, &[6]uintptr{mallocLike, start + 2000, 1000})
}
