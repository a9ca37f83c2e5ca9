package dispatcher

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A Task handles the events of one descriptor.
//
// It never runs twice at once, and each run happens before the next. It may
// block. Events are edges: read or write until EAGAIN, or call Watch.Requeue.
// After Requeue or SetAlarm, ready may be empty. A panic closes the watch.
type Task interface {
	HandleEvent(ready poller.Ready)
}

// A CloseHandler is a Task that is notified when its descriptor has been closed:
// exactly once, on a worker, after its last run. The Watch may then be reused.
type CloseHandler interface {
	HandleClose()
}

// A Watch ties a descriptor to a Task. Embed it in the task, and it costs no
// allocation. The zero value is a closed watch. It must not be copied.
type Watch struct {
	state stateWord

	// These are set under loop.mu before the watch opens, and are constant while it is open.
	loop       *loop
	task       Task
	fd         int32
	generation uint32

	// loop.mu guards these.
	timerIndex timerIndex
	sequence   sequence // of its latest entry in loop.userQueue

	mu        sync.Mutex // locked after loop.mu; guards waitState, and serializes arm
	waitState *waitState // nil unless in use
}

// token identifies the watch in poller events. The generation distinguishes an event for an earlier
// watch of the same descriptor, which is dropped.
func (w *Watch) token() poller.Token { return poller.Token(w.generation)<<32 | poller.Token(w.fd) }

// lookupWatch returns the watch for t, or nil if it has been closed. The caller must hold l.mu,
// which keeps the watch from being closed and reused.
func (l *loop) lookupWatch(t poller.Token) *Watch {
	if w := l.watches[uint32(t)]; w != nil && w.generation == uint32(t>>32) {
		return w
	}
	return nil
}

func (l *loop) hasWatch(fd int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fd < len(l.watches) && l.watches[fd] != nil
}

// Watch runs t whenever fd becomes readable or writable. fd should be
// non-blocking. It stays open for the duration of each run.
//
// Unless Watch fails, w owns fd from now on: close it only through w.Close.
func (d *Dispatcher) Watch(w *Watch, fd int, t Task) error {
	// This also keeps an invalid fd from growing loop.watches.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
		return fmt.Errorf("dispatcher: cannot watch descriptor %d: %w", fd, err)
	}
	if slices.ContainsFunc(d.loops, func(l *loop) bool { return l.hasWatch(fd) }) {
		return newInUseError(fd)
	}
	l := d.nextLoop()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.initWatch(w, fd, t); err != nil {
		return err
	}
	if err := l.poller.Add(fd, w.token(), directionMask); err != nil {
		return fmt.Errorf("dispatcher: cannot watch descriptor %d: %w", fd, err)
	}
	l.openWatch(w, stateExternalFD|directionBits(directionMask, interestShift)|directionBits(directionMask, registeredShift))
	return nil
}

// openAndEnqueue opens w with state and queues its first run, without adding fd to the poller.
func (l *loop) openAndEnqueue(w *Watch, fd int, t Task, state watchState) error {
	if _, ok := t.(batcher); ok {
		state |= stateBatcher
	}
	l.mu.Lock()
	err := l.initWatch(w, fd, t)
	if err == nil {
		l.openWatch(w, state|stateScheduled)
		w.enqueue()
	}
	l.unlockAndWake()
	return err
}

func newInUseError(fd int) error {
	return fmt.Errorf("dispatcher: cannot watch descriptor %d: it or the Watch is already in use", fd)
}

// initWatch validates w and fd, and sets w's constant fields. The caller must hold l.mu.
func (l *loop) initWatch(w *Watch, fd int, t Task) error {
	if w.state.load() != 0 {
		return newInUseError(fd)
	}
	w.loop = l // also after an error, for Socket.LoopIndex
	switch {
	case l.phase != phaseServing:
		return ErrClosed
	case fd < 0:
		return unix.EBADF
	case fd >= len(l.watches):
		l.watches = append(l.watches, make([]*Watch, fd+1-len(l.watches))...)
	case l.watches[fd] != nil:
		return newInUseError(fd)
	}
	l.generation++
	w.task, w.fd, w.generation = t, int32(fd), l.generation
	return nil
}

// openWatch publishes a watch after initWatch. The caller must hold l.mu.
func (l *loop) openWatch(w *Watch, state watchState) {
	l.watches[w.fd] = w
	l.stats.Watches++
	w.state.Store(uint64(state | stateOpen))
}

func (w *Watch) isArmed(dir poller.Ready) bool {
	mask := directionBits(dir, registeredShift)
	return w.state.load()&mask == mask
}

// arm adds the descriptor to the poller, or adds a direction to it.
func (w *Watch) arm(dir poller.Ready) error {
	if w.isArmed(dir) {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	register, interest := w.loop.poller.Add, dir
	for _, armedDir := range allDirections {
		if w.isArmed(armedDir) {
			register, interest = w.loop.poller.Modify, interest|armedDir
		}
	}
	if err := register(int(w.fd), w.token(), interest); err != nil {
		return err
	}
	w.state.set(directionBits(interest, registeredShift))
	return nil
}

// Acquire returns the descriptor, which stays open until Release. It fails once
// the watch is closed. Some methods may be called only between the two.
func (w *Watch) Acquire() (fd int, ok bool) {
	if !applyTransition(&w.state, watchState.acquire) {
		return -1, false
	}
	return int(w.fd), true
}

// Release drops the reference that a successful Acquire took.
func (w *Watch) Release() {
	if applyTransition(&w.state, watchState.release) {
		w.closeDescriptor()
	}
}

// Close wakes the goroutines in Wait, and closes the descriptor once every Acquire has been
// released. It returns ErrClosed if the watch was already closed.
func (w *Watch) Close() error {
	if _, ok := w.Acquire(); !ok {
		return ErrClosed
	}
	defer w.Release()
	if !applyTransition(&w.state, watchState.close) {
		return ErrClosed
	}
	w.interruptWaiters()
	return nil
}

func (w *Watch) close() { _ = w.Close() }

// closeDescriptor is called by the goroutine that releases the last reference after Close.
func (w *Watch) closeDescriptor() {
	w.unregister()
	if fd := int(w.fd); w.state.load().has(stateExternalFD) {
		// A duplicate would keep the registration alive. Neither error has a remedy.
		_ = w.loop.poller.Remove(fd)
		_ = unix.Close(fd)
	} else {
		sys.Close(fd)
	}
	if applyTransition(&w.state, watchState.markClosed) {
		w.enqueueAndWake()
	}
}

// unregister precedes close(2).
func (w *Watch) unregister() {
	l := w.loop
	l.mu.Lock()
	l.watches[w.fd] = nil
	l.cancelTimer(&w.timerIndex)
	l.mu.Unlock()
	if task, ok := w.task.(beforeCloser); ok {
		task.BeforeClose(int(w.fd))
	}
}

// enqueue queues the next run. The caller must hold loop.mu, and must have set stateScheduled.
func (w *Watch) enqueue() {
	if w.state.load().has(stateLimitExempt) {
		w.loop.enqueueSystemTask(w)
	} else {
		w.sequence = w.loop.enqueueUserTask(w)
	}
}

// moveToSystemQueue turns a run that is queued as a user task into a system task.
func (w *Watch) moveToSystemQueue() {
	l := w.loop
	l.mu.Lock()
	if l.userQueue.remove(w, w.sequence) {
		l.enqueueSystemTask(w)
	}
	l.unlockAndWake()
}

func (w *Watch) postSystemTask(f func()) {
	w.loop.mu.Lock()
	w.loop.enqueueSystemFunc(f)
	w.loop.unlockAndWake()
}

func (w *Watch) enqueueAndWake() {
	l := w.loop
	l.mu.Lock()
	w.enqueue()
	l.unlockAndWake()
}

// Requeue runs the task again, after the user tasks that are already queued. A task with much work
// calls it to let others run.
func (w *Watch) Requeue() {
	if applyTransition(&w.state, watchState.requestRun) {
		w.enqueueAndWake()
	}
}

// SetAlarm sets the watch's timer to run the task after delay, replacing any earlier setting. Call
// it only between Acquire and Release, or during the run of a task that was passed to
// Dispatcher.Watch.
func (w *Watch) SetAlarm(delay time.Duration) {
	deadline := clock.Now().Add(delay)
	w.loop.mu.Lock()
	defer w.loop.mu.Unlock()
	w.loop.scheduleTimer(&w.timerIndex, w, deadline)
}

func (w *Watch) handleExpiry(*loop, clock.Instant) {
	if applyTransition(&w.state, watchState.requestRun) {
		w.enqueue()
	}
}

// deliverEvent is called by the leader, under loop.mu.
func (w *Watch) deliverEvent(ready poller.Ready) {
	if applyTransition(&w.state, func(s watchState) (watchState, bool) { return s.recordEvent(ready) }) {
		w.enqueue()
	}
	if w.state.load().has(stateHasWaitState) {
		w.collectWaiters(ready)
	}
}

func (w *Watch) beforeRun(*loop) bool { return true }

func (w *Watch) run(runner *worker) {
	state := w.state.load()
	ready := applyTransition(&w.state, watchState.startRun)
	// Shutdown requeues each watch only so that it is closed once it is idle.
	keepOpen := !w.loop.stopping.Load()
	shouldRun := state.has(stateOpen) && (keepOpen || ready != 0 || state.has(statePrepared) || runner.inSystemTask)
	returned := false
	defer func() { w.finishRun(runner, returned && (keepOpen || w.state.load().has(stateSystemRun))) }()
	if shouldRun && state.has(stateExternalFD) {
		_, shouldRun = w.Acquire()
		if shouldRun {
			defer w.Release()
		}
	}
	if shouldRun {
		w.task.HandleEvent(ready)
	}
	returned = true
}

// finishRun closes the watch unless keepOpen, and stores in runner.outcome what afterRun must do.
// If the descriptor is closed, it resets the watch and calls HandleClose.
func (w *Watch) finishRun(runner *worker, keepOpen bool) {
	if !keepOpen {
		w.close()
	}
	runner.outcome = applyTransition(&w.state, watchState.finishRun)
	if runner.outcome != outcomeClosed {
		return
	}
	task := w.task
	w.releaseWaitState()
	w.task = nil
	w.state.Store(0)
	if handler, ok := task.(CloseHandler); ok {
		clearProfilerLabels() // HandleEvent may have run just before, on this goroutine
		handler.HandleClose()
	}
}

func (w *Watch) afterRun(runner *worker) {
	switch l := runner.loop; runner.outcome {
	case outcomeIdle:
	case outcomeRequeue:
		w.enqueue()
	case outcomeRequeueSystem:
		l.enqueueSystemTask(w)
	case outcomeClosed:
		l.stats.Watches--
		if !l.needsPolling() {
			l.wakeLeader()
		}
	}
}
