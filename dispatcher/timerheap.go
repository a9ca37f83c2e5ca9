package dispatcher

import (
	"slices"

	"github.com/baton/baton/internal/clock"
)

// A timerIndex is a timer's index in its loop's heap plus one, or zero if the timer is not
// scheduled. It is a field of the timerHandler, and the heap updates it. loop.mu guards it.
type timerIndex int32

func (i timerIndex) isScheduled() bool { return i != 0 }

type timerHandler interface {
	// handleExpiry is called by the leader under loop.mu, so it must only queue work.
	handleExpiry(l *loop, deadline clock.Instant)
}

// scheduleTimer adds a timer, or changes its deadline. The caller must hold l.mu.
func (l *loop) scheduleTimer(index *timerIndex, handler timerHandler, deadline clock.Instant) {
	h := &l.timers
	if !index.isScheduled() {
		h.deadlines, h.entries = append(h.deadlines, 0), append(h.entries, timerEntry{})
		*index = timerIndex(len(h.deadlines))
	}
	h.siftEntry(int(*index)-1, deadline, timerEntry{index, handler})
	if deadline < l.pollDeadline {
		l.pollDeadline = deadline
		l.wakeLeader()
	}
}

// cancelTimer removes a timer, if it is scheduled. The caller must hold l.mu.
func (l *loop) cancelTimer(index *timerIndex) {
	if !index.isScheduled() {
		return
	}
	h := &l.timers
	removed, last := int(*index)-1, len(h.deadlines)-1
	lastDeadline, lastEntry := h.deadlines[last], h.entries[last]
	*index, h.entries[last] = 0, timerEntry{}
	h.deadlines, h.entries = h.deadlines[:last], h.entries[:last]
	if removed < last {
		h.siftEntry(removed, lastDeadline, lastEntry)
	}
}

// runExpiredTimers removes each timer whose deadline is not after now, and calls its
// handler. The caller must be the leader, and hold l.mu.
func (l *loop) runExpiredTimers(now clock.Instant) {
	for deadline := l.timers.nextDeadline(); deadline <= now; deadline = l.timers.nextDeadline() {
		first := l.timers.entries[0]
		l.cancelTimer(first.index)
		first.handler.handleExpiry(l, deadline)
	}
}

// heapArity makes the deadlines of one node's children fill a cache line.
const heapArity = 8

// A timerHeap is an 8-ary min-heap. It stores the deadlines apart from the entries, so that
// an operation touches few cache lines, however large the heap is.
type timerHeap struct {
	deadlines []clock.Instant
	entries   []timerEntry // parallel to deadlines
}

type timerEntry struct {
	index   *timerIndex
	handler timerHandler
}

func (h *timerHeap) nextDeadline() clock.Instant {
	if len(h.deadlines) == 0 {
		return clock.Never
	}
	return h.deadlines[0]
}

func (h *timerHeap) setEntry(i int, deadline clock.Instant, e timerEntry) {
	h.deadlines[i], h.entries[i], *e.index = deadline, e, timerIndex(i+1)
}

// siftEntry overwrites the entry at index i with e, and sifts it up or down.
func (h *timerHeap) siftEntry(i int, deadline clock.Instant, e timerEntry) {
	for parent := (i - 1) / heapArity; i > 0 && deadline < h.deadlines[parent]; parent = (i - 1) / heapArity {
		h.setEntry(i, h.deadlines[parent], h.entries[parent])
		i = parent
	}
	for first := i*heapArity + 1; first < len(h.deadlines); first = i*heapArity + 1 {
		// Finding the minimum first, and then its index, takes only one unpredictable branch.
		children := h.deadlines[first:min(first+heapArity, len(h.deadlines))]
		earliest := slices.Min(children)
		if deadline <= earliest {
			break
		}
		child := first + slices.Index(children, earliest)
		h.setEntry(i, earliest, h.entries[child])
		i = child
	}
	h.setEntry(i, deadline, e)
}
