package net

import (
	"syscall"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
)

const (
	// resetDelay separates the peer's last read from the reset. Apache reads again at once after
	// each read that returned data, and ignores an error there. The kernel reports a reset only once.
	resetDelay = 100 * time.Millisecond
	// resetPollInterval is the period of the check for unread output, for which the kernel has no event.
	resetPollInterval = 25 * time.Millisecond
)

// A delayedReset keeps the descriptor of an aborted stream open until the peer has read the
// output. It holds a reference to the watch, and its release sends the reset.
type delayedReset struct {
	conn          *conn
	fd            int
	unreadBytes   int           // the result of the previous check
	stallDeadline clock.Instant // moves whenever unreadBytes changes
	// needsInvalidRecord is cleared when that is sent. BeforeClose would send it too, but a reset discards what is in transit.
	needsInvalidRecord bool
}

// abortAfterDelivery is abort for a guarded stream.
func (c *conn) abortAfterDelivery(fd int) error {
	if _, ok := c.watch.Acquire(); !ok {
		return ErrClosed
	}
	err := c.abort(fd)
	if err != nil {
		c.watch.Release()
		return err
	}
	reset := &delayedReset{conn: c, fd: fd, unreadBytes: -1, needsInvalidRecord: c.needsInvalidRecord()}
	time.AfterFunc(0, reset.checkDelivery)
	return nil
}

func (r *delayedReset) checkDelivery() {
	c, now := r.conn, clock.Now()
	unreadBytes := c.countUnreadOutput(r.fd)
	switch {
	case c.config.owner.isStopping() && r.stallDeadline != 0:
		r.stallDeadline = min(r.stallDeadline, now.Add(shutdownGrace))
	case unreadBytes != r.unreadBytes:
		r.stallDeadline = now.Add(c.config.lingerTimeout)
	}
	r.unreadBytes = unreadBytes
	switch {
	case now >= r.stallDeadline || sys.HungUp(r.fd):
		c.watch.Release()
	case unreadBytes > 0 || r.needsInputToReset():
		time.AfterFunc(resetPollInterval, r.checkDelivery)
	case r.needsInvalidRecord:
		r.needsInvalidRecord = false
		sendInvalidRecord(r.fd)
		time.AfterFunc(resetPollInterval, r.checkDelivery)
	default:
		time.AfterFunc(resetDelay, c.watch.Release)
	}
}

// needsInputToReset reports whether closing now would be a clean end, because a guarded unix
// socket has no unread input. That is so while a large upload is stalled.
func (r *delayedReset) needsInputToReset() bool {
	c := r.conn
	c.readMu.Lock() // the abort has woken any reader
	defer c.readMu.Unlock()
	if !c.usesPeek() || c.in.peekedBytes > 0 {
		return false
	}
	_, errno := sys.Peek(r.fd, make([]byte, 1))
	return errno == syscall.EAGAIN
}
