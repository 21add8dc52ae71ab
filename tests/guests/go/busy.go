// Keeps 1 MiB in a local of each of six goroutines, which are interrupted in different ways, until it is killed.
package main

import (
	"os"
	"reflect"
	"runtime"
	"time"
)

type Holder struct{ data []byte }

var (
	sink  []byte
	total int
)

//go:noinline
func kept() *Holder { return &Holder{make([]byte, 1<<20)} }

// It makes no call, so only a signal preempts it.
func spin() {
	for holder := kept(); ; {
		total += int(holder.data[total&0xff]) + 1
	}
}

func churn() {
	for holder := kept(); ; {
		sink = make([]byte, 300+int(holder.data[0]))
	}
}

//go:noinline
func descend(depth int, holder **Holder) int {
	if depth == 0 {
		runtime.Gosched()
		return len((*holder).data)
	}
	return descend(depth-1, holder) + 1
}

// Its stack grows, and the collector shrinks it.
func recurse() {
	for holder := kept(); ; time.Sleep(time.Millisecond) {
		descend(2000, &holder)
	}
}

func tick() {
	for holder := kept(); ; <-time.After(time.Microsecond) {
		total += len(holder.data)
	}
}

func deferred() {
	holder := kept()
	defer func() { total += len(holder.data) }()
	for {
		total += time.Now().Nanosecond()
	}
}

func reflected() {
	var call func(*Holder)
	made := reflect.MakeFunc(reflect.TypeOf(call), func(arguments []reflect.Value) []reflect.Value {
		runtime.Gosched()
		return nil
	})
	call = made.Interface().(func(*Holder))
	for holder := kept(); ; {
		call(holder)
	}
}

func main() {
	for _, work := range []func(){spin, churn, recurse, tick, deferred, reflected} {
		go work()
	}
	time.Sleep(200 * time.Millisecond)
	os.Stdout.WriteString("ready\n")
	select {}
}
