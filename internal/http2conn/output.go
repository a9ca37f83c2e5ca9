package http2conn

import (
	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/sys"
)

const (
	// maxQueuedBytes is the size of conn.output from which a writer sends or waits.
	maxQueuedBytes = 128 << 10
	// maxControlFrames limits the frames that are queued without waiting, for a peer that does not read.
	maxControlFrames = 10_000
	// minOutputBytes holds the small responses of one read without growing.
	minOutputBytes = 4 << 10

	// maxDirectFrames is how many DATA frames fit one system call, after conn.output.
	maxDirectFrames = (sys.MaxBuffers - 1) / 2
	// maxDirectBytes limits one send of a large body, and so the copy of what a full socket does not accept.
	maxDirectBytes = maxDirectFrames * http2.DefaultMaxFrameBytes
)

// A sendState says who may write to the socket. A stream's writer never blocks in the socket, because its own
// deadline or reset could not interrupt a frame. Only the flush task does.
//
//	idle       -> inProgress  a writer or the flush task takes the output
//	backlogged -> inProgress  the flush task takes the output
//	inProgress -> backlogged  the socket has queued part of a writer's send
//	inProgress -> idle        any other send has returned
type sendState uint8

const (
	sendIdle sendState = iota
	sendInProgress
	sendBacklogged
)

// growOutput returns the output with capacity for n more bytes. The caller appends to it, and passes the result to setOutput.
func (c *conn) growOutput(n int) []byte {
	if c.output == nil {
		c.output = buffer.Get(max(n, minOutputBytes))
	} else if len(c.output.Available()) < n {
		c.output = c.output.Grow(max(n, maxQueuedBytes-len(c.output.B)))
	}
	return c.output.B
}

func (c *conn) setOutput(frames []byte) { c.output = c.output.SetBytes(frames) }

// queueControlFrame is setOutput for a frame that is queued without waiting for capacity.
func (c *conn) queueControlFrame(frames []byte) {
	c.setOutput(frames)
	c.controlCount++
}

func (c *conn) queueReset(streamID uint32, code http2.ErrorCode) {
	c.maxResetID = max(c.maxResetID, streamID)
	c.queueControlFrame(http2.AppendReset(c.growOutput(0), streamID, code))
}

// getOutputCapacity returns how many more bytes writers may queue. It may be negative.
func (c *conn) getOutputCapacity() int { return maxQueuedBytes - len(c.output.Bytes()) }

// runFlush is the flush task. It locks c.mu itself.
func (c *conn) runFlush() {
	c.mu.Lock()
	defer c.unlock()
	c.flushPosted = false
	if c.sendState == sendBacklogged || c.sendState == sendIdle && c.output != nil {
		output := c.beginSend()
		_, err := c.socket.Write(output.Bytes()) // this sends the backlog first
		c.endSend(output, false, err)
	}
}

// trySend is runFlush that does not wait for a full socket, and so may be a user task.
func (c *conn) trySend() {
	c.mu.Lock()
	defer c.unlock()
	if c.sendState == sendIdle && c.output != nil {
		c.sendOutput()
	}
}

// sendOutput requires sendIdle, and does not wait.
func (c *conn) sendOutput() {
	output := c.beginSend()
	c.endWriterSend(output, c.socket.TryWrite(output.Bytes()))
}

// sendBody is sendOutput followed by DATA frames of s, which are not copied unless the socket is full.
func (s *Stream) sendBody(body []byte, lastFlags http2.Flags) {
	c, maxFrameBytes := s.conn, int(s.conn.remote.MaxFrameSize)
	output, headers := c.beginSend(), buffer.Get(maxDirectFrames*http2.FrameHeaderBytes)
	defer headers.Release()
	buffers := append(make([][]byte, 0, sys.MaxBuffers), output.Bytes())
	for payload, flags := range splitBody(body, maxFrameBytes, lastFlags) {
		start := len(headers.B)
		headers.B = http2.AppendFrameHeader(headers.B, http2.FrameData, flags, s.id, len(payload))
		buffers = append(buffers, headers.B[start:], payload)
	}
	c.endWriterSend(output, c.socket.TryWrite(buffers...))
}

// endWriterSend is endSend after a TryWrite.
func (c *conn) endWriterSend(output *buffer.Buffer, err error) {
	c.endSend(output, err == nil && c.socket.HasPendingWrites(), err)
}

// beginSend takes the output, which may be nil, and unlocks c.mu.
func (c *conn) beginSend() (output *buffer.Buffer) {
	output, c.output, c.controlCount = c.output, nil, 0
	c.sendState = sendInProgress
	c.takenCount++
	c.mu.Unlock()
	return output
}

// endSend follows beginSend, and locks c.mu.
func (c *conn) endSend(output *buffer.Buffer, isBacklogged bool, err error) {
	output.Release()
	c.mu.Lock()
	c.sendState = sendIdle
	switch {
	case err != nil:
		c.failConn(err)
		// A frame may be incomplete, so nothing can follow it.
		c.output.Release()
		c.output = nil
		return
	case isBacklogged:
		c.sendState = sendBacklogged
		return
	}
	c.sentCount = c.takenCount
	c.wakeOutputWaiters()
}

func (c *conn) wakeOutputWaiters() {
	for _, s := range c.outputWaiters {
		s.writer.wake()
	}
	clear(c.outputWaiters)
	c.outputWaiters = c.outputWaiters[:0]
}
