// Keeps objects of every kind among garbage, collects, and prints the bytes that Go says its heap has.
// Given a file's name, it writes a profile of every allocation there, for pprof.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
)

type node struct {
	next    *node
	payload [5]int
}

type resource struct{ bytes [3000]byte }

var (
	list     *node
	words    []string
	index    map[int]*node
	tables   [][]*node
	large    []byte
	batches  [8][][]byte
	revived  []*resource
	sink     []byte
	numbers  []*int32
	finished sync.WaitGroup
)

func newNode(next *node) *node { return &node{next: next} }

//go:noinline
func buildList() {
	for i := 0; i < 10000; i++ {
		list = newNode(list)
	}
}

//go:noinline
func buildWords() {
	for i := 0; i < 3000; i++ {
		words = append(words, strings.Repeat(strconv.Itoa(i%10), 20+i%200))
	}
}

//go:noinline
func buildIndex() {
	index = map[int]*node{}
	for i := 0; i < 5000; i++ {
		index[i] = list
	}
}

// Since Go 1.22, objects of this size that have pointers start with a header.
//
//go:noinline
func buildTables() {
	for i := 0; i < 100; i++ {
		tables = append(tables, make([]*node, 100+i*40))
	}
}

// Four of these share a slot.
//
//go:noinline
func buildNumbers() {
	numbers = make([]*int32, 20000)
	for i := range numbers {
		numbers[i] = new(int32)
	}
}

//go:noinline
func buildLarge() { large = make([]byte, 1<<20+1) }

//go:noinline
func churn() {
	for i := 0; i < 8; i++ {
		sink = make([]byte, 4096)
	}
}

//go:noinline
func work(worker int) {
	defer finished.Done()
	for i := 0; i < 100; i++ {
		churn()
		batches[worker] = append(batches[worker], make([]byte, 1000))
		runtime.Gosched()
	}
}

// The collector finds these unreachable, but their finalizers bring them back.
//
//go:noinline
func buildResources() {
	for i := 0; i < 100; i++ {
		finished.Add(1)
		runtime.SetFinalizer(new(resource), func(r *resource) {
			revived = append(revived, r)
			finished.Done()
		})
	}
}

//go:noinline
func spike() { sink = make([]byte, 64<<20) }

func main() {
	if len(os.Args) > 1 {
		runtime.MemProfileRate = 1
	}
	buildList()
	buildWords()
	buildIndex()
	buildTables()
	buildNumbers()
	buildLarge()
	buildResources()
	for worker := range batches {
		finished.Add(1)
		go work(worker)
	}
	runtime.GC()
	finished.Wait()
	spike()
	sink = nil
	runtime.GC()
	if len(os.Args) > 1 {
		writeProfile(os.Args[1])
	}
	var statistics runtime.MemStats
	runtime.ReadMemStats(&statistics)
	println("HeapAlloc", statistics.HeapAlloc)
}

func writeProfile(name string) {
	file, err := os.Create(name)
	if err == nil {
		err = pprof.WriteHeapProfile(file)
	}
	if err != nil {
		panic(err)
	}
}
