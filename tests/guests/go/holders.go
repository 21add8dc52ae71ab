// Keeps a different number of 64 KiB buffers in each kind of holder, and leaves garbage behind.
// It prints HeapAlloc after a collection.
package main

import (
	"container/list"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

const unit = 64 << 10

type Session struct {
	id    int
	Token []byte
}

type Shop struct {
	name  string
	carts map[int]*Cart
}

type Cart struct{ items []byte }

type Store interface{ Size() int }

type Disk struct{ pages [][]byte }

func (disk *Disk) Size() int { return len(disk.pages) }

type Job struct{ input []byte }

type Tree struct {
	left, right *Tree
	load        []byte
}

type Config struct{ blob []byte }

type Finding struct{ Token string }

// The pointer comes after more words than a type's plain mask has room for.
type Huge struct {
	numbers [1 << 15]uintptr
	tail    []byte
}

var (
	sessions = map[string]Session{}
	shop     = &Shop{name: "static"}
	store    Store
	anything interface{}
	jobs     chan Job
	callback func() int
	method   func() int
	tree     *Tree
	config   atomic.Pointer[Config]
	findings []Finding
	queue    []*Job
	names    map[string]bool
	huge     *Huge
	shared   sync.Map
	recent   = list.New()
	// The collector follows none of these.
	number  uintptr
	numbers []uintptr
	sink    []byte
)

//go:noinline
func buffer() []byte { return make([]byte, unit) }

//go:noinline
func address() uintptr { return uintptr(unsafe.Pointer(&buffer()[0])) }

//go:noinline
func grow(depth int) *Tree {
	if depth == 0 {
		return nil
	}
	return &Tree{grow(depth - 1), grow(depth - 1), buffer()}
}

//go:noinline
func counter(table []byte) func() int {
	return func() int { return len(table) + int(table[0]) }
}

//go:noinline
func fill() {
	shop.carts = map[int]*Cart{}
	names = map[string]bool{}
	jobs = make(chan Job, 20)
	disk, bound := &Disk{}, &Disk{}
	for i := 0; i < 40; i++ {
		sessions[string(rune('A'+i))] = Session{i, buffer()}
		if i < 30 {
			shop.carts[i] = &Cart{buffer()}
		}
		if i < 20 {
			findings = append(findings, Finding{string(buffer())[100:120]})
		}
		if i < 12 {
			disk.pages = append(disk.pages, buffer())
			queue = append(queue, &Job{buffer()})
		}
		if i < 10 {
			jobs <- Job{buffer()}
		}
		if i < 11 {
			shared.Store(i, &Cart{buffer()})
		}
		if i < 9 {
			recent.PushBack(&Job{buffer()})
		}
		if i < 6 {
			bound.pages = append(bound.pages, buffer())
			names[string(append(buffer()[:unit-1], byte(i)))] = true
		}
	}
	queue = queue[8:]
	store, method = disk, bound.Size
	anything = Config{make([]byte, 3*unit)}
	callback = counter(make([]byte, 5*unit))
	tree = grow(4)
	config.Store(&Config{make([]byte, 2*unit)})
	huge = &Huge{tail: buffer()}
}

// Its first buffer is dead while it waits, though the frame still has the address.
//
//go:noinline
func work(ready, never chan int) {
	spent := make([]byte, 9*unit+cap(never))
	sink = spent
	ready <- 0
	sink = spent
	sink = nil
	scratch := make([]byte, 7*unit+cap(never))
	ready <- 0
	<-never
	sink = scratch
}

//go:noinline
func litter() {
	number = address()
	for i := 0; i < 50; i++ {
		numbers = append(numbers, address())
	}
	huge.numbers[5] = address()
}

var never = make(chan int)

func main() {
	fill()
	ready := make(chan int)
	go work(ready, never)
	<-ready
	<-ready
	runtime.GC()
	runtime.GC()
	var figures runtime.MemStats
	runtime.ReadMemStats(&figures)
	litter()
	println("HeapAlloc", figures.HeapAlloc)
	// The linker would drop what nothing reads.
	if store.Size()+callback()+method() == 0 {
		println(anything, tree, config.Load(), huge)
	}
}
