package dispatcher_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func expectError(t *testing.T, name string, got, expected error) {
	t.Helper()
	if !errors.Is(got, expected) {
		t.Fatalf("%s returned %v; expected %v", name, got, expected)
	}
}

func TestReadAtWriteAtAndSyncReportResults(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	testbed.RequireNoError(t, err)
	defer f.Close()
	counts, errs := make(chan int, 1), make(chan error, 1)
	done := func(n int, err error) { counts <- n; errs <- err }
	expectTransfer := func(name string, submitted error, n int, err error) {
		t.Helper()
		testbed.RequireNoError(t, submitted)
		if got := testbed.Receive(t, counts, name); got != n {
			t.Fatalf("%s moved %d bytes; expected %d", name, got, n)
		}
		expectError(t, name, <-errs, err)
	}
	p := make([]byte, 8)
	expectTransfer("WriteAt", d.WriteAt(f, []byte("hello"), 3, done), 5, nil)
	expectTransfer("Sync", d.Sync(f, func(err error) { done(0, err) }), 0, nil)
	expectTransfer("a short ReadAt", d.ReadAt(f, p, 4, done), 4, io.EOF)
	if string(p[:4]) != "ello" {
		t.Fatalf("read %q", p)
	}
	testbed.RequireNoError(t, f.Close())
	expectTransfer("WriteAt on a closed file", d.WriteAt(f, p, 0, done), 0, os.ErrClosed)
	expectTransfer("Sync on a closed file", d.Sync(f, func(err error) { done(0, err) }), 0, os.ErrClosed)

	testbed.RequireNoError(t, errors.Join(d.WriteAt(f, p, 0, nil), d.Sync(f, nil)))
	shutDownAndWait(t, d)
	if d.Stats().Panics != 0 {
		t.Fatal("a nil completion was called")
	}
}

func TestBlockedOffloadsDoNotBlockWorkers(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxWorkers: 1, MaxBlocking: 2})
		started, latches := make(chan int, 6), make([]*testbed.Latch, 6)
		for i := range latches {
			unblock := testbed.NewLatch(t)
			latches[i] = unblock
			testbed.RequireNoError(t, d.Offload(func() error { started <- i; unblock.Wait(); return nil }, nil))
		}
		if testbed.Receive(t, started, "work")+testbed.Receive(t, started, "work") != 1 {
			t.Fatal("the first two did not begin first")
		}
		echo, fired := watchNewSocket(t, d, (*socketTask).echo), testbed.NewLatch(t)
		testbed.Send(t, echo.peer, "ping")
		testbed.Expect(t, echo.peer, "ping")
		d.AfterFunc(0, fired.Open)
		testbed.Receive(t, fired.C, "a timer")
		if s := d.Stats(); len(started) != 0 || s.Blocking != 6 {
			t.Fatalf("%d began beyond the limit; %+v", len(started), s)
		}
		for i := range 4 {
			latches[i].Open()
			if next := testbed.Receive(t, started, "the next"); next != i+2 {
				t.Fatalf("work %d started instead of %d", next, i+2)
			}
		}
	})
}

func TestOffloadCompletionRunsExactlyOnce(t *testing.T) {
	cases := []struct {
		end      func() error
		expected error
	}{
		{func() error { panic("boom") }, dispatcher.ErrPanicked},
		{func() error { runtime.Goexit(); return nil }, dispatcher.ErrPanicked},
		{func() error { return io.ErrShortWrite }, io.ErrShortWrite},
		{func() error { return nil }, nil},
	}
	for _, concurrentAction := range []string{"nothing", "Shutdown", "Close"} {
		t.Run(concurrentAction, func(t *testing.T) {
			runForEachConfig(t, func(t *testing.T, loops int) {
				var log testbed.Log
				d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxBlocking: 1, Logger: log.Logger()})
				unblock, results := testbed.NewLatch(t), make([]chan error, len(cases))
				for i, work := range cases {
					results[i] = make(chan error, 2)
					testbed.RequireNoError(t, d.Offload(func() error { unblock.Wait(); return work.end() }, func(err error) {
						results[i] <- err
						panic("in a completion")
					}))
				}
				if concurrentAction == "Close" {
					testbed.RequireNoError(t, d.Close())
				}
				if concurrentAction != "nothing" {
					beginShutdown(t, d)
					testbed.WaitUntil(t, "the workers exit", func() bool { return d.Stats().Workers == 0 })
					beginShutdown(t, d)
					expectError(t, "a late Offload", d.Offload(cases[3].end, nil), dispatcher.ErrClosed)
				}
				unblock.Open()
				if concurrentAction == "nothing" {
					testbed.WaitUntil(t, "the work ends", func() bool { return d.Stats().Blocking == 0 })
				}
				shutDownAndWait(t, d)
				for i, work := range cases {
					if len(results[i]) != 1 {
						t.Fatalf("completion %d ran %d times", i, len(results[i]))
					}
					expectError(t, "the work", <-results[i], work.expected)
				}
				log.WaitForText(t, "panic=boom")
			})
		})
	}
}

func TestOffloadReturnsErrFullAtMaxPosted(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxPosted: 2, MaxBlocking: 1})
	unblock, done := testbed.NewLatch(t), make(chan error, 4)
	offload := func() error {
		return d.Offload(func() error { unblock.Wait(); return nil }, func(err error) { done <- err })
	}
	testbed.RequireNoError(t, errors.Join(offload(), offload()))
	expectError(t, "the third", offload(), dispatcher.ErrFull)
	unblock.Open()
	for range 2 {
		testbed.RequireNoError(t, testbed.Receive(t, done, "a completion"))
	}
	testbed.RequireNoError(t, offload())
	shutDownAndWait(t, d)
	if len(done) != 1 {
		t.Fatalf("%d more completions ran; expected 1", len(done))
	}
}
