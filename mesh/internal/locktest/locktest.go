// Package locktest lets a test wait until a goroutine is blocked on a lock, which testing/synctest cannot.
package locktest

import (
	"runtime"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// WaitUntilBlocked waits until a goroutine whose stack contains functionName is blocked on a sync.Mutex or sync.RWMutex.
func WaitUntilBlocked(t testing.TB, functionName string) {
	t.Helper()
	dump := make([]byte, 1<<20)
	testbed.WaitUntil(t, functionName+" blocks on a lock", func() bool {
		n := runtime.Stack(dump, true)
		for stack := range strings.SplitSeq(string(dump[:n]), "\n\n") {
			state, frames, _ := strings.Cut(stack, "\n")
			if strings.Contains(state, "Mutex.") && strings.Contains(frames, functionName) {
				return true
			}
		}
		return false
	})
}
