package dispatcher_test

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

func setLabel() {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("tenant", "other")))
}

// hasLabel reports whether the calling goroutine has setLabel's label. A traceback starts with the labels.
func hasLabel() bool {
	traceback := make([]byte, 256)
	header, _, _ := strings.Cut(string(traceback[:runtime.Stack(traceback, false)]), "\n")
	return strings.Contains(header, "tenant")
}

// A selfClosingTask calls onEvent once, closes its watch, and then calls onClose.
type selfClosingTask struct {
	dispatcher.Watch
	onEvent, onClose func()
}

func (task *selfClosingTask) HandleEvent(poller.Ready) {
	task.onEvent()
	_ = task.Close()
}

func (task *selfClosingTask) HandleClose() { task.onClose() }

func TestUserTasksStartWithoutProfilerLabels(t *testing.T) {
	startWatch := func(t *testing.T, d *dispatcher.Dispatcher, task *selfClosingTask) {
		fd, _ := testbed.NewOwnedSocketPair(t)
		testbed.RequireNoError(t, d.Watch(&task.Watch, fd, task))
	}
	// Each function makes d run f once.
	for name, schedule := range map[string]func(t *testing.T, d *dispatcher.Dispatcher, f func()){
		"Go":        func(t *testing.T, d *dispatcher.Dispatcher, f func()) { testbed.RequireNoError(t, d.Go(f)) },
		"AfterFunc": func(_ *testing.T, d *dispatcher.Dispatcher, f func()) { d.AfterFunc(time.Microsecond, f) },
		"HandleEvent": func(t *testing.T, d *dispatcher.Dispatcher, f func()) {
			startWatch(t, d, &selfClosingTask{onEvent: f, onClose: func() {}})
		},
		"HandleClose": func(t *testing.T, d *dispatcher.Dispatcher, f func()) {
			startWatch(t, d, &selfClosingTask{onEvent: setLabel, onClose: f})
		},
		"OnSignal": func(t *testing.T, d *dispatcher.Dispatcher, f func()) {
			called := make(chan struct{})
			defer d.OnSignal(func(os.Signal) { f(); close(called) }, syscall.SIGUSR1)()
			testbed.RequireNoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
			testbed.Receive(t, called, "the signal callback")
		},
		"Offload work": func(t *testing.T, d *dispatcher.Dispatcher, f func()) {
			testbed.RequireNoError(t, d.Offload(func() error { f(); return nil }, nil))
		},
		"Offload completion": func(t *testing.T, d *dispatcher.Dispatcher, f func()) {
			testbed.RequireNoError(t, d.Offload(func() error { setLabel(); return nil }, func(error) { f() }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			setLabel() // for the workers that this goroutine starts to inherit
			if !hasLabel() {
				t.Fatal("hasLabel does not detect the label")
			}
			d := startDispatcher(t, dispatcher.Options{MaxBlocking: 1})
			const runCount = 20
			labelledCount := 0
			results := make(chan bool, 1)
			for range runCount {
				schedule(t, d, func() {
					labelled := hasLabel()
					setLabel()
					results <- labelled
				})
				if testbed.Receive(t, results, "the task") {
					labelledCount++
				}
			}
			if labelledCount > 0 {
				t.Errorf("%d of %d tasks started with another task's label", labelledCount, runCount)
			}
		})
	}
}
