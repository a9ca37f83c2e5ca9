package net

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// Close ends the stream cleanly, and wakes its blocked reads and writes. Output
// that was written is still delivered, unless the peer has sent bytes that were
// not read: the kernel then resets it. A handler avoids that by returning io.EOF.
// A close in the middle of a write is a reset too.
//
// Output that TryWrite queued is sent in the background, within LingerTimeout, and Server.Shutdown waits for it. On
// a stream that was dialled or is detached, Close itself waits, so that the program may exit next.
func (s Stream) Close() error {
	fd, ok := s.acquire()
	if !ok {
		return newClosedError("close")
	}
	c := s.c
	blocks := c.config.dialed || c.flags.has(flagDetached)
	if b := c.config.bridge; b != nil && blocks {
		defer b.waitForClose() // after the release, which begins the bridge's close
	}
	defer c.watch.Release()
	if blocks {
		if err := c.flushOrAbort(fd); err != nil {
			return c.wrapError("close", err)
		}
	}
	return c.wrapError("close", c.close(fd))
}

// flushOrAbort blocks until the queued output has been sent, and aborts the stream if that fails.
func (c *conn) flushOrAbort(fd int) error {
	if !c.flags.has(flagsOutputQueued) {
		return nil
	}
	if c.flags.advanceCloseState(stateWriteClosed)&flagWritePending != 0 {
		if c.flags.outputState() != outputIntact {
			return nil // close aborts the stream
		}
		// This also interrupts a blocked write that holds writeMu.
		c.watch.SetDeadline(poller.Writable, clock.Now().Add(c.config.lingerTimeout).Time())
	}
	err := c.flushQueue(fd)
	if err != nil {
		_ = c.abort(fd) // the error of the flush is more specific
	}
	return err
}

// closeAsync is Close that never blocks.
func (s Stream) closeAsync() {
	if fd, ok := s.acquire(); ok {
		_ = s.c.close(fd) // it fails if the peer has disconnected
		s.c.watch.Release()
	}
}

var errOutputTruncated = errors.New("the output is truncated, because an earlier write failed")

// expiredDeadline is a deadline in the past.
var expiredDeadline = time.Unix(1, 0)

// close never blocks. If the socket does not accept the queued output, the flush task completes the close.
func (c *conn) close(fd int) error {
	if c.flags.advanceCloseState(stateWriteClosed)&flagsOutputQueued == 0 && c.tls.Load() == nil {
		return c.closeGracefully(fd)
	}
	previous := c.flags.advanceCloseState(stateClosePending)
	switch {
	case getCloseState(previous) >= stateClosePending:
		return ErrClosed
	case previous&flagWritePending != 0 && c.flags.outputState() != outputIntact:
		return errors.Join(errOutputTruncated, c.abort(fd))
	}
	switch done, err := c.finishOutputAsync(fd); {
	case done, err != nil:
		return err
	case previous&flagsOutputQueued == 0:
		c.watch.SetDeadline(poller.Readable|poller.Writable, expiredDeadline)
	default: // a blocked write may be flushing the queue, or precede it, so it must continue
		c.watch.SetDeadline(poller.Readable, expiredDeadline)
	}
	return nil
}

// finishOutputAsync completes a pending shutdown or close at once if it can, and reports whether it did. Otherwise
// the flush task completes it. After an error the stream is aborted.
func (c *conn) finishOutputAsync(fd int) (done bool, err error) {
	if c.writeMu.TryLock() {
		defer c.unlockWrite()
		done, err = c.finishOutput(fd)
	}
	if err != nil && err != errWouldBlock {
		_ = c.abort(fd) // the error of the flush is more specific
		return false, err
	}
	if !done {
		c.getFlusher().adoptPendingClose()
	}
	return done, nil
}

// finishOutput sends the queued output and then TLS's close_notify, without blocking. If the socket accepts all of
// it, finishOutput makes the pending shutdown or close, and reports true. The caller must hold writeMu.
func (c *conn) finishOutput(fd int) (done bool, err error) {
	if c.flags.outputState() == outputDropped {
		return false, errOutputTruncated
	}
	err = c.flushLocked(fd, sendNonblocking)
	if err == nil && !c.flags.has(flagWritePending) {
		c.sendCloseNotify()
	} else if err == errWouldBlock && c.getFlusher().hasAcceptedBytes() {
		_ = c.enableResetOnClose(fd) // in case the process exits first; it fails if the peer has disconnected
	}
	if err != nil || c.flags.has(flagWritePending) {
		return false, err
	}
	if c.flags.closeState() == stateShutdownPending {
		_ = c.shutdownWrite(fd) // it fails if the peer has disconnected, which the next read reports
		c.markHalfClosed()
	}
	if c.flags.closeState() == stateClosePending {
		// ErrClosed means that another goroutine closed the watch first. An abort would turn that into a reset.
		if err := c.closeGracefully(fd); err != nil && !errors.Is(err, ErrClosed) {
			return false, err
		}
	}
	return true, nil
}

// markHalfClosed leaves stateShutdownPending and stops its linger timer, atomically with respect to
// adoptPendingClose. The timer continues if a close has become pending meanwhile.
func (c *conn) markHalfClosed() {
	f := c.out.flusher.Load()
	if f == nil {
		c.flags.advanceCloseState(stateHalfClosed)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if getCloseState(c.flags.advanceCloseState(stateHalfClosed)) == stateShutdownPending {
		f.stopLingerTimerLocked()
	}
}

// closeGracefully closes the watch after all output has been sent.
func (c *conn) closeGracefully(fd int) error {
	if err := c.watch.Close(); err != nil {
		return err
	}
	c.flags.advanceCloseState(stateClosed)
	return c.disableResetOnClose(fd)
}

// BeforeClose determines what the peer observes, whichever goroutine closed the watch: a reset if output was
// dropped or is still queued.
func (c *conn) BeforeClose(fd int) {
	if c.flags.has(flagCorked) { // with unread input the close is a reset, which would discard that output
		c.uncork(fd)
	}
	isTruncated := c.flags.outputState() == outputDropped || c.flags.has(flagWritePending) || c.out.wire != nil
	if c.flags.has(flagResetOnClose) && c.flags.closeState() != stateClosed && c.needsInvalidRecord() {
		sendInvalidRecord(fd)
	}
	switch {
	case c.config.bridge != nil:
		c.closeBridge(isTruncated)
	case isTruncated:
		if c.config.tcp {
			_ = sys.SetResetOnClose(fd, true) // it fails if the peer has reset the stream itself
		}
	case c.flags.closeState() == stateClosed:
		c.in.consumePeeked(fd, 0) // a unix socket with unread input would reset its peer
	}
}

// closeNow closes the stream at once, without sending queued output.
func (s Stream) closeNow() {
	if _, ok := s.acquireEvenIfClosing(); ok {
		_ = s.c.watch.Close() // it may be closed already
		s.c.watch.Release()
	}
}

// CloseWrite shuts down the write side. Reads continue to work. Like a write, it first sends the queued output, and
// blocks while the socket is full. It fails with errors.ErrUnsupported if NetConn has no CloseWrite method.
func (s Stream) CloseWrite() error { return s.withDescriptor("close", (*conn).closeWrite) }

func (c *conn) closeWrite(fd int) error {
	if err := c.flushQueue(fd); err != nil {
		return err
	}
	c.sendCloseNotify()
	if err := c.flushQueue(fd); err != nil {
		return err
	}
	if !c.config.canHalfClose() && c.tls.Load() == nil {
		return fmt.Errorf("%T has no CloseWrite method: %w", c.config.bridge.conn, errors.ErrUnsupported)
	}
	return c.shutdownWrite(fd)
}

func (c *conn) shutdownWrite(fd int) error {
	return errors.Join(c.disableResetOnClose(fd), os.NewSyscallError("shutdown", sys.Shutdown(fd, unix.SHUT_WR)))
}

// Abort closes the stream with a reset, so that the peer cannot mistake truncated output for complete output. On a
// unix socket it has the same requirements as Guard.
//
// After Guard, the reset follows in the background once the peer has read the output, or
// has read none for LingerTimeout. Some peers miss a reset that comes with the last bytes.
func (s Stream) Abort() error {
	return s.withDescriptor("close", func(c *conn, fd int) error {
		if c.writeMu.TryLock() { // the replies to earlier pipelined messages are complete
			c.sendDeferredNow(fd)
			c.unlockWrite()
		}
		if c.flags.has(flagResetOnClose) {
			return c.abortAfterDelivery(fd)
		}
		return c.abort(fd)
	})
}

func (c *conn) abort(fd int) error {
	_ = c.enableResetOnClose(fd) // it fails if the peer has reset the stream itself
	return c.watch.Close()
}

// Guard enables reset-on-close: every close of the stream is a reset, except by Close, CloseWrite or a handler's
// return. That covers Server.Close and the termination of the process. Call it before output that is delimited only
// by the close.
//
// A unix socket is reset only on Linux, only with Server.Guarded, and only if
// the last input before Guard came through Pending or Peek, not past them through Read.
func (s Stream) Guard() error { return s.withDescriptor("set", (*conn).enableGuard) }

func (c *conn) enableGuard(fd int) error {
	if b := c.config.bridge; b != nil {
		b.closer.isGuarded.Store(c.config.isOwnerGuarded())
	}
	return c.enableResetOnClose(fd)
}

func (c *conn) enableResetOnClose(fd int) error {
	c.uncork(fd) // a reset would discard that output
	switch {
	case c.flags.Or(flagResetOnClose)&flagResetOnClose != 0:
	case c.config.tcp:
		return sys.SetResetOnClose(fd, true)
	case c.config.bridge != nil:
		c.config.bridge.setResetOnClose(true)
	}
	return nil
}

func (c *conn) disableResetOnClose(fd int) error {
	switch {
	case !c.flags.has(flagResetOnClose):
	case c.config.tcp:
		c.flags.And(^flagResetOnClose)
		return sys.SetResetOnClose(fd, false)
	case c.config.bridge != nil:
		c.flags.And(^flagResetOnClose) // the bridge disables it after it has delivered the output
	}
	return nil
}
