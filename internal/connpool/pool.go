// Package connpool pools client connections by host, independently of their protocol.
//
// Each host has its own lock, limits and idle timer, and looking a host up takes no lock,
// so requests to different hosts do not contend. The pool does not dial: it hands out
// a Slot, which either contains a connection or entitles the caller to open one. A connection
// is exclusive, or shared by several requests at once; the limits and the idle list cover both.
package connpool

import (
	"container/list"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

var (
	// ErrTooManyWaiters reports that Limits.MaxWaiters requests are already waiting for a host.
	ErrTooManyWaiters = errors.New("connpool: Limits.MaxWaiters is reached")

	// Slot.Release returns these, and httptrace passes them to the user.
	errTooManyIdle = errors.New("too many idle connections for host")
	errClosingIdle = errors.New("CloseIdleConnections was called")
	errRemoved     = errors.New("the connection is closed")
)

// A Conn is a pooled connection.
type Conn interface {
	// Close closes the connection, and calls Remove on its Slot. The pool calls it with no
	// lock held, possibly when the connection is already closed.
	Close()
	// GetMaxUsers returns how many requests may use a shared connection at once, which is at most math.MaxUint16,
	// or a negative number once it accepts no more. The pool calls it with a lock held, and only after Slot.Share.
	GetMaxUsers() int
}

// Limits are used as given: zero selects no default. All but MaxTotalIdleConns apply to each host separately.
type Limits struct {
	MaxConns     int // connections that are open or being dialed; at least 1
	MaxIdleConns int
	MaxWaiters   int
	IdleTimeout  time.Duration
	// MaxTotalIdleConns, if positive, limits the idle connections of all hosts together, by closing
	// the least recently used. That needs a lock which the hosts share.
	MaxTotalIdleConns int
	// MaxDialWait is how long requests wait for a dial that they might share, before each starts its own.
	MaxDialWait time.Duration
	// OneSharedConn makes requests wait for a shared connection that is full, instead of dialing.
	OneSharedConn bool
}

// A Pool has connections of type C to hosts that are identified by a K. Set Limits and MayShare before the
// first call of Acquire. Its methods, and those of its slots, are safe for concurrent use.
type Pool[K comparable, C Conn] struct {
	Limits Limits
	// MayShare, if it is not nil, reports whether a connection for key may turn out to be shared.
	MayShare      func(key K) bool
	exclusiveKeys keySet[K] // those whose last connection did not

	hosts sync.Map      // K to *host[K, C], for each host that has a slot
	lru   lruList[K, C] // empty without Limits.MaxTotalIdleConns
	// closingIdle is set by CloseIdle, and cleared by the next Acquire.
	closingIdle atomic.Bool
}

// A Waiter is a request that is queued for a Slot. It can be reused once it has left the queue.
// The calls of Pool.Acquire and Cancel for one Waiter must not be concurrent.
type Waiter[K comparable, C Conn] struct {
	// OnReady receives the slot, exactly once unless Cancel returns true. It runs on the goroutine
	// that freed the slot, with no lock held, and must not block.
	OnReady func(*Slot[K, C])

	host    *host[K, C]
	queue   *list.List    // of host
	element *list.Element // nil unless queued; guarded by host.mu
}

// Acquire returns a shared slot for key that has capacity, the most recently released exclusive one, or else an empty one.
// With preferNew, an empty one precedes an exclusive one if Limits.MaxConns allows. If it has none, or the request should wait
// for another's dial, it returns nil and no error, and queues waiter unless that is nil. The caller must end its use
// of a slot with Release or Remove.
func (p *Pool[K, C]) Acquire(key K, waiter *Waiter[K, C], preferNew bool) (*Slot[K, C], error) {
	if p.closingIdle.Load() { // an unconditional store would make the hosts contend
		p.closingIdle.Store(false)
	}
	h := p.lockHost(key)
	defer h.mu.Unlock()
	hasCapacity := h.slotCount < p.Limits.MaxConns
	if s := h.acquireOpen(!preferNew || !hasCapacity); s != nil {
		return s, nil
	}
	isQueueFull := h.waiters.Len() >= p.Limits.MaxWaiters
	switch {
	case hasCapacity && (h.needsDial(h.waiters.Len()+1) || isQueueFull && !p.Limits.OneSharedConn):
		return h.addSlot(), nil
	case isQueueFull:
		return nil, ErrTooManyWaiters
	case waiter != nil:
		h.pushWaiter(&h.waiters, waiter)
		h.updateDialTimer()
	}
	return nil, nil
}

// lockHost returns the host for key, which it creates if necessary, with its mutex locked.
func (p *Pool[K, C]) lockHost(key K) *host[K, C] {
	for {
		value, found := p.hosts.Load(key)
		if !found {
			value, _ = p.hosts.LoadOrStore(key, p.newHost(key))
		}
		h := value.(*host[K, C])
		h.mu.Lock()
		if !h.deleted {
			return h
		}
		h.mu.Unlock()
	}
}

func (p *Pool[K, C]) newHost(key K) *host[K, C] {
	h := &host[K, C]{pool: p, key: key, expectedUsers: 1}
	h.idleTimer = clock.NewFuncTimer(func() { h.closeIdle(p.Limits.IdleTimeout) })
	if p.MayShare != nil && p.MayShare(key) && !p.exclusiveKeys.contains(key) {
		h.expectedUsers = unknownUserLimit
	}
	return h
}

// CloseIdle closes the idle connections of all hosts, and those that become idle before the next Acquire.
func (p *Pool[K, C]) CloseIdle() {
	p.closingIdle.Store(true)
	for _, value := range p.hosts.Range {
		value.(*host[K, C]).closeIdle(0)
	}
}

// Cancel removes w from its queue, and reports whether it was queued.
func (w *Waiter[K, C]) Cancel() bool {
	if w.host == nil {
		return false
	}
	w.host.mu.Lock()
	defer w.host.mu.Unlock()
	if w.element == nil {
		return false
	}
	w.queue.Remove(w.element)
	w.element = nil
	return true
}
