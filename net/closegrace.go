package net

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/poller"
)

// IsWriteClosed reports whether the stream is closed, or the server has shut down its write side. A handler observes
// the latter only during Server.CloseGrace.
func (s Stream) IsWriteClosed() bool {
	_, ok := s.acquire()
	if !ok {
		return true
	}
	defer s.c.watch.Release()
	return s.c.flags.closeState() >= stateShutdownPending
}

// isInCloseGrace reports whether the grace period has begun. It is valid only in stageServe, in which nothing but
// Server.CloseGrace enters these states.
func (c *conn) isInCloseGrace() bool {
	state := c.flags.closeState()
	return state == stateShutdownPending || state == stateHalfClosed
}

// beginCloseGrace shuts down the write side of an idle stream. From here on, waitDeadline is the end of the grace period.
func (c *conn) beginCloseGrace(fd int, now clock.Instant) error {
	c.waitDeadline = now.Add(c.config.closeGrace)
	if err := c.shutdownAsync(fd); err != nil {
		return err
	}
	return c.continueCloseGrace(fd, false, now)
}

// continueCloseGrace replaces the idle and message timeouts during the grace period. hasPartialMessage
// reports whether part of a message is buffered.
func (c *conn) continueCloseGrace(fd int, hasPartialMessage bool, now clock.Instant) error {
	// The timer expires a quarter of CloseGrace after waitDeadline. A peer that sends at intervals is then closed
	// just after one of its messages, when the next is least likely to be in transit.
	deadline := c.waitDeadline.Add(c.config.closeGrace / 4)
	if hasPartialMessage {
		deadline = c.waitDeadline.Add(c.config.messageTimeout)
	}
	switch {
	case !hasPartialMessage && now >= c.waitDeadline:
		c.endCloseGrace(fd)
		return nil
	case now >= deadline:
		_ = c.close(fd) // it fails if the peer has disconnected
		return nil
	}
	c.ensureTimerBy(deadline, now)
	return c.watch.Arm(poller.Readable)
}

// endCloseGrace closes the stream so that the peer's next write fails, unless input has arrived.
// After a plain close of a TCP socket, that write would succeed and be lost.
func (c *conn) endCloseGrace(fd int) {
	// A reset would discard output that the peer has not acknowledged.
	shouldReset := c.config.tcp && c.flags.closeState() == stateHalfClosed && !hasUnacknowledgedOutput(fd)
	if shouldReset {
		_ = c.enableResetOnClose(fd) // it fails if the peer has reset the stream itself
	} else if !c.config.tcp && runtime.GOOS == "linux" {
		// The peer's writes fail from now on, and earlier ones stay readable. The BSDs would discard those.
		_ = unix.Shutdown(fd, unix.SHUT_RD) // it fails if the peer has disconnected
	}
	err := c.fillBuffer(fd)
	switch {
	case err != errWouldBlock:
		c.in.hasNewInput = true
		c.watch.Requeue()
	case shouldReset:
		_ = c.watch.Close() // another goroutine may have closed it
	default:
		_ = c.close(fd) // it fails if the peer has disconnected
	}
}

// hasUnacknowledgedOutput reports true if the kernel does not support the query.
func hasUnacknowledgedOutput(fd int) bool {
	queuedBytes, err := unix.IoctlGetInt(fd, unix.TIOCOUTQ)
	return err != nil || queuedBytes != 0
}
