// Two lines fill each container.
package main

import "runtime"

type page struct{ body []byte }

var log [][]byte
var byKey = map[int]*page{}

//go:noinline
func newPage() *page {
	return &page{body: make([]byte, 3072)} // [body]
}

//go:noinline
func firstWay(key int) {
	log = append(log, make([]byte, 4096)) // [first log]
	byKey[key] = newPage()                // [first key]
}

//go:noinline
func secondWay(key int) {
	log = append(log, make([]byte, 4096)) // [second log]
	byKey[key] = newPage()                // [second key]
}

func main() {
	for key := 0; key < 300; key++ {
		if key%3 == 0 {
			secondWay(key)
		} else {
			firstWay(key)
		}
		if key%100 == 0 {
			runtime.GC()
		}
	}
}
