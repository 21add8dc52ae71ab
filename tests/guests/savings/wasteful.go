// Its argument names one way to waste memory. With a second argument, it follows the advice for that.
package main

import (
	"os"
	"strings"
)

const count = 20000

type Padded struct {
	Open   bool
	ID     int64
	Closed bool
	Total  int64
	Kind   uint8
}

type Ordered struct {
	ID, Total    int64
	Open, Closed bool
	Kind         uint8
}

type User struct {
	ID    int
	Notes []string
	Alias string
	Score int
}

type SlimUser struct{ ID, Score int }

var (
	padded  []*Padded
	ordered []*Ordered
	users   []User
	slim    []SlimUser
	rows    [][]int
	tokens  []string
	prices  map[int]int
	ballast []byte
)

func choose(isCut bool, cut, wasteful int) int {
	if isCut {
		return cut
	}
	return wasteful
}

func main() {
	isCut := len(os.Args) > 2
	switch os.Args[1] {
	case "padding":
		padded, ordered = make([]*Padded, choose(isCut, 0, count)), make([]*Ordered, choose(isCut, count, 0))
		for index := range padded {
			padded[index] = &Padded{index%2 == 0, int64(index), index%3 == 0, int64(index), uint8(index)}
		}
		for index := range ordered {
			ordered[index] = &Ordered{int64(index), int64(index), index%2 == 0, index%3 == 0, uint8(index)}
		}
	case "fields":
		users, slim = make([]User, choose(isCut, 0, count)), make([]SlimUser, choose(isCut, count, 0))
		for index := range users {
			users[index] = User{ID: index, Score: index}
		}
	case "slices":
		rows = make([][]int, 1000)
		for index := range rows {
			rows[index] = append(make([]int, 0, choose(isCut, 3, 200)), index, 1, 2)
		}
	case "substrings":
		tokens = make([]string, 20)
		for index := range tokens {
			tokens[index] = strings.Repeat(string(rune('a'+index)), choose(isCut, 32, 65536))[:32]
		}
	case "map":
		prices = make(map[int]int, choose(isCut, 100, 50000))
		for key := 0; key < 100; key++ {
			prices[key] = key
		}
	}
	// The heap outgrows its last copy, so that the peak has all of the above.
	ballast = make([]byte, 200000)
	for index := range ballast {
		ballast[index] = 1
	}
}
