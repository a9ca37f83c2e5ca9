package poller

import (
	"sync"
	"syscall"
)

// This file holds kqueue's logic without its system calls. It has no build tag,
// so that its tests run on Linux too.

// A kevent is the part of a struct kevent that matters here. The real one
// differs between systems in its field types and in its constants.
type kevent struct {
	fd     int
	filter Ready // Readable or Writable
	delete bool  // EV_DELETE in a change; otherwise EV_ADD and EV_CLEAR
	eof    bool  // EV_EOF in an event
	failed bool  // EV_ERROR in an event
}

// buildKqueueChanges returns the changes that leave fd watched for exactly interest.
// kqueue has one filter for each direction, where epoll has one entry.
func buildKqueueChanges(fd int, interest Ready, registered bool) []kevent {
	changes := make([]kevent, 0, 2)
	for _, filter := range [...]Ready{Readable, Writable} {
		if enabled := interest&filter != 0; enabled || registered {
			changes = append(changes, kevent{fd: fd, filter: filter, delete: !enabled})
		}
	}
	return changes
}

// isIgnorableKqueueError reports whether a change that failed with errno still had the intended
// effect.
func isIgnorableKqueueError(change kevent, errno syscall.Errno) bool {
	if change.delete {
		return errno == syscall.ENOENT
	}
	// The BSDs reject a write filter on a pipe whose other end is closed. A write on it fails
	// immediately, so the event is not needed.
	return change.filter == Writable && errno == syscall.EPIPE
}

// translateKevent returns the conditions that e reports.
func translateKevent(e kevent) Ready {
	switch {
	case e.failed:
		return Readable | Writable
	case e.eof && e.filter == Readable:
		return Readable | Hangup
	default:
		// EV_EOF on the write filter does not imply the end of input.
		return e.filter
	}
}

// kqueueTokens keeps each descriptor's token. kevent's own field for user data
// is a pointer, which is too narrow on 32-bit systems and in which Go's
// collector must never find an integer.
type kqueueTokens struct {
	mu       sync.Mutex          // guards the other fields
	entries  map[int]kqueueEntry // by descriptor
	sequence uint64              // counts registrations
}

type kqueueEntry struct {
	token    Token
	sequence uint64 // kqueueTokens.sequence at its registration
}

func (k *kqueueTokens) set(fd int, t Token) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.entries == nil {
		k.entries = make(map[int]kqueueEntry)
	}
	k.sequence++
	k.entries[fd] = kqueueEntry{token: t, sequence: k.sequence}
}

func (k *kqueueTokens) remove(fd int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.entries, fd)
}

// currentSequence is read before the kevent call, and passed to translateEvents after it.
func (k *kqueueTokens) currentSequence() uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sequence
}

// translateEvents converts fetched into events, and returns their number. A descriptor registered
// after startSequence may have reused the number of a closed one, to which the event may belong.
// Readable and Writable are only hints, but a false Hangup would cancel a request. So Hangup is
// cleared and rearm is called, which makes the kernel report the descriptor again if its input has
// really ended.
func (k *kqueueTokens) translateEvents(events []Event, fetched []kevent, startSequence uint64, rearm func(fd int)) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	n := 0
	for _, e := range fetched {
		entry, ok := k.entries[e.fd]
		if !ok {
			continue
		}
		ready := translateKevent(e)
		if ready&Hangup != 0 && entry.sequence > startSequence {
			ready &^= Hangup
			rearm(e.fd)
		}
		events[n] = Event{Token: entry.token, Ready: ready}
		n++
	}
	return n
}
