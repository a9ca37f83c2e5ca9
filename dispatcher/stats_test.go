package dispatcher_test

import (
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

func TestStatsCountsSystemTaskInRunsAndPanicsButNotRunning(t *testing.T) {
	var log testbed.Log
	d := startDispatcher(t, dispatcher.Options{Logger: log.Logger()})
	ran, started, unblock := testbed.NewLatch(t), testbed.NewLatch(t), testbed.NewLatch(t)
	task := newSocketTask(t, func(*socketTask) { ran.Open() })
	testbed.RequireNoError(t, task.RegisterLazily(d, task.fd, task))
	testbed.Receive(t, ran.C, "the first run")
	testbed.WaitUntil(t, "the first run returns", func() bool { return d.Stats().Running == 0 })
	runAcquired(t, task, func() {
		if task.IsArmed(poller.Readable) {
			t.Fatal("the socket is armed, so events could add runs")
		}
		task.PostSystemTask(func() { started.Open(); unblock.Wait(); panic("boom") })
	})
	testbed.Receive(t, started.C, "the system task")
	if stats := d.Stats(); stats.Running != 0 || stats.Runs != 2 {
		t.Errorf("Running is %d and Runs is %d; expected 0 and 2", stats.Running, stats.Runs)
	}
	unblock.Open()
	testbed.WaitUntil(t, "Panics is 1", func() bool { return d.Stats().Panics == 1 })
}

func TestStatsRunsExcludesCancelledTimer(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	unblock := blockWorkers(t, d, 1)
	timer := d.AfterFunc(0, func() {})
	testbed.WaitUntil(t, "the timer is queued", func() bool { return d.Stats().Queued == 1 })
	timer.Stop()
	unblock.Open()
	shutDownAndWait(t, d)
	if stats := d.Stats(); stats.Runs != 1 || stats.Queued != 0 {
		t.Errorf("Runs is %d and Queued is %d; expected 1 and 0", stats.Runs, stats.Queued)
	}
}
