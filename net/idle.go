package net

import (
	"errors"
	"io"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/poller"
)

// shutdownGrace is how long Shutdown waits for a client that is expected to send its first bytes, or to close.
const shutdownGrace = time.Second

// A waitReason selects the timeout that applies between runs. A change of reason restarts the timeout. Only the
// task changes it: to waitBusy when input is consumed or reads resume, to waitIdle, waitMessage or waitFirst
// in enterIdle, and finally to waitLinger in stageLinger.
type waitReason uint8

const (
	waitNew     waitReason = iota // it has not waited, and nothing was consumed
	waitBusy                      // input was consumed since it last waited
	waitIdle                      // for a new message
	waitMessage                   // for the rest of a message
	waitFirst                     // for the preamble, the TLS handshake, or the first message under Server.ClientFirst
	waitLinger                    // for more input to discard
)

// scheduleNextRun requeues the task or leaves it idle. An error closes the stream.
func (c *conn) scheduleNextRun() error {
	fd, ok := c.tryLockRead()
	if !ok {
		c.releaseDetachedBuffer()
		return nil
	}
	defer c.unlockRead()
	in := &c.in
	pending := len(in.pending())
	if in.consumed {
		c.recordConsumedInput()
	}
	if c.flags.has(flagMultiplexed) {
		c.notifyMultiplexer()
	}
	switch flags := c.flags.Load(); {
	case flags&flagLingerRequested != 0:
		return io.EOF
	case flags&flagPaused != 0:
		in.shrinkBuffer()
		return nil
	case in.hasNewInput, in.consumed && pending > 0, flags&flagResumed != 0:
	case in.ended:
		return io.EOF
	case flags&flagNoMemory != 0:
		return c.getMemoryError()
	case pending >= c.config.maxInput:
		return ErrInputLimit
	case in.drained:
		return c.enterIdle(fd, pending > 0)
	}
	// The next read goes through the run queue, so that a flooding client starves no other.
	c.watch.Requeue()
	return nil
}

// recordConsumedInput follows a call of the handler that consumed input, and left the stream open. The caller must hold readMu.
func (c *conn) recordConsumedInput() {
	c.waitReason, c.in.firstMessageDone = waitBusy, true
	c.clearMemoryError()
	// A busy client may never let a read fail, and until this each HungUp is a system call. enterIdle reports an error.
	_ = c.watch.Arm(poller.Readable)
}

var errNoHandshake = wrapHandshakeError(errors.New("no TLS handshake began within HandshakeTimeout"))

// enterIdle arms the poller and the timeout, or closes the stream if the timeout has expired. pending reports
// whether part of a message is buffered.
func (c *conn) enterIdle(fd int, pending bool) error {
	if c.flags.has(flagCorked) { // the input that followed the last reply was an incomplete message
		c.uncork(fd)
	}
	c.in.consumePeeked(fd, 0)
	c.in.shrinkBuffer()
	if !pending && c.flags.has(flagMultiplexed) {
		return c.watch.Arm(poller.Readable)
	}
	config, now := c.config, clock.Now()
	if c.isInCloseGrace() {
		return c.continueCloseGrace(fd, pending, now)
	}
	reason, timeout := waitIdle, config.idleTimeout
	openingErr := c.getOpeningTimeoutError()
	switch {
	case openingErr != nil:
		reason, timeout = waitFirst, config.handshakeTimeout
	case config.clientFirst && (c.waitReason == waitNew || c.waitReason == waitFirst):
		reason, timeout = waitFirst, config.messageTimeout
	case pending:
		reason, timeout = waitMessage, config.messageTimeout
	}
	// Only consuming input restarts the timeout, so a slow client cannot extend it.
	if reason != c.waitReason {
		c.waitReason, c.waitDeadline = reason, now.Add(timeout)
	}
	if config.owner.isStopping() && !pending {
		grace := config.idleGrace
		if reason == waitFirst {
			grace = max(grace, shutdownGrace)
		}
		c.waitDeadline = min(c.waitDeadline, now.Add(grace))
	}
	isCloseRequested := c.takeIdleCloseRequest() && reason == waitIdle
	if isCloseRequested && c.fillBuffer(fd) != errWouldBlock { // input arrived while the handler ran
		c.in.hasNewInput = true
		c.watch.Requeue()
		return nil
	}
	if now >= c.waitDeadline || isCloseRequested {
		if config.closeGrace > 0 && !pending && openingErr == nil {
			return c.beginCloseGrace(fd, now)
		}
		if openingErr != nil && !config.owner.isStopping() {
			c.logError(openingErr)
		}
		if config.owner.isStopping() && openingErr == nil {
			// If input arrived while the handler ran, a plain close is a reset, which discards unsent output.
			err := c.fillBuffer(fd)
			if err == nil {
				return io.EOF
			}
		}
		_ = c.close(fd) // it fails if the peer has disconnected
		return nil
	}
	c.ensureTimerBy(c.waitDeadline, now)
	return c.watch.Arm(poller.Readable)
}

// CloseIdleStreams closes the streams that are waiting for a new message with no input pending, as if IdleTimeout
// had expired. Their queued output is still sent. It does not wait. A stream whose handler is running is closed if
// it is idle when that returns. It skips a stream that is or has been detached, as after a protocol upgrade, and one
// that awaits its handshake or, under ClientFirst, its first message.
func (s *Server) CloseIdleStreams() {
	_, streams, _ := s.advancePhase(phaseServing)
	for _, stream := range streams {
		if _, ok := stream.acquire(); ok {
			stream.c.flags.Or(flagCloseIfIdle)
			stream.c.watch.Requeue()
			stream.c.watch.Release()
		}
	}
}

// takeIdleCloseRequest clears flagCloseIfIdle, and reports whether it was set and applies to the stream.
func (c *conn) takeIdleCloseRequest() bool {
	return c.flags.has(flagCloseIfIdle) && c.flags.And(^flagCloseIfIdle)&flagReattached == 0
}

// ensureTimerBy schedules a run no later than deadline. It keeps an earlier timer: one spurious run is cheaper than
// a reset for each message.
func (c *conn) ensureTimerBy(deadline, now clock.Instant) {
	c.timer.DisarmIfExpired(now)
	if c.timer.ArmBy(deadline) {
		c.watch.SetAlarm(deadline.Sub(now))
	}
}
