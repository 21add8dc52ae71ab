// Its functions' names hold what a C compiler would add to the name of a copy.
package main

var kept [][]byte

//go:noinline
func coldStart() {
	block := make([]byte, 4<<20)
	for i := 0; i < len(block); i += 4096 {
		block[i] = 1
	}
	kept = append(kept, block)
}

//go:noinline
func cold() {
	block := make([]byte, 2<<20)
	for i := 0; i < len(block); i += 4096 {
		block[i] = 1
	}
	kept = append(kept, block)
}

func main() {
	coldStart()
	cold()
}
