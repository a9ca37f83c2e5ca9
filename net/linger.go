package net

import (
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	// lingerIdleTimeout ends lingering when the peer sends nothing for this long.
	lingerIdleTimeout = 5 * time.Second
	// shortLingerIdleTimeout replaces it where only the close can tell the peer that the output has ended.
	shortLingerIdleTimeout = 500 * time.Millisecond
	// maxClosingMessageBytes is the undelivered output that does not prolong lingering. An idle peer
	// that has become unreachable never acknowledges the messages that announce the close.
	maxClosingMessageBytes = 256
)

// closeAfterOutput closes the stream after a handler's error. Closing with unread input sends a reset, which can
// discard the output. So it shuts down the write side, and discards input until the peer closes.
func (c *conn) closeAfterOutput() {
	if c.flags.outputState() != outputIntact {
		_ = c.stream().Abort() // the handler may have closed it
	} else if !c.beginLinger() {
		c.stream().closeAsync()
	}
}

// beginLinger enters stageLinger and reports true, unless input has ended or the stream has failed.
func (c *conn) beginLinger() bool {
	fd, ok := c.tryLockRead()
	if !ok {
		return false
	}
	defer c.unlockRead()
	if c.in.ended || c.shutdownAsync(fd) != nil {
		return false
	}
	c.in.replaceBuffer(nil)
	c.stage = stageLinger
	c.watch.Requeue()
	return true
}

// shutdownAsync shuts down the write side once the queued output has been sent. It never blocks. After an error
// the stream is aborted. Only the task calls it.
func (c *conn) shutdownAsync(fd int) error {
	c.flags.advanceCloseState(stateShutdownPending)
	_, err := c.finishOutputAsync(fd)
	return err
}

// discardInput is the task's run in stageLinger. It discards one read, and reports whether lingering continues.
func (c *conn) discardInput() bool {
	fd, ok := c.tryLockRead()
	if !ok {
		return false
	}
	defer c.unlockRead()
	sink := buffer.Get(readSize)
	n, err := c.receive(fd, sink.Available(), false)
	sink.Release()
	if c.in.ended {
		return false
	}
	now := clock.Now()
	deadline := c.updateLingerDeadline(now, n > 0 || c.flags.has(flagMultiplexed) && c.awaitsDelivery(fd))
	switch {
	case now >= deadline:
		return false
	case err == nil:
		c.watch.Requeue()
		return true
	default:
		c.ensureTimerBy(deadline, now)
		return c.watch.Arm(poller.Readable) == nil
	}
}

// awaitsDelivery reports whether the peer is still receiving the output, and restarts the linger timer when it has made
// progress. A multiplexing peer is silent between its flow-control messages, and the next one would reset a closed socket.
func (c *conn) awaitsDelivery(fd int) bool {
	f, unreadBytes := c.getFlusher(), c.countUnreadOutput(fd)
	hasProgressed := unreadBytes < f.undeliveredBytes
	f.undeliveredBytes = unreadBytes
	if hasProgressed {
		f.restartLingerTimer()
	}
	return hasProgressed || unreadBytes > maxClosingMessageBytes
}

// countUnreadOutput returns the output that the kernel and any bridge still hold.
func (c *conn) countUnreadOutput(fd int) int {
	if b := c.config.bridge; b != nil {
		return sys.CountUnreadOutput(fd) + b.countUnreadOutput()
	}
	return sys.CountUnreadOutput(fd)
}

// updateLingerDeadline returns when lingering ends unless more input arrives. The linger timer limits the total
// time. Both start when the write side has been shut down.
func (c *conn) updateLingerDeadline(now clock.Instant, isPeerActive bool) clock.Instant {
	if c.flags.closeState() == stateShutdownPending {
		return clock.Never
	}
	if c.waitReason != waitLinger {
		c.getFlusher().startLingerTimer()
	}
	if isPeerActive || c.waitReason != waitLinger {
		timeout := lingerIdleTimeout
		if !c.config.canHalfClose() {
			timeout = shortLingerIdleTimeout
		}
		c.waitReason, c.waitDeadline = waitLinger, now.Add(timeout)
	}
	if c.config.owner.isStopping() {
		c.waitDeadline = min(c.waitDeadline, now.Add(shutdownGrace))
	}
	return c.waitDeadline
}
