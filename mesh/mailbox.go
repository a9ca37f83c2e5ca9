package mesh

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/internal/limit"
)

// A mailbox is a component's FIFO queue of callbacks. Its workers are only a count that limits
// concurrency: callbacks run on the dispatcher's goroutines.
//
//	new      -> started   Component.Run; queued tasks begin to run
//	started  -> closed    Component.Stop; enqueue fails, and queued tasks still run
//	new      -> closed    Component.Stop before Run; queued tasks never run
//	closed   -> drained   no task is running, and none can start
type mailbox struct {
	component     *Component
	maxWorkers    int
	maxEntries    int
	maxBytes      int
	runWorkerFunc func() // m.runWorker, bound once to save an allocation for each use

	mu            sync.Mutex // guards the fields below
	notFull       sync.Cond
	queue         []mailboxEntry // the entries before headIndex have been dequeued
	headIndex     int
	queuedBytes   int
	activeWorkers int
	started       bool
	drained       chan struct{} // nil until the mailbox is closed
	isDrained     bool          // the drained channel is closed
	progressCount uint64        // incremented by start and dequeue
	stallTimer    *time.Timer   // nil unless a stall check is scheduled
	lastWarning   string
}

// A task is a callback in a mailbox.
type task interface{ run(context.Context) }

type taskFunc func(context.Context)

func (f taskFunc) run(ctx context.Context) { f(ctx) }

type mailboxEntry struct {
	task
	sizeBytes int // the encoded size of the task's message
}

// An overflowPolicy selects what enqueue does when the mailbox is full.
type overflowPolicy uint8

const (
	blockIfFull overflowPolicy = iota
	rejectIfFull
	ignoreLimit // for sources that queue at most one task at a time
)

func (m *mailbox) init(c *Component) {
	m.component = c
	m.maxWorkers = limit.ResolveCount(c.opts.Workers, 1)
	m.maxEntries = limit.ResolveCount(c.opts.MaxMailbox, 1024)
	m.maxBytes = limit.ResolveCount(c.opts.MaxMailboxBytes, 64<<20)
	m.notFull.L = &m.mu
	m.runWorkerFunc = m.runWorker
}

func (m *mailbox) start() {
	m.mu.Lock()
	if !m.isClosed() { // otherwise the ports may already be closing
		m.started = true
	}
	m.progressCount++
	m.startWorkerAndUnlock()
}

// isClosed reports whether close has been called. The caller must hold m.mu.
func (m *mailbox) isClosed() bool { return m.drained != nil }

// tryAcquireWorker lets the caller run a callback inline, if the mailbox has one worker, that is
// idle and the queue is empty. This saves a heap copy of the message and a goroutine switch.
// If it reports true, the caller must defer releaseWorker.
func (m *mailbox) tryAcquireWorker() bool {
	if m.maxWorkers > 1 {
		return false // an inline callback would delay the next message from the same peer
	}
	m.mu.Lock()
	isIdle := m.started && m.activeWorkers == 0 && len(m.queue) == 0 && !m.isClosed()
	if isIdle {
		m.activeWorkers++
	}
	m.mu.Unlock()
	return isIdle
}

// releaseWorker must be deferred directly, so that it can recover a callback's panic.
func (m *mailbox) releaseWorker() {
	if cause := recover(); cause != nil {
		m.component.logPanic(cause)
	}
	m.mu.Lock()
	m.activeWorkers--
	m.startWorkerAndUnlock()
}

func (c *Component) logPanic(cause any) {
	c.opts.Logger.Error("mesh: callback panicked", "component", c.ID(), "panic", cause, "stack", string(debug.Stack()))
}

// isFull reports whether a task with a message of sizeBytes is over a limit. The caller must hold m.mu.
func (m *mailbox) isFull(sizeBytes int) bool {
	return len(m.queue)-m.headIndex >= m.maxEntries || sizeBytes > 0 && m.queuedBytes >= m.maxBytes
}

// dequeue removes the oldest task. The caller must hold m.mu, and the queue must not be empty.
func (m *mailbox) dequeue() task {
	entry := m.queue[m.headIndex]
	m.queue[m.headIndex] = mailboxEntry{}
	m.headIndex++
	m.queuedBytes -= entry.sizeBytes
	if 2*m.headIndex >= len(m.queue) {
		m.queue, m.headIndex = slices.Delete(m.queue, 0, m.headIndex), 0
	}
	m.progressCount++
	m.notFull.Signal()
	return entry.task
}

// enqueue returns ErrClosed after close, and ErrFull only with rejectIfFull.
func (m *mailbox) enqueue(t task, sizeBytes int, policy overflowPolicy) error {
	m.mu.Lock()
	for !m.isClosed() && m.isFull(sizeBytes) && policy == blockIfFull {
		m.notFull.Wait()
	}
	var err error
	switch {
	case m.isClosed():
		err = ErrClosed
	case m.isFull(sizeBytes) && policy == rejectIfFull:
		err = ErrFull
	default:
		m.queue = append(m.queue, mailboxEntry{t, sizeBytes})
		m.queuedBytes += sizeBytes
	}
	m.startWorkerAndUnlock()
	return err
}

// startWorkerAndUnlock releases m.mu, and starts one worker if a task is queued and maxWorkers
// allows it. That worker starts the next. It also signals the end of the drain.
func (m *mailbox) startWorkerAndUnlock() {
	needsWorker := m.started && len(m.queue) > 0 && m.activeWorkers < m.maxWorkers
	if needsWorker {
		m.activeWorkers++
	} else if m.isClosed() && !m.isDrained && m.activeWorkers == 0 {
		m.isDrained = true
		close(m.drained)
	}
	if !needsWorker && m.stallTimer == nil {
		m.scheduleStallCheck()
	}
	m.mu.Unlock()
	if !needsWorker {
		return
	}
	if err := m.component.dispatcher.Go(m.runWorkerFunc); err != nil {
		go m.runWorker() // a shared dispatcher was closed before the mailbox drained
	}
}

// stallTimeout is how long the mailbox may make no progress before it logs a warning. Detection
// can take twice this, which is still within a call's default timeout.
const stallTimeout = 2 * time.Second

// scheduleStallCheck logs a warning if tasks are queued and none starts within stallTimeout. The caller must hold m.mu.
func (m *mailbox) scheduleStallCheck() {
	if len(m.queue) == 0 {
		return
	}
	progressCount := m.progressCount
	m.stallTimer = time.AfterFunc(stallTimeout, func() {
		if warning := m.checkStall(progressCount); warning != "" {
			m.component.opts.Logger.Warn(warning, "component", m.component.ID(), "workers", m.maxWorkers)
		}
	})
}

// checkStall returns the warning to log, or "" if there was progress or the warning would be a repeat.
func (m *mailbox) checkStall(previousProgressCount uint64) (warning string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stallTimer = nil
	switch {
	case m.progressCount != previousProgressCount || len(m.queue) == 0:
		m.scheduleStallCheck()
		return ""
	case m.started:
		warning = "mesh: callbacks are queued, because slow callbacks have blocked every worker for " + stallTimeout.String() + "; block on a separate goroutine, or raise Options.Workers"
	default:
		warning = "mesh: callbacks are queued, because Component.Run has not been called"
	}
	if warning == m.lastWarning {
		return ""
	}
	m.lastWarning = warning
	return warning
}

// runWorker runs tasks until the queue is empty or one panics.
func (m *mailbox) runWorker() {
	defer m.releaseWorker()
	for {
		m.mu.Lock()
		if len(m.queue) == 0 {
			m.mu.Unlock()
			return
		}
		t := m.dequeue()
		m.startWorkerAndUnlock()
		t.run(m.component.ctx)
	}
}

// close rejects new tasks, and returns a channel that is closed once no task is running or can start.
func (m *mailbox) close() <-chan struct{} {
	drained := make(chan struct{})
	m.mu.Lock()
	m.drained = drained
	m.notFull.Broadcast()
	m.startWorkerAndUnlock()
	return drained
}

// discardQueue drops the tasks that have not started.
func (m *mailbox) discardQueue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue, m.headIndex, m.started = nil, 0, false
	if m.stallTimer != nil {
		m.stallTimer.Stop()
	}
}
