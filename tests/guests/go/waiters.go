// Leaves goroutines waiting in many ways. Those whose functions' names start with `lost` can never be woken.
package main

import (
	"runtime"
	"sync"
	"time"
)

var (
	requests = make(chan chan int)
	lock     sync.Mutex
	sink     []byte
)

//go:noinline
func query() []byte { return make([]byte, 1024) }

//go:noinline
func lostSender(answers chan []byte) {
	answer := query()
	answers <- answer
}

// Only the first of three answers is taken.
//
//go:noinline
func fastest() []byte {
	answers := make(chan []byte)
	for i := 0; i < 3; i++ {
		go lostSender(answers)
	}
	return <-answers
}

//go:noinline
func lostInSelect(first, second chan int) {
	select {
	case <-first:
	case second <- 1:
	}
}

// Each of a pair has the channel that the other waits on.
//
//go:noinline
func lostInPair(own, other chan int) {
	<-own
	other <- 1
}

//go:noinline
func lostOnNil(none chan int) { <-none }

//go:noinline
func server(next chan int) {
	<-requests
	next <- 1
}

//go:noinline
func relay(own, next chan int) {
	<-own
	next <- 1
}

//go:noinline
func halfReachable(private chan int) {
	select {
	case <-private:
	case <-requests:
	}
}

//go:noinline
func timed() { <-time.After(time.Hour) }

//go:noinline
func sleeper(next chan int) {
	time.Sleep(time.Hour)
	next <- 1
}

//go:noinline
func locker(next chan int) {
	defer func() { close(next) }()
	lock.Lock()
}

//go:noinline
func forever() { select {} }

type Resource struct{ done chan int }

var resource *Resource

//go:noinline
func start() {
	for i := 0; i < 2000; i++ {
		sink = fastest()
	}
	go lostInSelect(make(chan int), make(chan int))
	left, right := make(chan int), make(chan int)
	go lostInPair(left, right)
	go lostInPair(right, left)
	go lostOnNil(nil)

	var links [5]chan int
	for i := range links {
		links[i] = make(chan int)
	}
	go relay(links[1], nil)
	go relay(links[0], links[1])
	go server(links[0])
	go relay(links[2], nil)
	go sleeper(links[2])
	lock.Lock()
	go relay(links[3], nil)
	go locker(links[3])
	done := links[4]
	go relay(done, nil)
	resource = &Resource{}
	runtime.SetFinalizer(resource, func(*Resource) { close(done) })
	go halfReachable(make(chan int))
	go timed()
	go forever()
}

func main() {
	start()
	time.Sleep(time.Second)
	runtime.GC()
	var figures runtime.MemStats
	runtime.ReadMemStats(&figures)
	println("StackInuse", figures.StackInuse, "HeapAlloc", figures.HeapAlloc)
}
