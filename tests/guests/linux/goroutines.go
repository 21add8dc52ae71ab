// Goroutines, timers, garbage collection, and a loop that only a signal can preempt.
package main

import (
	"fmt"
	"runtime"
	"time"
)

func main() {
	go func() {
		for {
		}
	}()
	sums := make(chan int)
	for worker := 1; worker <= 8; worker++ {
		go func(worker int) {
			table := map[int][]byte{}
			for i := 0; i < 2000; i++ {
				table[i%100] = make([]byte, worker*100)
			}
			time.Sleep(time.Millisecond)
			sums <- len(table) * worker
		}(worker)
	}
	total := 0
	for worker := 1; worker <= 8; worker++ {
		total += <-sums
	}
	runtime.GC()
	fmt.Println(total)
}
