// Package poller reports which descriptors are ready, through epoll on Linux
// and kqueue on macOS, FreeBSD, NetBSD and OpenBSD. It has no timers and no
// buffers. Most programs want package dispatcher, which is built on it.
//
// # Contract
//
// Both back ends give these guarantees, and one test suite checks both.
//
//  1. Events are edges. A descriptor is reported when it becomes ready, or if
//     it is ready when an interest in it is added. It need not be reported
//     again until a call on it has failed with EAGAIN.
//  2. Events are hints. Only the result of the next read or write is
//     authoritative: Hangup may come with data still unread, and Readable with none.
//  3. End of input is reported as Readable and Hangup. An error is reported in every
//     direction that is watched. Some versions of gVisor omit Hangup on a socket;
//     package dispatcher detects that, and queries the socket instead.
//  4. One descriptor may appear more than once in a batch. Events that do not
//     fit the batch are kept for the next.
//  5. A batch may hold events for a descriptor that was removed or closed while
//     the batch was fetched. Put a generation in the Token to distinguish them.
//  6. Wake makes the current or else the next Wait return. Several calls may
//     be coalesced into one, and none is reported as an Event.
//  7. Wait never returns with no events before its deadline, unless Wake or ResumeIfReady was called.
//  8. One goroutine at a time calls Wait, Poll or Close. The other methods are
//     safe at any time, and return ErrClosed after Close.
//  9. No descriptor of the poller is inherited by a child process.
package poller

import (
	"errors"
	"math"
	"net"
	"sync"
	"time"
)

// A Token is the caller's identifier for a descriptor. The largest value is reserved.
type Token uint64

const wakeToken Token = math.MaxUint64

// Ready is a set of conditions on a descriptor.
type Ready uint8

const (
	// Readable means that a read or accept may not fail with EAGAIN.
	Readable Ready = 1 << iota
	// Writable means that a write may not fail with EAGAIN.
	Writable
	// Hangup means that the peer will send no more. It is reported only with an interest in
	// Readable.
	Hangup
	// Urgent means that the peer has sent out-of-band data. A read stops at the urgent mark, even
	// if more data follows. Urgent is reported with Readable, and only by epoll.
	Urgent
)

// An Event reports that the descriptor added with Token became Ready.
type Event struct {
	Token Token
	Ready Ready
}

// maxBatchSize is the maximum number of events that one Wait or Poll returns.
const maxBatchSize = 256

// ErrClosed is the standard net.ErrClosed. The methods of a closed Poller return it.
var ErrClosed = net.ErrClosed

var (
	errReservedToken = errors.New("poller: the token math.MaxUint64 is reserved")
	errNoInterest    = errors.New("poller: interest must include Readable or Writable")
	errEmptyEvents   = errors.New("poller: len(events) is 0; it must be at least 1")
)

// A Poller watches a set of descriptors.
type Poller struct {
	// mu guards closed. A call holds it for reading while it uses the back end's descriptors, so
	// that Close cannot free their numbers for reuse. Wait and Poll need no lock, because they are
	// never concurrent with Close.
	mu      sync.RWMutex
	closed  bool
	backend backend
}

// New returns a Poller that watches nothing.
func New() (*Poller, error) {
	p := new(Poller)
	if err := p.backend.open(); err != nil {
		return nil, err
	}
	return p, nil
}

// Add starts to watch fd in the directions of interest.
func (p *Poller) Add(fd int, t Token, interest Ready) error {
	return p.register(fd, t, interest, false)
}

// Modify replaces the token and interest of a descriptor that was added.
func (p *Poller) Modify(fd int, t Token, interest Ready) error {
	return p.register(fd, t, interest, true)
}

func (p *Poller) register(fd int, t Token, interest Ready, registered bool) error {
	if t == wakeToken {
		return errReservedToken
	}
	if interest&(Readable|Writable) == 0 {
		return errNoInterest
	}
	return p.callIfOpen(func() error { return p.backend.register(fd, t, interest, registered) })
}

// Remove stops watching fd. Closing fd does the same, unless a duplicate of it stays open.
func (p *Poller) Remove(fd int) error {
	return p.callIfOpen(func() error { return p.backend.remove(fd) })
}

// Wake makes the current or else the next Wait return.
func (p *Poller) Wake() error {
	return p.callIfOpen(p.backend.wake)
}

// ResumeIfReady makes the goroutine in Wait runnable at once, if there is an event for it. On Linux that goroutine
// is parked on the Go runtime's poller, which is checked only every 10 ms while no P is idle.
func (p *Poller) ResumeIfReady() error {
	return p.callIfOpen(p.backend.resumeIfReady)
}

func (p *Poller) callIfOpen(call func() error) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return ErrClosed
	}
	return call()
}

// Wait stores events and returns their number. It waits until there is one,
// Wake is called, or the deadline passes. The zero deadline never passes.
func (p *Poller) Wait(events []Event, deadline time.Time) (int, error) {
	if err := p.checkPollable(events); err != nil {
		return 0, err
	}
	return p.backend.wait(events[:min(len(events), maxBatchSize)], deadline)
}

// Poll is like Wait, but never blocks.
func (p *Poller) Poll(events []Event) (int, error) {
	if err := p.checkPollable(events); err != nil {
		return 0, err
	}
	return p.backend.poll(events[:min(len(events), maxBatchSize)])
}

func (p *Poller) checkPollable(events []Event) error {
	if p.closed {
		return ErrClosed
	}
	if len(events) == 0 {
		return errEmptyEvents
	}
	return nil
}

// Close closes the poller's own descriptors. Those that it watched stay open.
func (p *Poller) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	p.closed = true
	return p.backend.close()
}
