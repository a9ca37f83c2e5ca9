// Package testbed is what Baton's tests share: waiting without sleeping, leak
// checks, real peers and child processes.
package testbed

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"time"
)

// DefaultTimeout is how long a test waits for what should happen at once. It only
// keeps a failing test from hanging, so it is generous.
const DefaultTimeout = 10 * time.Second

// Receive returns the next value from ch, or fails the test.
func Receive[T any](t testing.TB, ch <-chan T, description string) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(DefaultTimeout):
		t.Fatalf("timed out waiting for %s", description)
		panic("unreachable")
	}
}

// WaitUntil waits until done returns true, for states that no channel reports.
func WaitUntil(t testing.TB, description string, done func() bool) {
	t.Helper()
	if !pollUntil(done) {
		t.Fatalf("timed out waiting until %s", description)
	}
}

func pollUntil(done func() bool) bool {
	for deadline := time.Now().Add(DefaultTimeout); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// RequireNoError fails the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Latch blocks goroutines until it is opened.
type Latch struct {
	open func()
	C    chan struct{} // closed when the latch opens
}

// NewLatch returns a latch that opens automatically when the test ends.
func NewLatch(t testing.TB) *Latch {
	latch := &Latch{C: make(chan struct{})}
	latch.open = sync.OnceFunc(func() { close(latch.C) })
	// The context ends before any clean-up, which may wait for the blocked goroutines.
	context.AfterFunc(t.Context(), latch.open)
	return latch
}

// Open unblocks all current and future calls of Wait.
func (latch *Latch) Open() { latch.open() }

// Wait blocks until the latch is open.
func (latch *Latch) Wait() { <-latch.C }

// RunForEachGOMAXPROCS runs test with GOMAXPROCS 1 and 2, and checks each run for leaks.
func RunForEachGOMAXPROCS(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	for _, procs := range []int{1, 2} {
		t.Run(fmt.Sprintf("%dP", procs), func(t *testing.T) {
			before := runtime.GOMAXPROCS(procs)
			t.Cleanup(func() { runtime.GOMAXPROCS(before) })
			CheckLeaks(t)
			test(t)
		})
	}
}

// RunForEachNetwork runs test on unix and TCP, and checks each run for leaks.
func RunForEachNetwork(t *testing.T, test func(t *testing.T, network string)) {
	t.Helper()
	for _, network := range []string{"unix", "tcp"} {
		t.Run(network, func(t *testing.T) {
			CheckLeaks(t)
			test(t, network)
		})
	}
}

// RunForEachConfig is RunForEachNetwork within RunForEachGOMAXPROCS.
func RunForEachConfig(t *testing.T, test func(t *testing.T, network string)) {
	t.Helper()
	RunForEachGOMAXPROCS(t, func(t *testing.T) { RunForEachNetwork(t, test) })
}

// A Log collects text from any goroutine.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// WaitForText waits until l holds text.
func (l *Log) WaitForText(t testing.TB, text string) {
	t.Helper()
	l.WaitForMatch(t, "("+regexp.QuoteMeta(text)+")")
}

// WaitForMatch waits until l matches pattern, and returns what its group matched.
func (l *Log) WaitForMatch(t testing.TB, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	if !pollUntil(func() bool { return re.MatchString(l.String()) }) {
		t.Fatalf("the log lacks %q:\n%s", pattern, l)
	}
	return re.FindStringSubmatch(l.String())[1]
}

// NewPayload returns n bytes in which each word names its connection and offset,
// so that lost, repeated and misdelivered bytes all show.
func NewPayload(connection, n int) []byte {
	p := make([]byte, 0, n+8)
	for len(p) < n {
		p = binary.BigEndian.AppendUint64(p, uint64(connection)<<40|uint64(len(p)))
	}
	return p[:n]
}
