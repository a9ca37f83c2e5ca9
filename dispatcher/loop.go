package dispatcher

import (
	"cmp"
	"log/slog"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/semaphore"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A phase is the life-cycle state of a loop. Only loop.stop changes it, and only forwards.
//
//	serving           -> draining  Dispatcher.Shutdown
//	serving, draining -> closed    Dispatcher.Close, or the leader after a poller error
type phase uint8

const (
	phaseServing  phase = iota
	phaseDraining       // new work is rejected; polling continues until the last watch closes
	phaseClosed         // new work is rejected; the next leader closes the poller
)

// A loop is one leader/followers set, and the poller that it shares.
type loop struct {
	// These are immutable.
	dispatcher       *Dispatcher
	index            int            // in dispatcher.loops
	poller           *poller.Poller // nil until isStarted is set
	logger           *slog.Logger
	maxPosted        int
	hasMultipleProcs bool          // GOMAXPROCS was more than 1 at the start
	omitsHangup      bool          // the kernel reports the end of input as Readable only
	pollerClosed     chan struct{} // closed by the last leader
	done             chan struct{} // closed by the last worker

	// These are written under mu, and read without it.
	isStarted atomic.Bool
	stopping  atomic.Bool // phase != phaseServing

	mu              sync.Mutex // guards the fields from here to pollerStopped
	phase           phase
	scheduler       scheduler
	workerPermits   *semaphore.Semaphore // see workerlimit.go; nil for the only loop, and in phaseClosed
	awaitsPermit    bool                 // the loop is in the queue of workerPermits, or receivePermit is pending
	userQueue       runQueue
	systemQueue     runQueue
	batchStart      clock.Instant  // when the oldest task in systemQueue was queued
	postedCount     int            // posted functions and offload completions that have not started
	pendingOffloads int            // completions that the blocking pool has not queued yet
	watches         []*Watch       // indexed by descriptor
	generation      uint32         // of the newest watch
	deferredArms    []poller.Token // watches to register before the next poll
	timers          timerHeap
	followers       followers
	batchPool       batchPool
	stats           Stats
	sliceStart      clock.Instant // when a worker last yielded, or the leader last parked
	lastPoll        clock.Instant // when the last poll returned
	pollDeadline    clock.Instant // of the current or last blocking poll
	leaderBlocked   bool          // the leader is in that poll, and has not been woken
	pollerStopped   bool          // the poller is closed, and scheduler.hasLeader stays set

	batch pollBatch        // owned by the leader
	_     cpu.CacheLinePad // the next object in memory is another loop
}

func newLoop(d *Dispatcher, index int, opts *Options, workerPermits *semaphore.Semaphore) *loop {
	l := &loop{
		dispatcher:       d,
		index:            index,
		logger:           cmp.Or(opts.Logger, slog.Default()),
		maxPosted:        limit.ResolveCount(opts.MaxPosted, defaultMaxPosted),
		hasMultipleProcs: runtime.GOMAXPROCS(0) > 1,
		omitsHangup:      sys.OmitsReadHangup(),
		pollerClosed:     make(chan struct{}),
		done:             make(chan struct{}),
		scheduler:        scheduler{hasLeader: true}, // so that no worker starts before the poller exists
		workerPermits:    workerPermits,
	}
	if workerPermits == nil {
		l.scheduler.maxWorkers = d.maxWorkers
	}
	return l
}

// start creates the poller and the first worker, unless they exist.
func (l *loop) start() (err error) {
	if l.isStarted.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.unlockAndWake()
	switch {
	case l.isStarted.Load():
		return nil
	case l.phase != phaseServing:
		return ErrClosed
	}
	l.poller, err = poller.New()
	if err == nil {
		l.scheduler.hasLeader = false
		l.isStarted.Store(true)
	}
	return err
}

// reservePostSlot increments postedCount, or returns ErrFull if it has reached maxPosted.
// The caller must hold l.mu.
func (l *loop) reservePostSlot() error {
	if l.postedCount >= l.maxPosted {
		return ErrFull
	}
	l.postedCount++
	return nil
}

// enqueueUserTask appends task to userQueue. The caller must hold l.mu, and must release it
// with unlockAndWake unless it is a worker that calls nextAction first.
func (l *loop) enqueueUserTask(task runnable) sequence {
	l.scheduler.queuedUserTasks++
	l.acquirePermits()
	return l.userQueue.push(task)
}

// maxBatchDelay is the approximate limit on how long system tasks accumulate.
const maxBatchDelay = 100 * time.Microsecond

// enqueueSystemTask is enqueueUserTask for systemQueue. Consecutive system calls of one kind
// cost less than calls interleaved with handlers, since the kernel's code stays in the
// cache. So system tasks accumulate, unless the user tasks between them are slow.
func (l *loop) enqueueSystemTask(task runnable) {
	l.systemQueue.push(task)
	l.scheduler.queuedSystemTasks++
	switch count := l.scheduler.queuedSystemTasks; {
	case l.scheduler.systemTaskBudget > 0 || !l.scheduler.canRunUserTask():
		// System tasks have priority already.
	case count == 1:
		l.batchStart = clock.Now()
	case count&(count-1) == 0 && clock.Now().Sub(l.batchStart) > maxBatchDelay:
		// The clock is read only when count is a power of two.
		l.scheduler.startSystemBatch()
	}
}

// enqueueSystemFunc is enqueueSystemTask for a function. It ignores maxPosted.
func (l *loop) enqueueSystemFunc(f func()) {
	l.postedCount++
	l.enqueueSystemTask(postedFunc(f))
}

// unlockAndWake releases l.mu, and promotes a worker if the scheduler needs one.
func (l *loop) unlockAndWake() {
	promoted := l.promoteFollower(l.scheduler.requestWakeup())
	l.mu.Unlock()
	promoted.wake()
}

// snapshotStats returns l's share of the statistics. The caller must hold l.mu.
func (l *loop) snapshotStats() Stats {
	stats := l.stats
	stats.Running = l.scheduler.runningUserTasks
	stats.Queued = l.scheduler.queuedUserTasks + l.scheduler.queuedSystemTasks
	stats.Blocking = l.pendingOffloads
	stats.Timers = len(l.timers.deadlines)
	for _, internalTimer := range [...]timerIndex{l.followers.timerIndex, l.batchPool.timerIndex} {
		if internalTimer.isScheduled() {
			stats.Timers--
		}
	}
	return stats
}

// stop advances the loop to target, and calls stopWatch, without l.mu, for each open watch.
func (l *loop) stop(target phase, stopWatch func(*Watch)) {
	l.mu.Lock()
	if l.phase == phaseServing && !l.isStarted.Load() { // no worker will close these
		close(l.pollerClosed)
		close(l.done)
	}
	l.phase = max(l.phase, target)
	l.stopping.Store(true)
	if target == phaseClosed {
		l.scheduler.maxWorkers, l.workerPermits = math.MaxInt, nil // callbacks must not wait for blocked tasks
	}
	var watches []*Watch
	for _, w := range l.watches {
		if w == nil {
			continue
		}
		// The reference keeps the watch from being reused after l.mu is released.
		if _, ok := w.Acquire(); ok {
			watches = append(watches, w)
		}
	}
	l.wakeLeader()
	l.unlockAndWake()
	for _, w := range watches {
		stopWatch(w)
		w.Release()
	}
}

// needsPolling reports whether anything may still wait for an event. The caller must hold l.mu.
func (l *loop) needsPolling() bool {
	return l.phase == phaseServing || l.phase == phaseDraining && l.stats.Watches > 0
}
