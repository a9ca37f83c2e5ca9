// Package dispatcherref gives a server or a client a private, reference-counted dispatcher, unless
// it was given a shared one.
package dispatcherref

import (
	"log/slog"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
)

// ClientIdleTimeout is how long a client keeps its dispatcher between connections.
const ClientIdleTimeout = time.Second

// A Ref counts the references to a dispatcher. The zero value is ready, and safe
// for concurrent use.
type Ref struct {
	mu        sync.Mutex // guards the other fields
	refCount  int
	private   *dispatcher.Dispatcher
	idleTimer *time.Timer
}

// Acquire returns shared, or else a dispatcher that stays open until the matching Release.
func (r *Ref) Acquire(shared *dispatcher.Dispatcher, logger *slog.Logger) (_ *dispatcher.Dispatcher, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if shared == nil {
		if r.private == nil {
			r.private, err = dispatcher.New(&dispatcher.Options{Logger: logger})
			if err != nil {
				return nil, err
			}
		}
		shared = r.private
	}
	r.refCount++
	return shared, nil
}

// Release drops a reference. If it was the last, and Acquire is not called within idleTimeout, the
// private dispatcher is closed.
func (r *Ref) Release(idleTimeout time.Duration) {
	r.mu.Lock()
	r.refCount--
	unused := r.refCount == 0 && r.private != nil
	if unused && idleTimeout > 0 {
		if r.idleTimer == nil {
			r.idleTimer = time.AfterFunc(idleTimeout, r.CloseUnused)
		}
		r.idleTimer.Reset(idleTimeout)
	}
	r.mu.Unlock()
	if unused && idleTimeout == 0 {
		r.CloseUnused()
	}
}

// CloseUnused closes the private dispatcher now, if it has no references.
func (r *Ref) CloseUnused() { r.closeDispatcher(false) }

// Close closes the private dispatcher, even if it has references.
func (r *Ref) Close() { r.closeDispatcher(true) }

func (r *Ref) closeDispatcher(force bool) {
	r.mu.Lock()
	private := r.private
	if !force && r.refCount > 0 {
		private = nil
	} else {
		r.private = nil
	}
	r.mu.Unlock()
	if private != nil {
		_ = private.Close() // it cannot fail
	}
}
