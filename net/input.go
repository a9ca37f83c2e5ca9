package net

import (
	"cmp"
	"io"
	"os"
	"syscall"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/sys"
)

const (
	// readSize is the maximum size of one read into the stream's buffer, until that many bytes are pending.
	readSize = 64 << 10
	// multiplexedReadSize replaces it for a Multiplexer with nothing pending. The requests of one read share one write.
	multiplexedReadSize = 256 << 10
	// headerReadSize is smaller, because a caller that peeks at a header then reads a large body directly into its
	// own memory. Bytes read with MSG_PEEK are also copied twice.
	headerReadSize = 20 << 10
	// smallReadSize is the size of a batched read that follows a smaller message. That buffer is kept, which saves a copy.
	smallReadSize = 2 << 10
	// maxCopiedReadBytes is the largest read that is copied to a buffer of its own size, so that a handler which
	// then blocks does not pin readSize bytes.
	maxCopiedReadBytes = 8 << 10
	// maxPeekedBytes is the amount of input from which a peeked byte may pin so much of the sender's buffer that
	// its socket never becomes writable again.
	maxPeekedBytes = 32 << 10
)

var errWouldBlock error = wouldBlockError{}

// input is what has been read from a socket and not yet consumed. conn.readMu guards it.
type input struct {
	buf   *buffer.Buffer // nil when nothing is pending
	start int            // where the pending bytes begin in buf

	// peekedBytes counts the bytes that were read with MSG_PEEK, and are still in the socket. The only way for a
	// unix socket to reset its peer is to be closed with input unread. That includes the close when the process is
	// killed.
	peekedBytes      int32
	receivedBytes    uint16 // total bytes received, saturating at maxPeekedBytes
	errno            uint16 // why input ended, or zero for a clean end
	ended            bool
	hasPeekOffset    bool // SO_PEEK_OFF is set, so MSG_PEEK skips peekedBytes
	firstMessageDone bool // a message has been consumed, so reads no longer use MSG_PEEK
	drained          bool // more input will raise an event
	hasNewInput      bool // the handler has not been called since input or its end arrived
	consumed         bool // the handler's latest call consumed input
	bulkTransfer     bool // the latest Read filled its buffer, or returned at least minBulkReadBytes

	// reservedShift says that 1<<reservedShift bytes are reserved for buf against MaxMemory. It is one
	// byte, which keeps conn in its allocator size class.
	reservedShift uint8
}

func (in *input) pending() []byte { return in.buf.Bytes()[in.start:] }

func (in *input) consume(n int) {
	in.start += n
	in.consumed = in.consumed || n > 0
}

func (c *conn) getEndError() error {
	if layer := c.tls.Load(); layer != nil {
		return layer.err
	}
	if c.in.errno != 0 {
		return os.NewSyscallError("read", syscall.Errno(c.in.errno))
	}
	return c.getEOFError()
}

// getEOFError returns the meaning of the end of the socket's input.
func (c *conn) getEOFError() error {
	if b := c.config.bridge; b != nil {
		return cmp.Or(b.input.getError(), io.EOF)
	}
	return io.EOF
}

// reallocateBuffer puts the pending bytes in a new buffer of at least size bytes.
func (in *input) reallocateBuffer(size int) {
	moved := buffer.Get(size)
	moved.B = append(moved.B, in.pending()...)
	in.replaceBuffer(moved)
}

func (in *input) replaceBuffer(buf *buffer.Buffer) {
	in.buf.Release()
	in.buf, in.start = buf, 0
}

// detachBuffer leaves the buffer to the garbage collector, so that slices that the handler has peeked at stay valid
// while another goroutine reads.
func (in *input) detachBuffer() {
	pending := in.pending()
	in.buf, in.start = nil, 0
	if len(pending) > 0 {
		in.buf = buffer.Get(len(pending))
		in.buf.B = append(in.buf.B, pending...)
	}
}

// shrinkBuffer releases capacity that the pending bytes do not need.
func (in *input) shrinkBuffer() {
	switch n := len(in.pending()); {
	case n == 0:
		in.replaceBuffer(nil)
	case cap(in.buf.B) > max(8*n, maxCopiedReadBytes):
		in.reallocateBuffer(2 * n)
	}
}

// consumePeeked removes the peeked bytes from the socket, except the last keep.
func (in *input) consumePeeked(fd int, keep int32) {
	if in.peekedBytes <= keep {
		return
	}
	sink := buffer.Get(int(in.peekedBytes))
	for in.peekedBytes > keep {
		n, _ := sys.Recv(fd, sink.Available()[:in.peekedBytes-keep])
		if n == 0 {
			n = int(in.peekedBytes) // the socket has failed, which the next read reports
		}
		in.peekedBytes -= int32(n)
	}
	sink.Release()
}

func (c *conn) usesPeek() bool {
	return c.config.usesPeek && !c.in.firstMessageDone && !c.flags.has(flagDetached)
}

// fillBuffer appends one non-blocking read to the pending bytes. The caller must hold readMu.
func (c *conn) fillBuffer(fd int) error {
	if c.needsHandshake() {
		// The handshake blocks, so an empty read runs it before a buffer is taken.
		_, err := c.receive(fd, nil, false)
		if err != nil {
			return err
		}
	}
	in := &c.in
	pending, size := len(in.pending()), c.getReadSize()
	allowed := c.config.maxInput - pending
	if allowed <= 0 {
		return ErrInputLimit
	}
	if pending >= size { // a large message is read in place
		if len(in.buf.Available()) == 0 {
			err := c.growInput(pending + min(3*pending, allowed))
			if err != nil {
				return err
			}
		}
		capacity := in.buf.Available()
		n, err := c.receive(fd, capacity[:min(len(capacity), allowed)], c.usesPeek())
		in.buf.Extend(n)
		return err
	}
	scratch := buffer.Get(size)
	n, err := c.receive(fd, scratch.Available()[:min(size, allowed)], c.usesPeek())
	scratch.Extend(n)
	c.appendInput(scratch)
	return err
}

// getReadSize returns the size of the next read into the stream's buffer. The caller must hold readMu.
func (c *conn) getReadSize() int {
	switch isEmpty := len(c.in.pending()) == 0; {
	case c.flags.has(flagDetached), isEmpty && c.usesPeek():
		return headerReadSize
	case isEmpty && c.flags.has(flagMultiplexed):
		return multiplexedReadSize
	default:
		return readSize
	}
}

// appendInput adds the result of a read to the pending bytes, and takes ownership of scratch.
func (c *conn) appendInput(scratch *buffer.Buffer) {
	in := &c.in
	pending, n := len(in.pending()), len(scratch.B)
	if pending == 0 && n > 0 {
		c.flags.assign(flagLargeInput, n >= smallReadSize)
		if n > maxCopiedReadBytes || cap(scratch.B) <= smallReadSize {
			in.replaceBuffer(scratch)
			return
		}
	}
	if n > 0 {
		if in.buf == nil || len(in.buf.Available()) < n {
			in.reallocateBuffer(min(2*pending+n, membudget.ExemptBytes)) // pending and n are at most readSize each
		}
		in.buf.B = append(in.buf.B, scratch.B...)
	}
	scratch.Release()
}

// receive makes one non-blocking read into p. With peek set, at least the last byte received stays in the socket.
// The caller must hold readMu.
func (c *conn) receive(fd int, p []byte, peek bool) (n int, err error) {
	in := &c.in
	if in.ended {
		return 0, c.getEndError()
	}
	if layer := c.tls.Load(); layer != nil {
		n, in.drained, err = layer.receive(p)
		if err != nil && !in.drained {
			in.ended, layer.err = true, err
		}
		return n, err
	}
	var errno syscall.Errno
	if peek {
		in.consumePeeked(fd, 1)
		if in.peekedBytes > 0 && !in.hasPeekOffset {
			// Otherwise the peeked byte would hide both EAGAIN and the end of input.
			in.hasPeekOffset = sys.TrySetPeekOffset(fd, 1)
			if !in.hasPeekOffset {
				in.consumePeeked(fd, 0)
			}
		}
		n, errno = sys.Peek(fd, p)
	} else {
		in.consumePeeked(fd, 0)
		n, errno = sys.Recv(fd, p)
	}
	return n, c.recordReceive(p, peek, n, errno)
}

// recordReceive applies the result of a read into p, and returns its error. The caller must hold readMu.
func (c *conn) recordReceive(p []byte, peek bool, n int, errno syscall.Errno) error {
	in := &c.in
	switch {
	case n > 0:
		if peek {
			in.peekedBytes += int32(n)
		}
		in.receivedBytes = uint16(min(int(in.receivedBytes)+n, maxPeekedBytes))
		in.drained = c.isDrainedByRead(n, p)
		return nil
	case errno == syscall.EAGAIN:
		in.drained = true
		return errWouldBlock
	default:
		if errno == 0 && c.flags.has(flagPeerReset) {
			errno = syscall.ECONNRESET
		}
		in.ended, in.errno = true, uint16(errno)
		return c.getEndError()
	}
}

// isDrainedByRead reports whether reading n bytes into p emptied the socket, which saves the read that would return
// EAGAIN.
func (c *conn) isDrainedByRead(n int, p []byte) bool {
	return n < len(p) && c.watch.ShortReadMeansDrained()
}

// mayHaveUnreadInput reports whether input remains for a reader. It reports true if it cannot tell.
func (c *conn) mayHaveUnreadInput(fd int) bool {
	if _, ok := c.watch.Acquire(); !ok {
		return false
	}
	if !c.readMu.TryLock() {
		c.watch.Release()
		return true
	}
	defer c.unlockRead()
	switch in := &c.in; {
	case len(in.pending()) > 0:
		return true
	case in.ended:
		return false
	case in.hasPeekOffset, c.tls.Load() != nil && !in.drained: // a peek would advance SO_PEEK_OFF, or miss what crypto/tls has buffered
		return true
	}
	n, _ := sys.Peek(fd, make([]byte, 1))
	return n > 0
}
