// Package requestctx is the context of a request to uwsgi.Server or thriftsrv.Server. Watching for a
// disconnect costs allocations and system calls, so it starts at the first call of Done, Err or AfterFunc.
package requestctx

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/reqtrack"
)

// A DisconnectNotifier reports that the client of a request has disconnected.
type DisconnectNotifier interface {
	// OnDisconnect registers f, which does not block, to be called once. A nil f unregisters it.
	OnDisconnect(f func()) error
}

// A Context is cancelled by a disconnect, the request's deadline, its parent or End.
// A server embeds it in its own per-request allocation. After Init it is safe for concurrent use.
type Context struct {
	tracker  *reqtrack.Tracker
	deadline *reqtrack.Deadline // nil for none
	parent   context.Context    // nil unless SetParent was called
	logAttrs reqtrack.LogAttrs

	mu       sync.Mutex         // guards notifier and ended, and serialises the creation of watched
	notifier DisconnectNotifier // nil after End or IgnoreDisconnect
	ended    bool
	watched  atomic.Pointer[cancelable] // nil until watch is called
}

type cancelable struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// Init must be called before c is used. deadline and notifier may be nil. c does not use notifier after End has
// returned, so the server may then reuse it for another request.
func (c *Context) Init(tracker *reqtrack.Tracker, deadline *reqtrack.Deadline, notifier DisconnectNotifier) {
	c.tracker, c.deadline, c.notifier = tracker, deadline, notifier
}

// SetParent replaces the server's base context as c's parent. It must be called directly after Init.
func (c *Context) SetParent(parent context.Context) { c.parent = c.deadline.AddLabel(parent) }

func (c *Context) getParent() context.Context {
	switch {
	case c.parent != nil:
		return c.parent
	case c.deadline != nil:
		return c.deadline.LabelContext()
	default:
		return c.tracker.BaseContext()
	}
}

// watch starts watching for a disconnect, and returns the context that implements cancellation.
func (c *Context) watch() context.Context {
	if watched := c.watched.Load(); watched != nil {
		return watched.ctx
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	watched := c.watched.Load()
	if watched == nil {
		watched = new(cancelable)
		watched.ctx, watched.cancel = withRevocableDeadline(c.getParent(), c.deadline)
		if c.ended || c.notifier != nil && c.notifier.OnDisconnect(watched.cancel) != nil {
			watched.cancel()
		}
		c.watched.Store(watched)
	}
	return watched.ctx
}

// releaseNotifier unregisters from c.notifier, and drops it. The caller must hold c.mu.
func (c *Context) releaseNotifier() {
	if c.notifier != nil && c.watched.Load() != nil {
		_ = c.notifier.OnDisconnect(nil) // the connection may be closed
	}
	c.notifier = nil
}

// IgnoreDisconnect is for a hijacked connection, where unread input may precede the client's FIN.
// From then on a disconnect does not cancel c, and the server's Close does.
func (c *Context) IgnoreDisconnect() {
	c.mu.Lock()
	c.releaseNotifier()
	c.mu.Unlock()
	stop := context.AfterFunc(c.tracker.CloseContext(), func() { c.End() })
	c.AfterFunc(func() { stop() })
}

// End cancels c. It reports whether a disconnect had cancelled c before, which the handler may have observed.
func (c *Context) End() (disconnected bool) {
	c.mu.Lock()
	c.ended = true
	c.releaseNotifier()
	watched := c.watched.Load()
	c.mu.Unlock()
	if watched != nil {
		disconnected = errors.Is(watched.ctx.Err(), context.Canceled) && c.getParent().Err() == nil
		watched.cancel()
	}
	return disconnected
}

// Deadline returns the earlier of the request's deadline and the parent's.
func (c *Context) Deadline() (deadline time.Time, ok bool) {
	deadline, ok = c.getParent().Deadline()
	if at := c.deadline.At(); at != 0 && (!ok || at.Time().Before(deadline)) {
		return at.Time(), true
	}
	return deadline, ok
}

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.watch().Done() }

// Err implements context.Context.
func (c *Context) Err() error { return c.watch().Err() }

// AfterFunc prevents the context package from starting a goroutine for each derived context.
func (c *Context) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.watch(), f) }

// Value implements context.Context. It does not start watching.
func (c *Context) Value(key any) any {
	switch key.(type) {
	case drainKey:
		return c.tracker.Draining()
	case reqtrack.LogAttrsKey:
		return &c.logAttrs
	}
	if watched := c.watched.Load(); watched != nil {
		return watched.ctx.Value(key) // context.Cause finds the cancellation through Value
	}
	return c.getParent().Value(key)
}

// String prevents fmt from reading the fields, which other goroutines may be writing.
func (c *Context) String() string { return "baton request context" }
