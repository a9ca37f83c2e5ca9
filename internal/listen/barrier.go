package listen

import (
	"sync"
	"sync/atomic"
)

// An AcceptBarrier keeps a server's clients in the listen backlog, where another process can still
// accept them, until it is known whether this process will serve. A nil barrier is open.
//
// Release changes it from pending to open or to closed, once. Independently, the server marks it
// ready, once.
type AcceptBarrier struct {
	readyOnce, releaseOnce sync.Once
	ready, released        chan struct{}
	open                   atomic.Bool
}

// NewAcceptBarrier returns a pending barrier.
func NewAcceptBarrier() *AcceptBarrier {
	return &AcceptBarrier{ready: make(chan struct{}), released: make(chan struct{})}
}

// Release opens b, or closes it permanently. Only the first call has an effect.
func (b *AcceptBarrier) Release(open bool) {
	b.releaseOnce.Do(func() {
		b.open.Store(open)
		close(b.released)
	})
}

// MarkReady records that the server is ready to accept. It returns a channel that Release closes.
func (b *AcceptBarrier) MarkReady() <-chan struct{} {
	b.readyOnce.Do(func() { close(b.ready) })
	return b.released
}

// Ready returns a channel that MarkReady closes.
func (b *AcceptBarrier) Ready() <-chan struct{} { return b.ready }

// IsOpen reports whether clients may be accepted.
func (b *AcceptBarrier) IsOpen() bool { return b == nil || b.open.Load() }
