package net

import (
	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// PrepareCalls lets the dispatcher make the read or the send with which the next run would begin, in a batch with
// other streams' calls. If it reports true, it holds the lock of that direction until CompleteCalls.
func (c *conn) PrepareCalls(b *sys.CallBatch, fd int, ready poller.Ready) bool {
	c.hasReadEdge = c.hasReadEdge || ready&poller.Readable != 0
	switch c.stage {
	case stageServe:
		return c.prepareRead(b)
	case stageFlush:
		return c.prepareSend(b, fd)
	default:
		return false
	}
}

// CompleteCalls follows a PrepareCalls that reported true.
func (c *conn) CompleteCalls(b *sys.CallBatch, fd int) {
	if c.stage == stageServe {
		c.completeRead(b, fd)
	} else {
		c.completeSend(b, fd)
	}
}

// prepareRead takes only the start of a message. Large messages are read one at a time, or they would evict
// each other from the CPU's cache.
func (c *conn) prepareRead(b *sys.CallBatch) bool {
	if c.flags.has(flagPaused | flagLargeInput) {
		return false
	}
	fd, ok := c.tryLockRead()
	if !ok {
		return false
	}
	in := &c.in
	if in.buf != nil || in.drained || in.ended || in.peekedBytes > 0 || c.tls.Load() != nil {
		c.unlockRead()
		return false
	}
	op, size := sys.OpRecv, c.getReadSize()
	if c.usesPeek() {
		op = sys.OpPeek
	} else if in.firstMessageDone {
		size = smallReadSize
	}
	in.buf = buffer.Get(size)
	b.Add(op, fd, in.buf.Available()[:min(size, c.config.maxInput)])
	return true
}

func (c *conn) completeRead(b *sys.CallBatch, fd int) {
	in, scratch, call := &c.in, c.in.buf, b.NextResult()
	in.buf = nil
	err := c.recordReceive(call.Data, call.Op == sys.OpPeek, call.N, call.Errno)
	scratch.Extend(call.N)
	c.appendInput(scratch)
	if call.N == smallReadSize {
		_ = c.fillBuffer(fd) // the handler is passed an end of input after these bytes
	}
	in.hasNewInput = in.hasNewInput || err != errWouldBlock
	c.unlockRead()
}

func (c *conn) prepareSend(b *sys.CallBatch, fd int) bool {
	if c.flags.outputState() != outputIntact || !c.writeMu.TryLock() {
		return false
	}
	layer := c.lockWire()
	output := c.out.getUnsentWire()
	if len(output) == 0 || c.flags.has(flagWritePending) {
		c.unlockWire(layer)
		c.unlockWrite()
		return false
	}
	if c.tryLockPeekedInput() {
		b.Add(sys.OpRecv, fd, b.GetSink(int(c.in.peekedBytes)))
	}
	op := sys.OpSend
	if c.isLastSend() {
		op = sys.OpSendMore
	}
	c.recordSend()
	b.Add(op, fd, output)
	return true
}

// completeSend leaves a remainder or an error to the run, whose flush may block.
func (c *conn) completeSend(b *sys.CallBatch, fd int) {
	call := b.NextResult()
	if call.Op == sys.OpRecv {
		c.in.peekedBytes -= int32(call.N)
		c.readMu.Unlock()
		call = b.NextResult()
	}
	c.recordWireSend(call.N, call.Errno)
	c.unlockWire(c.tls.Load().getLowest())
	isComplete := call.N == len(call.Data)
	if isComplete {
		c.flags.And(^flagWriteDeferred)
	}
	c.unlockWrite()
	if isComplete && c.closeMode == closeModeImmediate {
		_ = c.close(fd) // it fails if the peer has disconnected
	}
}
