package dispatcher

import (
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	// minBatchSize is the number of tasks from which a batch costs less than their own calls.
	minBatchSize = 4
	// maxBatchSize leaves each task two calls. Larger batches are slower, because their buffers leave the CPU's cache.
	maxBatchSize = sys.MaxBatchCalls / 2
)

// A batcher is the Task of a Socket that can make the first system calls of its next run in advance, together with
// those of the tasks that are queued beside it. Its methods are never concurrent with a run. They must not block
// or call user code, and fd stays open until both have returned.
type batcher interface {
	// PrepareCalls adds at most two calls to b, and reports whether it added any. The run is not passed ready again.
	PrepareCalls(b *sys.CallBatch, fd int, ready poller.Ready) bool
	// CompleteCalls takes the result of each of those calls.
	CompleteCalls(b *sys.CallBatch, fd int)
}

// A callBatchTask is a task that replaces consecutive batchers of one queue. It makes their calls, and returns
// them to the head of that queue. So their order is kept, and each still runs as a task of its own, which may block.
type callBatchTask struct {
	calls   sys.CallBatch
	watches []*Watch
	// These are subsets of watches, during run.
	acquired, prepared, closing []*Watch
}

// isBatchable reports whether the task at index is a batcher whose calls have not been made.
func (q *runQueue) isBatchable(index int) bool {
	if index >= q.size {
		return false
	}
	w, ok := (*q.getSlot(index)).(*Watch)
	return ok && w.state.load()&(stateBatcher|statePrepared|stateOpen) == stateBatcher|stateOpen
}

// takeTask removes the first task of q, or a callBatchTask of the first several. The scheduler has counted one task as
// dequeued, and queuedCount is its count for q. The caller must hold l.mu.
func (l *loop) takeTask(q *runQueue, queuedCount *int) runnable {
	size := 0
	for size < maxBatchSize && q.isBatchable(size) {
		size++
	}
	if size < minBatchSize || l.phase != phaseServing {
		return q.pop()
	}
	b := l.batchPool.takeBatch()
	for range size {
		b.watches = append(b.watches, q.pop().(*Watch))
	}
	*queuedCount -= size - 1
	return b
}

func (b *callBatchTask) beforeRun(l *loop) bool {
	l.stats.Runs-- // only the tasks that it replaces are counted
	return true
}

func (b *callBatchTask) run(*worker) {
	for _, w := range b.watches {
		ready := applyTransition(&w.state, watchState.startBatch)
		if fd, ok := w.Acquire(); ok {
			b.acquired = append(b.acquired, w)
			if w.task.(batcher).PrepareCalls(&b.calls, fd, ready) {
				b.prepared = append(b.prepared, w)
			}
		}
	}
	b.calls.Submit()
	for _, w := range b.prepared {
		w.task.(batcher).CompleteCalls(&b.calls, int(w.fd))
	}
	b.releaseWatches()
}

// releaseWatches is Watch.Release for b.acquired, with one submission for the descriptors that it closes.
func (b *callBatchTask) releaseWatches() {
	for _, w := range b.acquired {
		if applyTransition(&w.state, watchState.release) {
			w.unregister()
			b.calls.Add(sys.OpClose, int(w.fd), nil)
			b.closing = append(b.closing, w)
		}
	}
	b.calls.Submit()
	for _, w := range b.closing {
		b.calls.NextResult() // the descriptor is freed, whatever the result
		applyTransition(&w.state, watchState.markClosed)
	}
	b.acquired, b.prepared, b.closing = clearWatches(b.acquired), clearWatches(b.prepared), clearWatches(b.closing)
}

func clearWatches(watches []*Watch) []*Watch {
	clear(watches)
	return watches[:0]
}

func (b *callBatchTask) afterRun(runner *worker) {
	l := runner.loop
	for i := len(b.watches) - 1; i >= 0; i-- {
		// SetWorkerLimitExempt did not find w in its queue meanwhile.
		if w := b.watches[i]; runner.inSystemTask || w.state.load().has(stateLimitExempt) {
			l.systemQueue.pushFront(w)
			l.scheduler.queuedSystemTasks++
		} else {
			w.sequence = l.userQueue.pushFront(w)
			l.scheduler.queuedUserTasks++
		}
	}
	b.watches = clearWatches(b.watches)
	l.batchPool.returnBatch(l, b)
}

// batchIdleTimeout is how long a loop must have no batch for its rings to be closed.
const batchIdleTimeout = 2 * time.Second

// A batchPool has the callBatchTasks that are not running, each of which may hold a ring's descriptor. loop.mu guards it.
type batchPool struct {
	idle       []*callBatchTask
	isUsed     bool // since the timer was scheduled
	timerIndex timerIndex
}

func (p *batchPool) takeBatch() (b *callBatchTask) {
	last := len(p.idle) - 1
	if last < 0 {
		return new(callBatchTask)
	}
	b, p.idle = p.idle[last], p.idle[:last]
	return b
}

func (p *batchPool) returnBatch(l *loop, b *callBatchTask) {
	p.idle, p.isUsed = append(p.idle, b), true
	switch {
	case l.pollerStopped:
		p.closeBatches()
	case !p.timerIndex.isScheduled():
		p.handleExpiry(l, 0)
	}
}

func (p *batchPool) handleExpiry(l *loop, _ clock.Instant) {
	if !p.isUsed {
		p.closeBatches()
		return
	}
	p.isUsed = false
	l.scheduleTimer(&p.timerIndex, p, clock.Now().Add(batchIdleTimeout))
}

func (p *batchPool) closeBatches() {
	for _, b := range p.idle {
		b.calls.Close()
	}
	p.idle = nil
}
