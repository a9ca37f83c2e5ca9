package zmtp

import (
	"github.com/baton/baton/internal/buffer"
)

const (
	// chunkSize is the number of bytes that are coalesced into one write. A sender that fills a chunk writes
	// it.
	chunkSize = 64 << 10
	// maxQueuedCommandBytes limits the queued pings and pongs for a peer that does not read.
	maxQueuedCommandBytes = 64 << 10
)

// A writeState is the progress of the write of outbox.inFlight. beginWrite resets it to writePending.
//
//	writePending -> writeQueued    part of it is in the stream's write queue
//	writePending -> writeComplete  the kernel has accepted all of it
type writeState uint8

const (
	writePending writeState = iota
	writeQueued
	writeComplete
)

// An outbox is one peer's send queue. Socket.mu guards it. It holds only complete messages and commands, so
// that a command is never sent between the frames of a message.
type outbox struct {
	flushFunc, drainFunc func() // method values, allocated once

	chunks                  []chunk
	messageCount, byteCount int
	commandBytes            int
	inFlight                int        // number of messages in the current write
	writeState              writeState // Peer.write changes it while holding only Peer.writeMu
	scheduled               bool       // a flush has been posted
	writing                 bool       // a write is in progress, or the stream has pending writes
	hasSent                 bool       // a message has been sent
	overflowed              bool       // a message has been dropped at the high-water mark
	closePending            bool       // the connection closes once the outbox is empty
	discarded               bool       // the connection has closed; setting this also requires Peer.writeMu
}

type chunk struct {
	*buffer.Buffer
	messageCount, commandBytes int
}

func (p *Peer) hasCapacity(size int) bool {
	o, out := &p.socket.opts, &p.out
	return out.messageCount == 0 || out.messageCount < o.HighWater && size <= o.HighWaterBytes-out.byteCount
}

func (o *outbox) isIdle() bool    { return len(o.chunks) == 0 && !o.writing }
func (o *outbox) isClosing() bool { return o.closePending || o.discarded }

// reserveChunk returns the last chunk, with capacity for size more bytes.
func (o *outbox) reserveChunk(size int) *chunk {
	last := len(o.chunks) - 1
	switch {
	case last >= 0 && len(o.chunks[last].Available()) >= size:
	case last >= 0 && len(o.chunks[last].B)+size <= chunkSize:
		o.chunks[last].Buffer = o.chunks[last].Grow(max(size, min(7*len(o.chunks[last].B), chunkSize-len(o.chunks[last].B))))
	case last >= 0:
		o.chunks, last = append(o.chunks, chunk{Buffer: buffer.Get(max(size, chunkSize))}), last+1
	default:
		o.chunks, last = append(o.chunks, chunk{Buffer: buffer.Get(size)}), 0
	}
	return &o.chunks[last]
}

// enqueue appends m, whose frames total size bytes.
func (o *outbox) enqueue(m Message, size int) {
	c := o.reserveChunk(size + len(m)*maxHeaderBytes)
	before := len(c.B)
	c.B = appendMessage(c.B, m)
	c.messageCount++
	o.messageCount, o.byteCount, o.hasSent = o.messageCount+1, o.byteCount+len(c.B)-before, true
}

// enqueueRaw appends encoded, ignoring the high-water mark. The caller must hold socket.mu.
func (p *Peer) enqueueRaw(encoded []byte) (accepted bool) {
	o := &p.out
	if o.isClosing() {
		return false
	}
	c := o.reserveChunk(len(encoded))
	c.B, o.byteCount = append(c.B, encoded...), o.byteCount+len(encoded)
	return true
}

func (p *Peer) sendCommand(encoded []byte) {
	p.socket.mu.Lock()
	o := &p.out
	if o.commandBytes < maxQueuedCommandBytes && p.enqueueRaw(encoded) {
		o.commandBytes += len(encoded)
		o.chunks[len(o.chunks)-1].commandBytes += len(encoded)
	}
	p.socket.mu.Unlock()
	p.flush()
}

func (o *outbox) beginWrite(messageCount int) {
	o.writing, o.inFlight, o.writeState = true, messageCount, writePending
}

// discard empties the outbox, and returns the number of messages that are certainly lost. If the stream's
// write queue is lost, that includes only the last message of the current write.
func (o *outbox) discard(writeQueueLost bool) (lost int) {
	for _, c := range o.chunks {
		c.Release()
	}
	lost = o.messageCount
	if o.writeState == writePending {
		lost += o.inFlight
	} else if o.writeState == writeQueued && writeQueueLost {
		lost += min(o.inFlight, 1)
	}
	o.chunks, o.messageCount, o.byteCount, o.inFlight, o.discarded = nil, 0, 0, 0, true
	return lost
}

// flush writes the queued chunks, unless a write is in progress. It never blocks.
func (p *Peer) flush() {
	p.socket.mu.Lock()
	p.flushAndUnlock()
}

func (p *Peer) flushScheduled() {
	p.socket.mu.Lock()
	p.out.scheduled = false
	p.flushAndUnlock()
}

// handleDrain runs when the stream's write queue has emptied, or the stream has closed.
func (p *Peer) handleDrain() {
	closed := p.isStreamClosed()
	p.socket.mu.Lock()
	p.out.writing = closed
	if !closed {
		p.out.inFlight = 0
	}
	p.flushAndUnlock()
}

// flushAndUnlock writes the chunks that are queued now, and releases socket.mu. It posts later chunks to a
// worker, because one sender could otherwise write other senders' messages indefinitely.
func (p *Peer) flushAndUnlock() {
	s, o := p.socket, &p.out
	for n := len(o.chunks); n > 0 && len(o.chunks) > 0 && !o.writing; n-- {
		c := o.chunks[0]
		o.chunks[0], o.commandBytes = (chunk{}), o.commandBytes-c.commandBytes
		if len(o.chunks) == 1 {
			o.chunks = o.chunks[:0]
		} else {
			o.chunks = o.chunks[1:]
		}
		o.messageCount, o.byteCount = o.messageCount-c.messageCount, o.byteCount-len(c.B)
		o.beginWrite(c.messageCount)
		s.notifyStateChange()
		s.mu.Unlock()
		accepted := p.write(c.B)
		c.Release()
		s.mu.Lock()
		if accepted {
			o.writing, o.inFlight = false, 0
		}
	}
	mustPost, done, hasSent := p.tryScheduleFlush(), o.closePending && o.isIdle() && !o.discarded, o.hasSent
	s.mu.Unlock()
	switch {
	case mustPost:
		p.postFlush()
	case done && hasSent:
		// A close with unread input sends a reset, which could discard the output. The peer closes after it
		// reads EOF.
		_ = p.stream.CloseWrite() // it may be closed already
	case done:
		p.closeNow()
	}
}

// write reports whether the kernel has accepted all of buffers. If not, the caller leaves outbox.writing set.
func (p *Peer) write(buffers ...[]byte) (accepted bool) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if p.out.discarded {
		return false
	}
	err := p.stream.TryWrite(buffers...)
	if err != nil {
		// The peer has disconnected, which its handler detects only after reading the remaining input.
		s := p.socket
		s.mu.Lock()
		defer s.mu.Unlock()
		p.removeRoute()
		s.dropCount, p.out.inFlight = s.dropCount+uint64(p.out.inFlight), 0
		return false
	}
	if !p.hasUnsentOutput() {
		p.out.writeState = writeComplete
		return true
	}
	p.out.writeState = writeQueued
	_ = p.stream.OnDrain(p.out.drainFunc) // fails only if the stream is closed, and then there is nothing to write
	return false
}

// tryScheduleFlush reports whether the caller must call postFlush, and if so sets outbox.scheduled. The caller
// must hold socket.mu.
func (p *Peer) tryScheduleFlush() bool {
	o := &p.out
	if len(o.chunks) == 0 || o.writing || o.scheduled {
		return false
	}
	o.scheduled = true
	return true
}

func (p *Peer) postFlush() {
	if p.socket.dispatcher.Go(p.out.flushFunc) != nil {
		p.flushScheduled()
	}
}
