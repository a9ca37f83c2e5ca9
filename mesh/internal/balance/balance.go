// Package balance assigns each call to the peer with the fewest calls in flight, and tracks it
// until that peer replies or is removed, or the call's deadline passes. The package generates the
// call IDs and checks the replying peer, so no caller or other peer can complete a call.
package balance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/mesh/zmtp"
)

// These limit the in-flight calls of each peer, and the unassigned calls. One call is always accepted.
const (
	maxCalls = 10_000
	maxBytes = 256 << 20
)

// Package mesh exports and documents these errors.
var (
	ErrAbsent  = errors.New("no server is available for the call")
	ErrBusy    = errors.New("too many calls are waiting for their replies")
	ErrLost    = errors.New("the connection was lost before the reply")
	ErrTimeout = fmt.Errorf("no reply within the timeout: %w", context.DeadlineExceeded)
)

// An Entry is a call of type C in a Table.
type Entry[C any] struct {
	Call      C
	Deadline  clock.Instant
	SizeBytes int // the memory that Call retains

	// Assign sets these.
	ID   CallID
	Peer *zmtp.Peer // nil while the call is unassigned
}

// A Table holds in-flight calls. Each is removed exactly once: a method returns it, or OnExpire
// receives it. A Table is safe for concurrent use.
type Table[C any] struct {
	// OnExpire receives each call whose deadline has passed, on a timer's goroutine.
	OnExpire func(Entry[C])
	// QueueTimeout is how long a call may wait for a peer. If it is zero, Assign returns ErrAbsent instead.
	QueueTimeout time.Duration
	// SharedSequence, if not nil, numbers the calls. Tables that share it never use the same CallID.
	SharedSequence *atomic.Uint64

	mu           sync.Mutex // guards the fields below
	peers        []*peerState[C]
	unassigned   peerState[C] // the calls that wait for a peer
	startIndex   int          // where selectPeer starts in peers, so that ties are broken round robin
	lastSequence uint64
	timer        *time.Timer
	timerState   clock.LazyTimer // decides when timer must be reset
	closed       bool
}

type peerState[C any] struct {
	peer       *zmtp.Peer
	calls      map[uint64]Entry[C] // by sequence number
	totalBytes int
	draining   bool // it is assigned no new calls
	suspect    bool // one of its calls was cancelled or expired and it has not replied since, so it may be blocked
}

// getLoad returns the number of calls in flight, plus one for a suspect peer.
func (s *peerState[C]) getLoad() int {
	if s.suspect {
		return len(s.calls) + 1
	}
	return len(s.calls)
}

func (s *peerState[C]) hasCapacity(sizeBytes int) bool {
	return len(s.calls) == 0 || len(s.calls) < maxCalls && sizeBytes <= maxBytes-s.totalBytes
}

func (s *peerState[C]) removeCall(sequence uint64) (Entry[C], bool) {
	entry, found := s.calls[sequence]
	delete(s.calls, sequence)
	s.totalBytes -= entry.SizeBytes
	return entry, found
}

// removeAllCalls returns the calls oldest first.
func (s *peerState[C]) removeAllCalls() (entries []Entry[C]) {
	for _, sequence := range slices.Sorted(maps.Keys(s.calls)) {
		entries = append(entries, s.calls[sequence])
	}
	s.calls, s.totalBytes = nil, 0
	return entries
}

// findPeer returns t.unassigned for a nil peer, and nil for an unknown peer. The caller must hold t.mu.
func (t *Table[C]) findPeer(peer *zmtp.Peer) *peerState[C] {
	if peer == nil {
		return &t.unassigned
	}
	for _, state := range t.peers {
		if state.peer == peer {
			return state
		}
	}
	return nil
}

// AddPeer makes peer eligible for calls. It removes and returns the unassigned calls, which the caller must assign again.
func (t *Table[C]) AddPeer(peer *zmtp.Peer) []Entry[C] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.findPeer(peer) == nil {
		t.peers = append(t.peers, &peerState[C]{peer: peer})
	}
	return t.unassigned.removeAllCalls()
}

// DrainPeer stops assigning calls to peer. It may still complete those that it has in flight.
func (t *Table[C]) DrainPeer(peer *zmtp.Peer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if state := t.findPeer(peer); state != nil {
		state.draining = true
	}
}

// RemovePeer removes peer, and returns the calls that it had in flight.
func (t *Table[C]) RemovePeer(peer *zmtp.Peer) []Entry[C] {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.findPeer(peer)
	if state == nil {
		return nil
	}
	t.peers = slices.DeleteFunc(t.peers, func(other *peerState[C]) bool { return other == state })
	return state.removeAllCalls()
}

// Close removes and returns every call, and makes Assign return zmtp.ErrClosed.
func (t *Table[C]) Close() []Entry[C] {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.timer != nil {
		t.timer.Stop()
	}
	return t.removeMatching(func(*Entry[C]) bool { return true })
}

// Assign adds entry for the least loaded peer other than excluded, which may be nil.
// It returns a nil peer and no error if the call was queued to wait for a peer.
func (t *Table[C]) Assign(entry Entry[C], excluded *zmtp.Peer) (CallID, *zmtp.Peer, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, err := t.selectPeer(entry.SizeBytes, excluded)
	if err != nil {
		return CallID{}, nil, err
	}
	t.lastSequence++
	if t.SharedSequence != nil {
		t.lastSequence = t.SharedSequence.Add(1)
	}
	entry.ID, entry.Peer = newCallID(t.lastSequence), state.peer
	if entry.Peer == nil {
		entry.Deadline = min(entry.Deadline, clock.Now().Add(t.QueueTimeout))
	}
	if state.calls == nil {
		state.calls = map[uint64]Entry[C]{}
	}
	state.calls[t.lastSequence] = entry
	state.totalBytes += entry.SizeBytes
	t.armTimerBy(entry.Deadline)
	return entry.ID, entry.Peer, nil
}

// selectPeer returns t.unassigned if no peer is eligible and the call may wait. The caller must hold t.mu.
func (t *Table[C]) selectPeer(sizeBytes int, excluded *zmtp.Peer) (best *peerState[C], err error) {
	if t.closed {
		return nil, zmtp.ErrClosed
	}
	t.startIndex++
	if t.startIndex >= len(t.peers) {
		t.startIndex = 0
	}
	err = ErrAbsent
	for i := range t.peers {
		switch state := t.peers[(t.startIndex+i)%len(t.peers)]; {
		case state.draining || state.peer == excluded:
		case !state.hasCapacity(sizeBytes):
			err = ErrBusy
		case best == nil || state.getLoad() < best.getLoad():
			best = state
		}
	}
	switch {
	case best != nil:
		return best, nil
	case err == ErrAbsent && t.QueueTimeout > 0 && t.unassigned.hasCapacity(sizeBytes):
		return &t.unassigned, nil
	default:
		return nil, err
	}
}

// Complete removes the call to which peer has replied. It reports false unless peer has that call in flight.
func (t *Table[C]) Complete(id CallID, peer *zmtp.Peer) (Entry[C], bool) {
	return t.removeCall(id, peer, false)
}

// Cancel is Complete for a call that has no reply. It marks peer as suspect.
func (t *Table[C]) Cancel(id CallID, peer *zmtp.Peer) (Entry[C], bool) {
	return t.removeCall(id, peer, true)
}

func (t *Table[C]) removeCall(id CallID, peer *zmtp.Peer, suspect bool) (entry Entry[C], found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if state := t.findPeer(peer); state != nil {
		entry, found = state.removeCall(id.sequence())
		if found || !suspect { // even a late reply shows that the peer is not blocked
			state.suspect = suspect
		}
	}
	return entry, found
}

// CancelMatching is Cancel for each call for which matches returns true.
func (t *Table[C]) CancelMatching(matches func(C) bool) []Entry[C] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.removeMatching(func(entry *Entry[C]) bool { return matches(entry.Call) })
}

// removeMatching marks the peers of the removed calls as suspect. The caller must hold t.mu.
func (t *Table[C]) removeMatching(matches func(*Entry[C]) bool) (removed []Entry[C]) {
	var entry Entry[C] // declared once, because it escapes
	for _, state := range append(slices.Clip(t.peers), &t.unassigned) {
		for _, entry = range state.calls {
			if matches(&entry) {
				state.removeCall(entry.ID.sequence())
				state.suspect = true
				removed = append(removed, entry)
			}
		}
	}
	return removed
}

// armTimerBy makes the timer fire no later than deadline. The timer stays armed when its call
// completes, so most calls do not reset it. The caller must hold t.mu.
func (t *Table[C]) armTimerBy(deadline clock.Instant) {
	if mustReset := t.timerState.ArmBy(deadline); !mustReset {
		return
	}
	if delay := deadline.Sub(clock.Now()); t.timer == nil {
		t.timer = time.AfterFunc(delay, t.expireCalls)
	} else {
		t.timer.Reset(delay)
	}
}

// scanDelayPerCall, times the number of calls, is the minimum interval between scans for expired
// calls. It keeps the scans to a small share of the CPU time.
const scanDelayPerCall = time.Microsecond

func (t *Table[C]) expireCalls() {
	t.mu.Lock()
	now, nextDeadline, minScanDelay := clock.Now(), clock.Never, time.Duration(0)
	expired := t.removeMatching(func(entry *Entry[C]) bool {
		if entry.Deadline > now {
			nextDeadline = min(nextDeadline, entry.Deadline)
			minScanDelay += scanDelayPerCall
		}
		return entry.Deadline <= now
	})
	t.timerState.Disarm()
	t.armTimerBy(max(nextDeadline, now.Add(minScanDelay)))
	t.mu.Unlock()
	for _, entry := range expired {
		t.OnExpire(entry)
	}
}
