// The library allocates far more than 30 calls below the line that compiles the pattern.
package main

import (
	"regexp"
	"strings"
)

func main() {
	regexp.MustCompile(strings.Repeat("(", 40) + "a" + strings.Repeat(")", 40))
}
