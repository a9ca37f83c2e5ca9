package dispatcher

import (
	"os"
	"sync"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A waitState is the state of blocking I/O. A watch has one only while a goroutine waits, a
// deadline is set or a callback is registered. Watch.mu guards it.
type waitState struct {
	directions [2]directionState // indexed like allDirections
	onHangup   func()
	onWritable func()
}

// A directionState is the part of a waitState for reading or for writing. The parked goroutine
// receives from wakeup and uses timer without holding Watch.mu.
type directionState struct {
	deadline clock.Instant // zero for none
	parked   bool          // a goroutine is in Wait
	wakeup   chan struct{} // capacity 1; a value means only that the waiter must check the state again
	timer    *time.Timer   // a runtime timer, so that a deadline needs no worker
}

var waitStatePool = sync.Pool{New: func() any {
	return &waitState{directions: [2]directionState{{wakeup: make(chan struct{}, 1)}, {wakeup: make(chan struct{}, 1)}}}
}}

var allDirections = [2]poller.Ready{poller.Readable, poller.Writable}

func (ws *waitState) forDirection(dir poller.Ready) *directionState {
	if dir == poller.Writable {
		return &ws.directions[1]
	}
	return &ws.directions[0]
}

func (s *directionState) isInUse() bool { return s.parked || s.deadline != 0 }

// lockWaitState locks w.mu, and attaches a waitState if w has none.
func (w *Watch) lockWaitState() *waitState {
	w.mu.Lock()
	if w.waitState == nil {
		w.waitState = waitStatePool.Get().(*waitState)
		w.state.set(stateHasWaitState)
	}
	return w.waitState
}

// unlockWaitState detaches the waitState if it is no longer in use, and unlocks w.mu.
func (w *Watch) unlockWaitState() {
	if ws := w.waitState; !ws.directions[0].isInUse() && !ws.directions[1].isInUse() && ws.onHangup == nil && ws.onWritable == nil {
		w.state.clear(stateHasWaitState)
		w.waitState = nil
		waitStatePool.Put(ws)
	}
	w.mu.Unlock()
}

func (w *Watch) releaseWaitState() {
	if w.state.load().has(stateHasWaitState) {
		ws := w.lockWaitState()
		ws.directions[0].deadline, ws.directions[1].deadline, ws.onHangup, ws.onWritable = 0, 0, nil, nil
		w.unlockWaitState()
	}
}

// collectWaiters adds the goroutines and callbacks that wait for ready to the leader's batch, or
// queues them. The caller must be the leader, and hold loop.mu.
func (w *Watch) collectWaiters(ready poller.Ready) {
	b, ws := &w.loop.batch, w.lockWaitState()
	defer w.unlockWaitState()
	for i, dir := range allDirections {
		if s := &ws.directions[i]; s.parked && ready&dir != 0 {
			b.wakeups = append(b.wakeups, s.wakeup)
		}
	}
	if ws.onHangup != nil && (ready&poller.Hangup != 0 || w.hasUnreportedHangup()) {
		b.hangupCallbacks = append(b.hangupCallbacks, ws.onHangup)
		ws.onHangup = nil
	}
	if ready&poller.Writable != 0 && ws.onWritable != nil {
		w.loop.enqueueSystemFunc(ws.onWritable)
		ws.onWritable = nil
	}
}

// hasUnreportedHangup queries the socket if the poller never reports Hangup. The descriptor must be
// open.
func (w *Watch) hasUnreportedHangup() bool { return w.loop.omitsHangup && sys.HungUp(int(w.fd)) }

// interruptWaiters notifies the waiting goroutines and callbacks that the watch was closed.
func (w *Watch) interruptWaiters() {
	if !w.state.load().has(stateHasWaitState) {
		return
	}
	ws := w.lockWaitState()
	sendWakeup(ws.directions[0].wakeup)
	sendWakeup(ws.directions[1].wakeup)
	onHangup, onWritable := ws.onHangup, ws.onWritable
	ws.onHangup, ws.onWritable = nil, nil
	w.unlockWaitState()
	if onWritable != nil {
		w.postSystemTask(onWritable)
	}
	if onHangup != nil {
		onHangup()
	}
}

// Wait parks the caller, after EAGAIN, until the call should be retried. dir is Readable or
// Writable, and one goroutine at a time may wait for each.
//
// It returns os.ErrDeadlineExceeded when that direction's deadline passes or a positive timeout
// elapses. It returns ErrClosed when the watch is closed.
func (w *Socket) Wait(dir poller.Ready, timeout time.Duration) error {
	if err := w.Arm(dir); err != nil {
		return err
	}
	timeoutDeadline := clock.Never
	if timeout > 0 {
		timeoutDeadline = clock.Now().Add(timeout)
	}
	s := w.lockWaitState().forDirection(dir)
	s.parked = true
	defer func() {
		s.parked = false
		w.unlockWaitState()
	}()
	// The leader sets the edge bit and then checks for waiters. This registers the waiter and then
	// checks the bit, so at least one of them sees the other.
	for !applyTransition(&w.state, func(s watchState) (watchState, bool) { return s.consumeEdge(dir) }) {
		if !w.state.load().has(stateOpen) {
			return ErrClosed
		}
		deadline := timeoutDeadline
		if s.deadline != 0 {
			deadline = min(deadline, s.deadline)
		}
		w.mu.Unlock()
		ok := s.park(deadline)
		w.mu.Lock()
		if !ok {
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

// park blocks until a wake-up or deadline. It returns false, without blocking, if deadline has
// already passed.
func (s *directionState) park(deadline clock.Instant) bool {
	if deadline == clock.Never {
		<-s.wakeup
		return true
	}
	remaining := deadline.Sub(clock.Now())
	if remaining <= 0 {
		return false
	}
	if s.timer == nil {
		s.timer = time.NewTimer(remaining)
	} else {
		s.timer.Reset(remaining)
	}
	select {
	case <-s.wakeup:
		s.timer.Stop()
	case <-s.timer.C:
	}
	return true
}

// SetDeadline sets the deadline of Wait for the directions in dirs, including a Wait in progress.
// The zero time clears it.
func (w *Socket) SetDeadline(dirs poller.Ready, t time.Time) {
	if t.IsZero() && !w.state.load().has(stateHasWaitState) {
		return
	}
	ws := w.lockWaitState()
	defer w.unlockWaitState()
	for i, dir := range allDirections {
		if s := &ws.directions[i]; dirs&dir != 0 {
			s.deadline = clock.At(t)
			if s.parked {
				sendWakeup(s.wakeup)
			}
		}
	}
}

// DeadlineExceeded reports whether the deadline for dir has passed.
func (w *Socket) DeadlineExceeded(dir poller.Ready) bool {
	if !w.state.load().has(stateHasWaitState) {
		return false
	}
	deadline := w.lockWaitState().forDirection(dir).deadline
	w.unlockWaitState()
	return deadline != 0 && deadline <= clock.Now()
}

// OnHangup calls f once, when the peer shuts down its output or the watch is closed. f replaces any
// earlier callback, and nil cancels it. No input is read to detect the hang-up. f runs on the
// leader or on the caller, so it must not block.
func (w *Socket) OnHangup(f func()) error {
	ws := w.lockWaitState()
	state := w.state.load()
	hungUp := state.has(stateHungUp) || !state.has(stateOpen) || f != nil && w.hasUnreportedHangup()
	ws.onHangup = f
	if hungUp {
		ws.onHangup = nil
	}
	w.unlockWaitState()
	switch {
	case f == nil:
	case hungUp:
		f()
	// This comes last, because the leader arms only a watch that has a callback by then.
	case !w.isArmed(poller.Readable) && !w.loop.deferArm(&w.Watch):
		return w.arm(poller.Readable)
	}
	return nil
}

// OnWritable is an asynchronous Wait for Writable. It runs f once, as a system task, when a write
// should be retried or the watch is closed. f replaces any earlier callback.
func (w *Socket) OnWritable(f func()) error {
	if err := w.Arm(poller.Writable); err != nil {
		return err
	}
	ws := w.lockWaitState()
	runNow := applyTransition(&w.state, func(s watchState) (watchState, bool) { return s.consumeEdge(poller.Writable) })
	runNow = runNow || !w.state.load().has(stateOpen)
	ws.onWritable = f
	if runNow {
		ws.onWritable = nil
	}
	w.unlockWaitState()
	if runNow {
		w.PostSystemTask(f)
	}
	return nil
}
