package main

import "fmt"

var kept []byte

func main() {
	kept = make([]byte, 4<<20)
	fmt.Println(len(kept))
}
