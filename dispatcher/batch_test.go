package dispatcher_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/poller"
)

// A batchingTask reads its input in a batch, and sends it to runs.
type batchingTask struct {
	dispatcher.Socket
	input      []byte
	runs       chan<- string
	onComplete func()
}

func (task *batchingTask) PrepareCalls(b *sys.CallBatch, fd int, ready poller.Ready) bool {
	if ready != poller.Readable {
		return false
	}
	b.Add(sys.OpRecv, fd, make([]byte, 16))
	return true
}

func (task *batchingTask) CompleteCalls(b *sys.CallBatch, _ int) {
	call := b.NextResult()
	task.input = call.Data[:call.N]
	if task.onComplete != nil {
		task.onComplete()
	}
}

func (task *batchingTask) HandleEvent(ready poller.Ready) {
	if ready == 0 {
		task.runs <- string(task.input)
	}
}

// queueBatchingTasks queues count tasks, whose input is their index.
func queueBatchingTasks(t *testing.T, d *dispatcher.Dispatcher, count int, runs chan<- string) (tasks []*batchingTask, peers []testbed.Conn) {
	t.Helper()
	for i := range count {
		fd, peer := testbed.NewOwnedSocketPair(t)
		testbed.Send(t, peer, fmt.Sprint(i))
		task := &batchingTask{runs: runs}
		testbed.RequireNoError(t, task.RegisterLazily(d, fd, task))
		tasks, peers = append(tasks, task), append(peers, peer)
	}
	return tasks, peers
}

func expectRuns(t *testing.T, runs <-chan string, expected ...string) {
	t.Helper()
	var actual []string
	for range expected {
		actual = append(actual, testbed.Receive(t, runs, "a run"))
	}
	if !slices.Equal(actual, expected) {
		t.Fatalf("the runs were %q; expected %q", actual, expected)
	}
}

func TestBatchKeepsTaskOrderAndClosesDescriptors(t *testing.T) {
	testbed.CheckLeaks(t)
	d, runs := testbed.NewDispatcher(t, &dispatcher.Options{Loops: 1, MaxWorkers: 1}), make(chan string, 8)
	latch := blockWorkers(t, d, 1)
	tasks, peers := queueBatchingTasks(t, d, 6, runs)
	testbed.RequireNoError(t, d.Go(func() { runs <- "posted" }))
	for _, task := range tasks[1:3] {
		task.onComplete = func() { _ = task.Close() }
	}
	latch.Open()
	expectRuns(t, runs, "0", "3", "4", "5", "posted")
	testbed.ExpectEOF(t, peers[1])
	testbed.ExpectEOF(t, peers[2])
	if watchCount := d.Stats().Watches; watchCount != 4 {
		t.Errorf("Watches is %d; expected 4", watchCount)
	}
}

func TestIdleLoopClosesItsRing(t *testing.T) {
	if !sys.HasRing() {
		t.Skip("io_uring is missing, disabled or forbidden")
	}
	d, runs := testbed.NewDispatcher(t, &dispatcher.Options{Loops: 1, MaxWorkers: 1}), make(chan string, 4)
	latch := blockWorkers(t, d, 1)
	queueBatchingTasks(t, d, 4, runs)
	before := testbed.ListDescriptors()
	countNewDescriptors := func() int {
		return len(slices.DeleteFunc(testbed.ListDescriptors(), func(fd int) bool { return slices.Contains(before, fd) }))
	}
	latch.Open()
	expectRuns(t, runs, "0", "1", "2", "3")
	if timerCount := d.Stats().Timers; timerCount != 0 {
		t.Errorf("Timers is %d; expected 0", timerCount)
	}
	testbed.WaitUntil(t, "the ring to close", func() bool { return countNewDescriptors() == 0 })
}

func TestTaskExemptedDuringBatchRunsAtWorkerLimit(t *testing.T) {
	d := testbed.NewDispatcher(t, &dispatcher.Options{Loops: 1, MaxWorkers: 1})
	blockingRuns, exemptRuns := make(chan string), make(chan string, 2)
	latch := blockWorkers(t, d, 1)
	tasks, _ := queueBatchingTasks(t, d, 4, blockingRuns)
	tasks[2].runs, tasks[3].runs = exemptRuns, exemptRuns
	tasks[3].onComplete = func() { tasks[3].SetWorkerLimitExempt(true) }
	latch.Open()
	expectRuns(t, exemptRuns, "3")
	exemptTask := func(task *batchingTask) {
		if _, ok := task.Acquire(); ok {
			task.SetWorkerLimitExempt(true)
			task.Release()
		}
	}
	exemptTask(tasks[2]) // it is back in the queue, behind a task that blocks
	expectRuns(t, exemptRuns, "2")
	expectRuns(t, blockingRuns, "0", "1")
}
