package net

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

// maxReplyDelay limits how long output waits for later output, and so how long one run serves pipelined messages.
// The timers of an idle process round it up to 1 ms.
const maxReplyDelay = 500 * time.Microsecond

// serveMessages calls h, and calls the handler again for each further message that is already buffered, so that the
// replies share one write. It reports whether output from WriteLater is queued.
func (c *conn) serveMessages(h Handler) (isDeferred bool) {
	// A system task must be short, and its handler may end the exemption.
	servesOneMessage := c.watch.IsWorkerLimitExempt()
	isDeferred = c.callHandler(h)
	if servesOneMessage {
		return isDeferred
	}
	h = c.takeBufferedInput()
	if h == nil {
		return isDeferred
	}
	timer, deadline := startFlushTimer(c.stream()), clock.Now().Add(maxReplyDelay)
	defer timer.stop()
	for count := 1; h != nil; count++ {
		pprof.SetGoroutineLabels(context.Background()) // as between two tasks
		isDeferred = c.callHandler(h)
		// Without an idle P the timer does not fire. The clock is read only when count is a power of two.
		if timer.hasFired.Load() || count&(count-1) == 0 && clock.Now() >= deadline {
			break
		}
		h = c.takeBufferedInput()
	}
	return isDeferred
}

// takeBufferedInput returns the handler if its latest call consumed input and left some, and otherwise nil.
func (c *conn) takeBufferedInput() (h Handler) {
	if c.closeMode != closeModeNone || c.flags.has(flagPaused|flagLingerRequested) {
		return nil
	}
	if _, ok := c.tryLockRead(); !ok {
		return nil
	}
	if in := &c.in; in.consumed && len(in.pending()) > 0 {
		c.recordConsumedInput()
		in.hasNewInput, in.consumed, h = false, false, c.getHandler()
	}
	c.unlockRead()
	return h
}

// hasPipelinedInput reports whether the running handler has consumed a message, and input follows it. It may report
// false while another goroutine reads.
func (c *conn) hasPipelinedInput() bool {
	if _, ok := c.watch.Acquire(); !ok {
		return false
	}
	if !c.flags.has(flagInHandler) || !c.readMu.TryLock() {
		c.watch.Release()
		return false
	}
	defer c.unlockRead()
	return c.in.consumed && len(c.in.pending()) > 0
}

// A flushTimer sends a stream's deferred output while a later call of its handler blocks or computes. It is a runtime
// timer, because a queued task would be taken at once by any idle worker, which would split the write.
type flushTimer struct {
	timer    *time.Timer
	stream   Stream
	hasFired atomic.Bool // set before the send, so any reply that it misses is the last of its run
}

var flushTimerPool sync.Pool

func startFlushTimer(s Stream) *flushTimer {
	t, ok := flushTimerPool.Get().(*flushTimer)
	if !ok {
		t = &flushTimer{stream: s}
		t.timer = time.AfterFunc(maxReplyDelay, t.handleExpiry)
		return t
	}
	t.stream = s
	t.timer.Reset(maxReplyDelay)
	return t
}

func (t *flushTimer) stop() {
	if t.timer.Stop() { // otherwise handleExpiry may still read t.stream
		t.stream = Stream{}
		flushTimerPool.Put(t)
	}
}

func (t *flushTimer) handleExpiry() {
	t.hasFired.Store(true)
	if fd, ok := t.stream.acquire(); ok {
		c := t.stream.c
		// A holder that blocks has flushed the queue first.
		c.writeMu.Lock()
		c.sendDeferredNow(fd)
		c.unlockWrite()
		c.watch.Release()
	}
}

// sendDeferredNow sends the output of WriteLater without blocking. The caller must hold writeMu.
func (c *conn) sendDeferredNow(fd int) {
	if c.flags.has(flagWriteDeferred) {
		_ = c.flushLocked(fd, sendNonblocking) // the flush task takes a remainder, and outputDropped records a failure
	}
}
