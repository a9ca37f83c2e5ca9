package zmtp

import (
	"slices"

	"github.com/baton/baton/internal/membudget"
)

// An inputBudget applies Options.MaxMemory to the partial and unread messages of a socket's peers. inbox.mu
// guards it.
//
// A peer that does not fit is paused, since closing it would lose messages that its sender counts as sent. One
// peer at a time may exceed the budget. Otherwise partial messages could fill it and none would complete.
type inputBudget struct {
	budget     membudget.Budget
	exemptPeer *Peer   // the peer that may exceed the budget, or nil
	waiting    []*Peer // paused peers, in order of arrival
}

// peerMemory is one peer's part of an inputBudget. inbox.mu guards it.
type peerMemory struct {
	partialBytes  int   // of its incomplete message; only the stream's handler changes it
	usedBytes     int64 // partialBytes and its unread messages, at the last update
	reservedBytes int64 // less than usedBytes while it waits or is the exempt peer
	waiting       bool
}

// setPartialBytes records the size of p's incomplete message after a read.
func (p *Peer) setPartialBytes(size int) {
	if size <= membudget.ExemptBytes {
		size = 0
	}
	if size == p.memory.partialBytes && p.socket.opts.Handler != nil {
		return // no change, so small messages avoid the lock
	}
	in := &p.socket.inbox
	in.mu.Lock()
	p.memory.partialBytes = size
	err := in.memory.update(p)
	in.mu.Unlock()
	if err != nil {
		p.logWarning("zmtp: pausing a peer until other peers' messages are complete and received", err)
	}
}

// update accounts for a change in p's memory. If that pauses p, it returns the reason.
func (b *inputBudget) update(p *Peer) error {
	m := &p.memory
	previousBytes := m.usedBytes
	m.usedBytes = int64(m.partialBytes + p.in.bytes)
	if max(previousBytes, m.usedBytes) <= membudget.ExemptBytes {
		return nil
	}
	shrank := m.usedBytes < previousBytes
	// The exemption ends when its large message is released, so that a busy peer cannot keep it.
	if b.exemptPeer == p && shrank && m.usedBytes <= max(previousBytes/2, 2*maxUnreadBytes) {
		b.exemptPeer = nil
		b.resumeWaiting()
	}
	wasWaiting := m.waiting
	err := b.reserve(p)
	b.setWaiting(p, err != nil)
	if shrank {
		b.resumeWaiting()
	}
	if wasWaiting {
		return nil
	}
	return err
}

// reserve returns nil if p may be read, within the budget or as the exempt peer.
func (b *inputBudget) reserve(p *Peer) error {
	m := &p.memory
	err := b.budget.Resize(m.reservedBytes, m.usedBytes)
	switch {
	case err == nil:
		m.reservedBytes = m.usedBytes
		if b.exemptPeer == p {
			b.exemptPeer = nil
		}
	case b.exemptPeer == nil || b.exemptPeer == p:
		b.exemptPeer = p
	default:
		return err
	}
	return nil
}

func (b *inputBudget) resumeWaiting() {
	for len(b.waiting) > 0 {
		p := b.waiting[0]
		err := b.reserve(p)
		if err != nil {
			return
		}
		b.setWaiting(p, false)
	}
}

func (b *inputBudget) setWaiting(p *Peer, waiting bool) {
	if p.memory.waiting == waiting {
		return
	}
	if waiting {
		b.waiting = append(b.waiting, p)
	} else {
		i := slices.Index(b.waiting, p)
		b.waiting = slices.Delete(b.waiting, i, i+1)
	}
	p.memory.waiting = waiting
	p.applyPause()
}
