// Package backend is the contract between package coord, which holds all policy, and
// its stores. It is a separate package so that applications cannot use it.
package backend

import (
	"context"
	"errors"
	"net"
	"time"
)

// Package coord exports these, and documents them.
var (
	ErrUnavailable = errors.New("coord: the store is unavailable")
	ErrClosed      = net.ErrClosed
	ErrHeld        = errors.New("coord: the lock is already held")
	ErrFull        = errors.New("coord: the queue is full; send again later, or raise MaxDepth")
)

// A Store holds the state that instances share.
//
// Each method is atomic, uses the store's clock, and returns when its context ends. A transient error wraps
// [ErrUnavailable]. After such an error or a cancellation, the operation may still have taken effect. A store
// never retries, and shares no slice with its caller.
type Store interface {
	Values
	Locks
	Groups
	Channels
	Queues
	// LimitValidity returns how long a holder may rely on a lease or claim that was granted or renewed for
	// ttl. That is less than ttl if the store can lose it, and would then grant it again sooner.
	LimitValidity(ttl time.Duration) time.Duration
}

// Sealed is a store whose methods are hidden from applications. Only [Handle], and types that embed it,
// implement it.
type Sealed interface{ unwrap() Store }

// A Handle is an opaque reference to a [Store].
type Handle struct{ store Store }

func (h Handle) unwrap() Store { return h.store }

// NewHandle returns the handle of store.
func NewHandle(store Store) Handle { return Handle{store} }

// Unwrap returns the store that was passed to [NewHandle].
func Unwrap(s Sealed) Store { return s.unwrap() }

// A Key identifies an object in a [Store]. Kind is a lower-case word that package coord
// chooses, and the others may contain any bytes.
type Key struct{ App, Kind, Name string }

// Values are strings and counters.
type Values interface {
	Get(ctx context.Context, key Key) (value []byte, found bool, err error)
	Put(ctx context.Context, key Key, value []byte) error
	Delete(ctx context.Context, key Key) error
	// Add returns the new sum, or fails if it would overflow.
	Add(ctx context.Context, key Key, delta int64) (int64, error)
}

// Locks are leases that are granted to the first requester.
type Locks interface {
	// Lock returns a new token if the lock is free or held by request.Owner, so a request is safe to repeat.
	// Otherwise token is zero, and remaining is the time until the lock expires. While the store may have lost
	// the record of a holder, Lock also returns an error that wraps [ErrHeld].
	Lock(ctx context.Context, lock Key, request LeaseRequest) (token int64, remaining time.Duration, err error)
	// Extend sets a lock to expire ttl from now, if owner holds it.
	Extend(ctx context.Context, lock Key, owner string, ttl time.Duration) (held bool, err error)
	// Unlock releases a lock if owner holds it, and then publishes a notification.
	Unlock(ctx context.Context, lock Key, owner string) (held bool, err error)
	// GetLockData returns the Data of the holder's request, or "" if the lock is free.
	GetLockData(ctx context.Context, lock Key) (string, error)
}

// A LeaseRequest holds the parameters of a lease.
type LeaseRequest struct {
	Owner string // a nonce without spaces
	Data  string
	TTL   time.Duration
}

// Groups hold leases by ID, each of which is granted to the latest requester. A group publishes a notification
// when an ID changes owner or is unregistered, but not when it expires.
type Groups interface {
	// Register returns the requester's token, or zero if the request is rejected. The current owner keeps its
	// token. A new owner passes a token of zero, and is granted a new one. A former owner passes its token,
	// and is rejected if the current owner's is larger.
	Register(ctx context.Context, group Key, id string, request LeaseRequest, token int64) (int64, error)
	// Unregister ends a lease if owner holds it.
	Unregister(ctx context.Context, group Key, id, owner string) error
	// ListHolders lists the live leases, in any order.
	ListHolders(ctx context.Context, group Key) (Listing, error)
}

// A Listing is the content of a group.
type Listing struct {
	Holders []Holder
	// Epoch changes when the store may have lost leases. For IncompleteFor, their owners may still
	// register again.
	Epoch         string
	IncompleteFor time.Duration
}

// A Holder is a live lease in a group.
type Holder struct {
	ID, Data, Owner string
	Remaining       time.Duration
}

// Channels carry broadcasts, and the notifications of locks, groups and queues, which are empty messages under
// their keys. A notification may be lost or spurious.
type Channels interface {
	Publish(ctx context.Context, channel Key, message []byte) error
	// Subscribe does not block. It calls onReady whenever the subscription becomes active, initially and after
	// an outage, and onMessage with each message. Neither may block or call the store.
	Subscribe(key Key, onReady func(), onMessage func(message string)) (cancel func())
}
