package net

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	// maxDeferredBytes is the largest write that WriteLater defers. A larger one is cheaper without the copy.
	maxDeferredBytes = 8 << 10
	// maxTotalDeferredBytes limits the sum of such writes.
	maxTotalDeferredBytes = 64 << 10
)

// A sendMode selects what a send does when the socket is full.
type sendMode uint8

const (
	sendBlocking    sendMode = iota // waits, within the write deadline and the write timeout
	sendNonblocking                 // returns errWouldBlock, and ignores the deadline
)

// Write sends all of p, and blocks while the socket is full. Concurrent writes
// are never interleaved.
func (s Stream) Write(p []byte) (int, error) {
	n, err := s.write(p, nil, false)
	return int(n), err
}

// WriteBuffers is Write for several buffers, which it sends without joining them.
func (s Stream) WriteBuffers(buffers ...[]byte) (int64, error) {
	return s.write(nil, buffers, false)
}

// WriteLater is a deferred WriteBuffers, for a reply that can wait until the handler returns. Up to 8 KiB are
// copied, and then sent in a batch with other streams' replies, which is cheaper. The replies to pipelined messages
// share one write, unless a later call of the handler takes about 1 ms and a P is idle.
// Any other write, Close or Abort sends them first.
func (s Stream) WriteLater(buffers ...[]byte) error {
	_, err := s.write(nil, buffers, true)
	return err
}

// write sends first and then rest. If deferred is set, first must be nil, and rest may be queued as for WriteLater.
func (s Stream) write(first []byte, rest [][]byte, deferred bool) (n int64, err error) {
	fd, ok := s.acquire()
	if !ok {
		return 0, newClosedError("write")
	}
	c := s.c
	c.writeMu.Lock()
	if size := countBytes(rest); deferred && c.tryMarkDeferred(size) {
		err = c.wrapError("write", c.queueDeferred(rest, size))
	} else {
		err = c.flushLocked(fd, sendBlocking)
		if deferred && c.hasPipelinedInput() {
			c.requestCork()
		}
		if err == nil {
			n, err = c.send(fd, first, rest, sendBlocking)
		}
		if err != nil {
			err = c.wrapError("write", err)
			c.recordTruncation(n, err)
		}
	}
	c.unlockWrite()
	c.watch.Release()
	return n, err
}

// recordTruncation sets outputDropped if a close interrupted a write after sent bytes, so that the peer is reset.
func (c *conn) recordTruncation(sent int64, err error) {
	if sent > 0 && err != nil && (c.flags.isClosing() || errors.Is(err, ErrClosed)) {
		c.flags.setOutputState(outputDropped)
	}
}

// isWriteHealthy reports whether no write has failed and the write deadline has not passed.
func (c *conn) isWriteHealthy() bool {
	return c.flags.outputState() == outputIntact && !c.watch.DeadlineExceeded(poller.Writable)
}

// tryMarkDeferred reports whether the task will flush size more bytes when the handler returns. It may set
// flagWriteDeferred even if it reports false, and the caller must then call flushLocked, which clears that. The
// caller must hold writeMu.
func (c *conn) tryMarkDeferred(size int) bool {
	if size > maxDeferredBytes || c.countWireBytes()+size > maxTotalDeferredBytes || c.flags.has(flagWritePending) {
		return false
	}
	if c.watch.DeadlineExceeded(poller.Writable) {
		return false
	}
	if layer := c.tls.Load(); layer != nil && layer.renegotiation != nil {
		return false // the handshake records of a concurrent read would be deferred too, while this write waits for them
	}
	// Either the task sees this flag when the handler returns, or this call sees that it has returned.
	return c.flags.Or(flagWriteDeferred)&flagInHandler != 0
}

// queueDeferred appends buffers, of size bytes, to wire, after tryMarkDeferred.
func (c *conn) queueDeferred(buffers [][]byte, size int) error {
	if layer := c.tls.Load(); layer != nil {
		_, err := layer.send(nil, buffers, sendNonblocking) // with flagWriteDeferred set, this only queues records
		return err
	}
	if size > 0 {
		c.out.wire = appendBuffers(c.out.wire, buffers, size)
	}
	return nil
}

func countBytes(buffers [][]byte) (size int) {
	for _, p := range buffers {
		size += len(p)
	}
	return size
}

func appendBuffers(b *buffer.Buffer, buffers [][]byte, size int) *buffer.Buffer {
	b = b.Grow(size)
	for _, p := range buffers {
		if len(p) > 0 {
			b.B = append(b.B, p...)
		}
	}
	return b
}

// flushDeferred is the task's run in stageFlush. It aborts the stream if the flush fails.
func (c *conn) flushDeferred() {
	if !c.flags.has(flagWriteDeferred) { // a batch or another write has sent it
		return
	}
	fd, ok := c.watch.Acquire()
	if !ok {
		return
	}
	if c.tryLockPeekedInput() {
		c.in.consumePeeked(fd, 0)
		c.readMu.Unlock()
	}
	c.writeMu.Lock()
	// The first send is inlined, because each frame that a system call passes through costs a mispredicted return.
	if c.flags.outputState() == outputIntact {
		layer := c.lockWire()
		if p := c.out.getUnsentWire(); len(p) > 0 {
			c.recordSend()
			c.recordWireSend(sys.Send(fd, p, c.isLastSend()))
		}
		c.unlockWire(layer)
	}
	if err := c.flushLocked(fd, sendBlocking); err != nil {
		c.logError(err)
		// This precedes the unlock, or the flush task could send the remainder after its deadline.
		_ = c.stream().Abort() // another goroutine may have closed it
	}
	c.unlockWrite()
	c.watch.Release()
}

// tryLockPeekedInput locks readMu and reports true if peeked input is to be consumed before the deferred output is
// sent. The kernel then reuses its memory for that output.
func (c *conn) tryLockPeekedInput() bool {
	if !c.config.usesPeek || c.closeMode != closeModeImmediate || c.flags.has(flagResetOnClose) || !c.readMu.TryLock() {
		return false
	}
	if c.in.peekedBytes == 0 {
		c.readMu.Unlock()
		return false
	}
	return true
}

// isLastSend reports whether a FIN follows the deferred output, and can share its last packet.
func (c *conn) isLastSend() bool { return c.closeMode == closeModeImmediate && c.config.tcp }

// recordWireSend applies the result of one send of wire. The next send gets any error again, except ECONNRESET.
func (c *conn) recordWireSend(n int, errno syscall.Errno) {
	c.consumeWire(n)
	c.recordCork(false)
	if errno == syscall.ECONNRESET {
		c.flags.Or(flagPeerReset)
	}
}

// recordWriteResult updates the output state after a blocking send, and returns err.
func (c *conn) recordWriteResult(mode sendMode, err error) error {
	switch {
	case mode == sendNonblocking:
	case err != nil:
		c.flags.setOutputState(outputFailed)
	default:
		c.flags.setOutputState(outputIntact)
	}
	return err
}

// send sends first and then rest, through TLS if the stream uses it. The caller must hold writeMu, and have flushed
// the write queue.
func (c *conn) send(fd int, first []byte, rest [][]byte, mode sendMode) (int64, error) {
	if layer := c.tls.Load(); layer != nil {
		return layer.send(first, rest, mode)
	}
	return c.sendPlain(fd, first, rest, mode)
}

// sendPlain writes first and then rest to the socket.
func (c *conn) sendPlain(fd int, first []byte, rest [][]byte, mode sendMode) (total int64, err error) {
	// send(2) for one buffer is cheaper than sendmsg(2) for several.
	for len(rest) > 0 && len(rest[len(rest)-1]) == 0 {
		rest = rest[:len(rest)-1]
	}
	for n, timedOut := 0, false; err == nil; {
		first, rest = skipBytes(first, rest, n)
		if len(first) == 0 {
			break
		}
		if mode == sendBlocking && c.watch.DeadlineExceeded(poller.Writable) {
			return total, c.recordWriteResult(mode, os.ErrDeadlineExceeded)
		}
		c.recordSend()
		var errno syscall.Errno
		isCorked := c.flags.has(flagCorkRequested)
		if len(rest) == 0 {
			n, errno = sys.Send(fd, first, isCorked)
		} else {
			n, errno = sys.SendBuffers(fd, first, rest[:min(len(rest), sys.MaxBuffers-1)], isCorked)
		}
		c.recordCork(isCorked)
		total += int64(n)
		switch {
		case errno == 0:
			timedOut = false
		case errno == syscall.EAGAIN && mode == sendNonblocking:
			err = errWouldBlock
		default:
			timedOut, err = c.waitWritable(errno, timedOut)
		}
	}
	return total, c.recordWriteResult(mode, err)
}

// waitWritable handles the errno of a failed send. If it returns a nil error, the caller retries. The caller also
// retries once after a timeout: the kernel reports writability only when much of the buffer is free, so a slow
// reader may have made progress without an event.
func (c *conn) waitWritable(errno syscall.Errno, hadTimedOut bool) (timedOut bool, err error) {
	switch {
	case errno != syscall.EAGAIN:
		if errno == syscall.ECONNRESET {
			c.flags.Or(flagPeerReset)
		}
		return false, os.NewSyscallError("write", errno)
	case hadTimedOut && (c.writeTimeout.Load() > 0 || c.watch.DeadlineExceeded(poller.Writable)): // the timeout may have been disabled since
		return true, os.ErrDeadlineExceeded
	}
	err = c.watch.Wait(poller.Writable, time.Duration(c.writeTimeout.Load()))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return true, nil
	}
	return false, err
}

// skipBytes drops n bytes from the front of first and rest. The first result is empty only if no bytes remain.
func skipBytes(first []byte, rest [][]byte, n int) ([]byte, [][]byte) {
	for n >= len(first) {
		if len(rest) == 0 {
			return nil, nil
		}
		n -= len(first)
		first, rest = rest[0], rest[1:]
	}
	return first[n:], rest
}
