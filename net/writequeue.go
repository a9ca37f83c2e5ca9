package net

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/poller"
)

// A writeQueue is all of a connection's output that has been accepted and not yet written to the socket. It has two
// segments, which are sent in this order:
//
//   - wire is bytes exactly as the socket will receive them, so with TLS it is records. It holds the output of
//     WriteLater, and whatever the socket did not accept of a non-blocking send.
//   - flusher.waiting is whole messages in plaintext, from TryWrite and WriteSoon. They cannot be appended to wire,
//     or encrypted, by a caller that does not hold writeMu: a blocked Write may be in the middle of its message.
//
// The holder of conn.writeMu flushes the queue before it sends anything else. If no writer does, the task flushes it
// when the handler returns (flagWriteDeferred), or the flush task when the socket is writable (flagWritePending).
type writeQueue struct {
	wire    *buffer.Buffer          // nil when empty; see lockWire
	flusher atomic.Pointer[flusher] // nil until first needed, which keeps an idle connection small
}

// lockWire grants access to wire, and returns the argument for unlockWire. Without TLS, the caller's writeMu is
// sufficient. crypto/tls also writes records during a read, so with TLS the lowest layer has a mutex for wire. That
// is never held while waiting.
func (c *conn) lockWire() *tlsLayer {
	layer := c.tls.Load().getLowest()
	if layer != nil {
		layer.wireMu.Lock()
	}
	return layer
}

func (c *conn) unlockWire(layer *tlsLayer) {
	if layer != nil {
		layer.wireBytes.Store(int64(len(c.out.wire.Bytes())))
		layer.wireMu.Unlock()
	}
}

// countWireBytes returns the number of unsent bytes in wire. The caller must hold writeMu, and need not call lockWire.
func (c *conn) countWireBytes() int {
	if layer := c.tls.Load().getLowest(); layer != nil {
		return int(layer.wireBytes.Load()) - c.out.getSentBytes()
	}
	return len(c.out.getUnsentWire())
}

// getSentBytes returns the length of the prefix of wire that has been sent. Only a partial send needs a flusher.
func (q *writeQueue) getSentBytes() int {
	if f := q.flusher.Load(); f != nil {
		return f.sentBytes
	}
	return 0
}

func (q *writeQueue) getUnsentWire() []byte { return q.wire.Bytes()[q.getSentBytes():] }

// appendWire copies first and rest to wire. The caller must have called lockWire, or hold writeMu without TLS.
func (q *writeQueue) appendWire(first []byte, rest [][]byte) {
	if size := len(first) + countBytes(rest); size > 0 {
		q.wire = q.wire.Grow(size)
		q.wire.B = append(q.wire.B, first...)
		q.wire = appendBuffers(q.wire, rest, 0)
	}
}

// consumeWire removes n bytes from the front of wire. The caller must hold writeMu, and have called lockWire.
func (c *conn) consumeWire(n int) {
	q := &c.out
	switch {
	case n == 0:
	case n < len(q.getUnsentWire()):
		f := c.getFlusher()
		f.sentBytes, f.stallDeadline = f.sentBytes+n, 0
	default:
		q.wire.Release()
		q.wire = nil
		if f := q.flusher.Load(); f != nil {
			f.sentBytes, f.stallDeadline = 0, 0
		}
	}
}

// flushQueue blocks until the output that is queued now has been sent.
func (c *conn) flushQueue(fd int) error {
	if !c.flags.has(flagsOutputQueued) {
		return nil
	}
	c.writeMu.Lock()
	defer c.unlockWrite()
	return c.flushLocked(fd, sendBlocking)
}

// flushLocked sends the output that is queued now. Messages that are queued meanwhile remain, so that other writers
// cannot delay the caller indefinitely. The caller must hold writeMu.
func (c *conn) flushLocked(fd int, mode sendMode) error {
	flags := c.flags.Load()
	if flags&flagsOutputQueued == 0 {
		return nil
	}
	err := c.sendWire(fd, mode)
	if flags&flagWriteDeferred != 0 {
		c.flags.And(^flagWriteDeferred) // after sendWire, so that a concurrent close sees one of flagsOutputQueued
	}
	if err == nil && flags&flagWritePending != 0 {
		err = c.out.flusher.Load().sendWaiting(fd, mode)
	}
	return err
}

// sendWire sends wire. After an error, the remainder is left to the flush task or discarded. The caller must hold
// writeMu.
func (c *conn) sendWire(fd int, mode sendMode) (err error) {
	if c.countWireBytes() == 0 {
		return nil
	}
	// Deferred output was accepted before the deadline, which a later message's handler may have set.
	ignoresDeadline := c.flags.has(flagWriteDeferred)
	for timedOut := false; err == nil; ignoresDeadline = false {
		if mode == sendBlocking && !ignoresDeadline && c.watch.DeadlineExceeded(poller.Writable) {
			err = os.ErrDeadlineExceeded
			break
		}
		var n int64
		layer := c.lockWire()
		n, err = c.sendPlain(fd, c.out.getUnsentWire(), nil, sendNonblocking)
		c.consumeWire(int(n))
		c.unlockWire(layer)
		if err != errWouldBlock || mode == sendNonblocking {
			break
		}
		timedOut, err = c.waitWritable(syscall.EAGAIN, timedOut && n == 0)
	}
	if err != nil {
		c.handleUnsentWire(err)
	}
	return c.recordWriteResult(mode, err)
}

// handleUnsentWire is called when sending wire has stopped with cause. A full socket or a timeout never discards
// output, which also keeps a TLS stream writable. Any other error does, unless flagWritePending is set: the flush
// task must then get the same error from its own send, so that it closes the stream.
func (c *conn) handleUnsentWire(cause error) {
	switch {
	case c.flags.has(flagWritePending), cause == errWouldBlock, errors.Is(cause, os.ErrDeadlineExceeded):
		acceptedBytes := 0 // the remainder of a blocking write's TLS record does not count against MaxOutput
		if c.flags.has(flagWriteDeferred) {
			acceptedBytes = c.countWireBytes()
		}
		c.getFlusher().adoptWire(acceptedBytes)
	default:
		layer := c.lockWire()
		c.consumeWire(len(c.out.getUnsentWire()))
		c.unlockWire(layer)
		c.flags.setOutputState(outputDropped)
	}
}

// sendOrQueue sends as much of buffers as the socket accepts. It puts any remainder in wire, for the flush task, and
// then returns errWouldBlock. The caller must hold writeMu, and have flushed wire.
func (c *conn) sendOrQueue(fd int, buffers ...[]byte) error {
	n, err := c.send(fd, nil, buffers, sendNonblocking)
	if err == errWouldBlock { // never with TLS, whose lowest layer appends to wire itself
		c.out.appendWire(skipBytes(nil, buffers, int(n)))
	}
	if c.countWireBytes() == 0 {
		return err
	}
	c.getFlusher().adoptWire(countBytes(buffers))
	if err == nil {
		return errWouldBlock
	}
	return err
}

// unlockWrite unlocks writeMu, and schedules the flush task if output is queued for it or a close waits for it. So
// TryWrite, a close and the flush task never need to wait for writeMu.
func (c *conn) unlockWrite() {
	c.writeMu.Unlock()
	if flags := c.flags.Load(); flags&flagWritePending != 0 || getCloseState(flags).isPending() {
		c.getFlusher().scheduleFlush()
	}
}

// releaseResources empties the queue of a closed connection that no goroutine uses.
func (q *writeQueue) releaseResources() {
	q.wire.Release()
	q.wire = nil
	if q.flusher.Load() != nil {
		q.flusher.Swap(nil).releaseResources()
	}
}
