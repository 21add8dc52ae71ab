// PLANT marks the places at which a test of the gate adds a byte.
package gate

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

var (
	once  sync.Once
	table []byte
	kept  [8][]byte
)

func load() int {
	once.Do(func() { table = make([]byte, 300_000) })
	return len(table)
}

// FIRST
func TestWarmsTheCache(t *testing.T) {
	load()
}

// LAST

func TestBig(t *testing.T) {
	kept[0] = make([]byte, 4_997_120 /* PLANT */)
}

func TestTiny(t *testing.T) {
	kept[0] = make([]byte, 0 /* PLANT */)
}

func TestGoroutines(t *testing.T) {
	t.Parallel()
	var group sync.WaitGroup
	for index := range kept {
		group.Add(1)
		go func(index int) {
			kept[index] = make([]byte, 4_194_304 /* PLANT */)
			group.Done()
		}(index)
	}
	group.Wait()
}

func TestCases(t *testing.T) {
	for index, size := range []int{1024 /* PLANT */, 2 << 20} {
		index, size := index, size
		t.Run([]string{"small", "large"}[index], func(t *testing.T) {
			t.Parallel()
			kept[index] = make([]byte, size)
		})
	}
}

func TestUsesTheCache(t *testing.T) {
	t.Log(load())
	if os.Getenv("FAIL") != "" {
		t.Error("it was asked to fail")
	}
}

func Example() {
	fmt.Println("hello")
	// Output: hello
}
