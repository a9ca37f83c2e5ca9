package zmtp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

const (
	// Reading from a peer pauses while it has this many unread messages or bytes, or the high-water mark if
	// that is lower.
	maxUnreadMessages = 4096
	maxUnreadBytes    = 1 << 20
	// New connections are rejected while the unread messages of disconnected peers use this much memory. A
	// peer cannot send before the handshake, so it keeps its messages and reconnects.
	maxClosedPeerBytes = 16 << 20

	// The approximate sizes of a slice header, and of a Peer that its unread messages keep reachable.
	sliceHeaderBytes  = 24
	peerOverheadBytes = 1 << 10
)

// memoryBytes returns the memory that m uses in an inbox.
func (m Message) memoryBytes() int { return m.size() + (1+len(m))*sliceHeaderBytes }

// An inbox holds the messages for Recv, which takes them from the peers round-robin.
type inbox struct {
	receivedCount atomic.Uint64
	closed        atomic.Bool
	ready         chan struct{} // signals a receiver to check again; wake-ups may be spurious

	mu                 sync.Mutex         // guards the fields below, and each peerInbox except its batch fields
	peers              []*Peer            // the peers with unread messages
	receiveIndex       int                // the round-robin position in peers
	subscriptionCounts subscriptionCounts // nil unless duplicate subscriptions are filtered
	memory             inputBudget
	closedPeerBytes    int // memory used by the unread messages of disconnected peers
}

// A peerInbox holds one peer's unread messages.
type peerInbox struct {
	// Only the stream's handler uses these fields.
	batch        []Message
	batchBytes   int
	handledCount uint64 // messages passed to Options.Handler since the last flushBatch

	messages  []Message
	readIndex int // index of the first unread message
	bytes     int // memory used by the unread messages
	paused    bool
	closed    bool // the peer has disconnected, and its last batch is flushed
}

func (in *inbox) wakeReceiver() {
	select {
	case in.ready <- struct{}{}:
	default:
	}
}

// isOverLimit reports whether p's unread messages reach its limit divided by divisor. The caller must hold
// inbox.mu.
func (p *Peer) isOverLimit(divisor int) bool {
	o := &p.socket.opts
	return (len(p.in.messages)-p.in.readIndex)*divisor >= min(o.HighWater, maxUnreadMessages) || p.in.bytes*divisor >= min(o.HighWaterBytes, maxUnreadBytes)
}

// flushBatch moves the messages of one read to the inbox, with one lock acquisition.
func (p *Peer) flushBatch() {
	in, queue := &p.socket.inbox, &p.in
	in.receivedCount.Add(queue.handledCount + uint64(len(queue.batch)))
	queue.handledCount = 0
	if len(queue.batch) == 0 {
		return
	}
	in.mu.Lock()
	if queue.readIndex == len(queue.messages) {
		in.peers = append(in.peers, p)
		queue.messages, queue.batch, queue.readIndex = queue.batch, queue.messages, 0
	} else {
		kept := copy(queue.messages, queue.messages[queue.readIndex:])
		clear(queue.messages[kept:])
		queue.messages, queue.readIndex = append(queue.messages[:kept], queue.batch...), 0
		clear(queue.batch)
	}
	queue.bytes, queue.batch, queue.batchBytes = queue.bytes+queue.batchBytes, queue.batch[:0], 0
	if !queue.paused && p.isOverLimit(1) && !in.closed.Load() {
		queue.paused = true
		p.applyPause()
	}
	in.mu.Unlock()
	in.wakeReceiver()
}

// markClosed records the disconnect in the inbox. It must follow p's last flushBatch.
func (p *Peer) markClosed() {
	in, queue := &p.socket.inbox, &p.in
	p.decoder, p.scratch, queue.batch = decoder{}, nil, nil
	in.mu.Lock()
	queue.messages, queue.readIndex, queue.closed = append([]Message(nil), queue.messages[queue.readIndex:]...), 0, true
	if len(queue.messages) > 0 {
		in.closedPeerBytes += queue.bytes + peerOverheadBytes
	}
	p.memory.partialBytes = 0
	_ = in.memory.update(p) // it is not read again, so a pause is harmless
	in.mu.Unlock()
	in.wakeReceiver() // a Req's Recv checks whether the peer that has its request has disconnected
}

// checkClosedPeerBytes returns an error if new connections must be rejected.
func (in *inbox) checkClosedPeerBytes() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closedPeerBytes >= maxClosedPeerBytes {
		return fmt.Errorf("%d bytes of unread messages from disconnected peers reach the limit of %d; call Recv", in.closedPeerBytes, maxClosedPeerBytes)
	}
	return nil
}

// resumeReads ends a pause that a full inbox caused. The caller must hold inbox.mu.
func (p *Peer) resumeReads() {
	if p.in.paused {
		p.in.paused = false
		p.applyPause()
	}
}

// applyPause stops reading from p while its inbox is full or it waits for memory. The caller must hold
// inbox.mu.
func (p *Peer) applyPause() {
	paused := p.in.paused || p.memory.waiting
	p.watchdog.setPaused(paused)
	if paused {
		_ = p.stream.PauseReads() // it may be closed
	} else {
		_ = p.stream.ResumeReads() // likewise
	}
}

// updateAndShouldDeliver applies the subscription filter to a message for Options.Handler.
func (in *inbox) updateAndShouldDeliver(m Message) bool {
	if in.subscriptionCounts == nil {
		return true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.subscriptionCounts.updateAndShouldDeliver(m)
}

func (in *inbox) takeMessage() (Message, *Peer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.peers) > 0 {
		m, from := in.popMessage()
		if in.subscriptionCounts == nil || in.subscriptionCounts.updateAndShouldDeliver(m) {
			return m, from
		}
	}
	return nil, nil
}

// popMessage removes the next message. The caller must hold mu, and in.peers must not be empty.
func (in *inbox) popMessage() (m Message, from *Peer) {
	in.receiveIndex++
	if in.receiveIndex >= len(in.peers) {
		in.receiveIndex = 0
	}
	from = in.peers[in.receiveIndex]
	queue := &from.in
	m, queue.messages[queue.readIndex] = queue.messages[queue.readIndex], nil
	freed := m.memoryBytes()
	queue.readIndex, queue.bytes = queue.readIndex+1, queue.bytes-freed
	if queue.readIndex == len(queue.messages) {
		in.peers, freed = swapRemove(in.peers, in.receiveIndex), freed+peerOverheadBytes
	}
	if queue.closed {
		in.closedPeerBytes -= freed
	}
	_ = in.memory.update(from) // only a read logs a pause
	if queue.paused && !from.isOverLimit(2) {
		from.resumeReads()
	}
	if len(in.peers) > 0 && len(in.ready) == 0 {
		in.wakeReceiver() // for another caller
	}
	return m, from
}

var errHasHandler = errors.New("zmtp: this socket's messages go to Options.Handler")

// Recv waits for a message, which the caller may retain. It serves the peers round-robin. Reading from a peer
// pauses while 1 MiB or 4,096 of its messages are unread. The unread messages of a disconnected peer are kept,
// and while such messages use 16 MiB, new connections are rejected.
func (s *Socket) Recv(ctx context.Context) (Message, error) {
	switch {
	case !s.socketType.canReceive():
		return nil, s.newUnsupportedError("receive")
	case s.opts.Handler != nil:
		return nil, errHasHandler
	case s.socketType == Req:
		return s.receiveReply(ctx)
	case s.socketType == Rep:
		return s.receiveRequest(ctx)
	}
	m, _, err := s.waitForMessage(ctx, nil)
	return m, err
}

// waitForMessage returns the next message and its sender. If requestPeer is not nil, it returns ErrNoPeer once
// that peer has disconnected and the inbox is empty.
func (s *Socket) waitForMessage(ctx context.Context, requestPeer *Peer) (Message, *Peer, error) {
	for {
		disconnected := requestPeer != nil && requestPeer.isClosed()
		if s.inbox.closed.Load() {
			return nil, nil, ErrClosed
		}
		if m, from := s.inbox.takeMessage(); m != nil {
			return m, from, nil
		}
		if disconnected {
			return nil, nil, ErrNoPeer
		}
		select {
		case <-s.inbox.ready:
		case <-s.closeContext.Done():
			return nil, nil, ErrClosed
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

func (p *Peer) isClosed() bool {
	p.socket.inbox.mu.Lock()
	defer p.socket.inbox.mu.Unlock()
	return p.in.closed
}
