package dispatcher_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func raiseSignal(t *testing.T, s syscall.Signal) {
	t.Helper()
	testbed.RequireNoError(t, syscall.Kill(os.Getpid(), s))
}

func TestOnSignalSerializesCallbacksDespitePanicAndFullQueue(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		var log testbed.Log
		d := startDispatcher(t, dispatcher.Options{Loops: loops, MaxPosted: 1, Logger: log.Logger()})
		unblock, got, seen := testbed.NewLatch(t), make(chan os.Signal, 2), testbed.NewLatch(t)
		testbed.RequireNoError(t, d.Offload(func() error { unblock.Wait(); return nil }, nil))
		d.OnSignal(func(s os.Signal) { got <- s; unblock.Wait(); panic("boom") }, syscall.SIGUSR1, syscall.SIGUSR2)
		d.OnSignal(func(os.Signal) { seen.Open() }, syscall.SIGUSR2)
		raiseSignal(t, syscall.SIGUSR1)
		first := testbed.Receive(t, got, "the first signal")
		raiseSignal(t, syscall.SIGUSR2)
		testbed.Receive(t, seen.C, "the other function")
		if len(got) != 0 {
			t.Fatal("two calls overlap")
		}
		unblock.Open()
		if second := testbed.Receive(t, got, "the second signal"); first != syscall.SIGUSR1 || second != syscall.SIGUSR2 {
			t.Fatalf("got %v and %v", first, second)
		}
	})
}

func TestOnSignalStopCancelsQueuedCallback(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	unblock := blockWorkers(t, d, 1)
	stop := d.OnSignal(func(os.Signal) { t.Error("called after stop") }, syscall.SIGUSR1)
	raiseSignal(t, syscall.SIGUSR1)
	testbed.WaitUntil(t, "the call is queued", func() bool { return d.Stats().Queued == 1 })
	stop()
	stop()
	unblock.Open()
	shutDownAndWait(t, d)
}

// The test runs again in a child, which the signal must end.
func TestOnSignalRestoresDefaultAction(t *testing.T) {
	const variable = "BATON_TEST_SIGNAL_END"
	if end := os.Getenv(variable); end != "" {
		d := testbed.NewDispatcher(t, nil)
		d.OnSignal(func(os.Signal) {}) // with no signals, it must not handle any
		stop := d.OnSignal(func(os.Signal) {}, syscall.SIGTERM)
		switch end {
		case "stop":
			stop()
		case "Close":
			testbed.RequireNoError(t, d.Close())
		default:
			for _, task := range watchEachLoop(t, d, 1) {
				task.Acquire() // it keeps the poller open
			}
			beginShutdown(t, d)
		}
		testbed.WaitUntil(t, "the signal ends the process", func() bool { raiseSignal(t, syscall.SIGTERM); return false })
	}
	for _, end := range []string{"stop", "Close", "a blocked Shutdown"} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+end)
		output, err := child.CombinedOutput()
		if _, exited := errors.AsType[*exec.ExitError](err); !exited || !strings.Contains(err.Error(), "terminated") {
			t.Errorf("after %s the child returned %v:\n%s", end, err, output)
		}
	}
}
