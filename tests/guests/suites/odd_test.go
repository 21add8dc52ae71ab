// TestMain prints on the first test's line, and fails if that has not run.
package odd

import (
	"fmt"
	"os"
	"testing"
)

var hasRun bool

func TestMain(m *testing.M) {
	fmt.Print("setting up... ")
	status := m.Run()
	if !hasRun {
		status = 1
	}
	os.Exit(status)
}

func TestNothing(t *testing.T) {
	hasRun = true
}
