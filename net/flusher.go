package net

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
)

var errWriteStalled = fmt.Errorf("queued output made no progress for WriteTimeout: %w", os.ErrDeadlineExceeded)

// A flusher is the part of a writeQueue that is needed only when output or a close outlives its call. Its flush task
// is a system task, separate from the connection's task, so it runs while the handler blocks. Its timers are the
// runtime's, so they need no worker.
//
// While flagWritePending is set or a close is pending, either the flush task is scheduled, or the holder of
// conn.writeMu will schedule it. A flusher is never reused, since its task may run after the connection is recycled.
type flusher struct {
	stream    Stream
	flushTask func()      // the method value of runFlush, allocated once
	scheduled atomic.Bool // flushTask is in the run queue, or waits for a writable event

	mu                sync.Mutex     // guards this group, and changes of flagWritePending
	waiting           *buffer.Buffer // see writeQueue
	acceptedWireBytes int            // the bytes of wire that count against MaxOutput
	onDrain           func()
	closed            bool        // notifyClosed has run, so setOnDrain stores nothing
	lingerTimer       *time.Timer // closes the stream after LingerTimeout; nil unless it runs
	corkTimer         *time.Timer // see flagCorked

	undeliveredBytes int // see conn.awaitsDelivery; only the connection's task uses it

	// conn.writeMu guards the remaining fields.
	sentBytes      int           // the length of the prefix of wire that has been sent
	err            error         // the send error that discarded messages of waiting; every later flush fails with it
	stallTimer     *time.Timer   // schedules the flush task at stallDeadline
	stallDeadline  clock.Instant // when WriteTimeout expires; progress resets it to zero
	awaitsWritable bool          // the latest run of the flush task ended in flushWhenWritable
}

func (c *conn) getFlusher() *flusher {
	if c.out.flusher.Load() == nil {
		f := &flusher{stream: c.stream()}
		f.flushTask = f.runFlush
		c.out.flusher.CompareAndSwap(nil, f)
	}
	return c.out.flusher.Load()
}

// countAcceptedBytes returns the queued output that counts against MaxOutput. The caller must hold mu.
func (f *flusher) countAcceptedBytes() int { return f.acceptedWireBytes + len(f.waiting.Bytes()) }

func (f *flusher) hasAcceptedBytes() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.countAcceptedBytes() > 0
}

// enqueue appends buffers to waiting, unless output is queued already and the total would exceed maxBytes.
func (f *flusher) enqueue(buffers [][]byte, maxBytes int) (err error) {
	size := countBytes(buffers)
	f.mu.Lock()
	switch queuedBytes := f.countAcceptedBytes(); {
	case queuedBytes > 0 && size > maxBytes-queuedBytes:
		err = ErrOutputFull
	case !f.stream.c.flags.setIfOpen(flagWritePending):
		err = ErrClosed
	default:
		f.waiting = appendBuffers(f.waiting, buffers, size)
	}
	f.mu.Unlock()
	if err == nil {
		f.scheduleFlush()
	}
	return err
}

// adoptWire makes the flush task responsible for wire, of which up to acceptedBytes more now count against
// MaxOutput. The caller must hold conn.writeMu, and its unlockWrite schedules the task.
func (f *flusher) adoptWire(acceptedBytes int) {
	c := f.stream.c
	f.mu.Lock()
	defer f.mu.Unlock()
	f.acceptedWireBytes = min(f.acceptedWireBytes+acceptedBytes, c.countWireBytes())
	c.flags.Or(flagWritePending)
}

// requestFlush is adoptWire for TLS control records, whose writer need not hold conn.writeMu. It schedules the task.
func (f *flusher) requestFlush() {
	f.mu.Lock()
	f.stream.c.flags.Or(flagWritePending)
	f.mu.Unlock()
	f.scheduleFlush()
}

func (f *flusher) scheduleFlush() {
	if !f.scheduled.Load() && !f.scheduled.Swap(true) {
		f.stream.c.watch.PostSystemTask(f.flushTask)
	}
}

// sendWaiting sends the messages in waiting, as one batch. The caller must hold conn.writeMu, and have flushed wire.
func (f *flusher) sendWaiting(fd int, mode sendMode) error {
	c := f.stream.c
	if f.err != nil {
		return c.recordWriteResult(mode, f.err)
	}
	f.mu.Lock()
	batch := f.waiting
	f.waiting, f.acceptedWireBytes = nil, len(batch.Bytes())
	f.mu.Unlock()

	err := c.sendOrQueue(fd, batch.Bytes())
	batch.Release()
	switch {
	case err == errWouldBlock && mode == sendBlocking:
		err = c.sendWire(fd, mode)
	case err != errWouldBlock:
		f.err = err
	}
	if err == nil {
		f.finishBatch()
	}
	return c.recordWriteResult(mode, err)
}

// finishBatch clears flagWritePending and posts onDrain, unless more output has been queued. The caller must hold
// conn.writeMu.
func (f *flusher) finishBatch() {
	c := f.stream.c
	f.mu.Lock()
	defer f.mu.Unlock()
	f.acceptedWireBytes = 0
	if f.waiting != nil || c.countWireBytes() > 0 {
		return
	}
	c.flags.And(^flagWritePending)
	f.postOnDrain()
	if f.stallTimer != nil {
		f.stallTimer.Stop()
	}
	// A writer has emptied the queue. The writable event may never occur, so later output must post the task again,
	// which restarts the stall timer.
	if f.awaitsWritable {
		f.awaitsWritable = false
		f.scheduled.Store(false)
	}
}

// runFlush is the flush task. It sends what the socket accepts, and completes a pending shutdown or close.
func (f *flusher) runFlush() {
	fd, ok := f.stream.acquireEvenIfClosing()
	if !ok {
		f.notifyClosed()
		return
	}
	c := f.stream.c
	defer c.watch.Release()
	f.scheduled.Store(false)
	if !c.writeMu.TryLock() {
		return // the holder's unlockWrite schedules this task again
	}
	defer c.unlockWrite()
	f.awaitsWritable = false
	err := f.flushOrFinish(fd)
	switch {
	case err == nil:
		return
	case err == errWouldBlock:
		err = f.updateStallTimer()
	case f.keepOpenForUnreadInput(fd, err):
		err = nil // the task must still run at the close, to post onDrain
	}
	if err == nil {
		err = f.flushWhenWritable()
	}
	if err != nil {
		c.logError(err)
		_ = c.abort(fd) // it may be closed already
	}
}

// flushOrFinish flushes the queue without blocking, and then completes any pending shutdown or close. The caller
// must hold conn.writeMu.
func (f *flusher) flushOrFinish(fd int) error {
	c := f.stream.c
	if !c.flags.closeState().isPending() {
		return c.flushLocked(fd, sendNonblocking)
	}
	done, err := c.finishOutput(fd)
	if done {
		c.watch.Requeue() // a lingering task starts its timeouts now
	}
	return err
}

// updateStallTimer is called when the socket is full. It returns errWriteStalled if WriteTimeout has expired.
func (f *flusher) updateStallTimer() error {
	switch timeout := time.Duration(f.stream.c.writeTimeout.Load()); {
	case timeout <= 0:
		f.stallDeadline = 0 // the timeout may have been disabled since it started
	case f.stallDeadline == 0:
		f.stallDeadline = clock.Now().Add(timeout)
		if f.stallTimer == nil {
			f.stallTimer = time.AfterFunc(timeout, f.retryFlush)
		} else {
			f.stallTimer.Reset(timeout)
		}
	case clock.Now() >= f.stallDeadline:
		return errWriteStalled
	}
	return nil
}

// retryFlush posts the flush task although it waits for a writable event, which a slow reader may not have caused.
func (f *flusher) retryFlush() {
	if _, ok := f.stream.acquireEvenIfClosing(); ok {
		f.stream.c.watch.PostSystemTask(f.flushTask)
		f.stream.c.watch.Release()
	}
}

// flushWhenWritable schedules the flush task for the next writable event, or for the close. The caller must hold
// conn.writeMu.
func (f *flusher) flushWhenWritable() error {
	f.awaitsWritable = true
	f.scheduled.Store(true)
	err := f.stream.c.watch.OnWritable(f.flushTask)
	if err != nil {
		f.scheduled.Store(false)
	}
	return err
}

// keepOpenForUnreadInput is called when a flush has failed with cause. It reports whether the stream stays open, for
// LingerTimeout at most, because the peer has disconnected and left unread input. Any close is then an abort.
func (f *flusher) keepOpenForUnreadInput(fd int, cause error) bool {
	if !errors.Is(cause, syscall.EPIPE) && !errors.Is(cause, syscall.ECONNRESET) {
		return false
	}
	c := f.stream.c
	c.flags.setOutputState(outputFailed)
	if getCloseState(c.flags.advanceCloseState(stateWriteClosed)).isPending() || !c.mayHaveUnreadInput(fd) {
		return false
	}
	f.startLingerTimer()
	return true
}

// startLingerTimer closes the stream after LingerTimeout, unless the timer is running already.
func (f *flusher) startLingerTimer() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.startLingerTimerLocked()
}

// restartLingerTimer has no effect unless the timer is running.
func (f *flusher) restartLingerTimer() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lingerTimer != nil {
		f.lingerTimer.Reset(f.stream.c.config.lingerTimeout)
	}
}

func (f *flusher) startLingerTimerLocked() {
	if f.lingerTimer == nil {
		f.lingerTimer = time.AfterFunc(f.stream.c.config.lingerTimeout, f.stream.closeNow)
	}
}

func (f *flusher) stopLingerTimerLocked() {
	if f.lingerTimer != nil {
		f.lingerTimer.Stop()
		f.lingerTimer = nil
	}
}

// adoptPendingClose makes the flush task complete a pending shutdown or close, within LingerTimeout.
func (f *flusher) adoptPendingClose() {
	f.mu.Lock()
	if f.stream.c.flags.closeState().isPending() { // the flush task may have completed it already
		f.startLingerTimerLocked()
	}
	f.mu.Unlock()
	f.scheduleFlush()
}

// setOnDrain stores onDrain and reports true, unless the queue is empty or the stream is closed.
func (f *flusher) setOnDrain(onDrain func()) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.stream.c.flags.has(flagWritePending) || f.closed {
		return false
	}
	f.onDrain = onDrain
	return true
}

// postOnDrain posts any onDrain as a user task. The caller must hold mu, but need not have acquired the watch:
// releaseResources posts onDrain at the latest, so while that is set the connection has not been reused.
func (f *flusher) postOnDrain() {
	if f.onDrain != nil {
		f.stream.c.watch.PostUserTasks(f.onDrain)
		f.onDrain = nil
	}
}

// notifyClosed posts onDrain for a closed stream.
func (f *flusher) notifyClosed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.postOnDrain()
}

// releaseResources is called when no goroutine uses the connection. The flush task may still run once more.
func (f *flusher) releaseResources() {
	f.notifyClosed()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopLingerTimerLocked()
	if f.stallTimer != nil {
		f.stallTimer.Stop()
	}
	f.waiting.Release()
}
