package uwsgi

import (
	"context"
	"errors"
	stdnet "net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/internal/addrcache"
	"github.com/baton/baton/net"
)

// A connTracker implements Server.ConnContext, Server.ConnState and the base context of each listener.
// A server that has none of those does not call it, and so keeps no record of its connections.
type connTracker struct {
	connContext func(context.Context, stdnet.Conn) context.Context // may be nil
	connState   func(stdnet.Conn, http.ConnState)                  // may be nil
	stdServer   *http.Server

	conns sync.Map // from net.Stream to *trackedConn

	mu            sync.Mutex      // guards the remaining fields
	listenerCount int             // of calls of addListener
	commonBase    context.Context // the base context of every connection, or nil if that depends on its listener
}

// A trackedConn is in one of the states of http.ConnState, after stateUnannounced. The stream's
// task makes each transition, except that Hijack makes its own, while the task is in the handler.
//
//	unannounced  -> new       the stream has opened, and its base context is known
//	new, idle    -> active    a request has begun to arrive
//	active       -> idle      the response has been sent, and the connection is kept
//	active       -> hijacked  Hijack; this is final
//	any other    -> closed    the stream has closed
//
// An HTTP/2 connection is active while it has a handler, so its requests make those transitions, under mu.
type trackedConn struct {
	tracker *connTracker
	stream  net.Stream
	conn    stdnet.Conn     // what the hooks receive
	ctx     context.Context // the parent of its requests' contexts, or nil for Server.BaseContext
	state   atomic.Int32    // an http.ConnState

	mu          sync.Mutex // orders the transitions of concurrent requests, and the one to closed
	streamCount int        // of HTTP/2 requests whose task is running
}

const stateUnannounced http.ConnState = -1

// configureConnTracker connects s.connTracker to the net.Servers, if a hook needs it.
func (s *Server) configureConnTracker() {
	if s.ConnContext == nil && s.ConnState == nil && s.getBaseContextFunc() == nil {
		return
	}
	t := &s.connTracker
	t.connContext, t.connState, t.stdServer = s.ConnContext, s.ConnState, s.config.stdServer
	t.commonBase = s.BaseContext
	if t.commonBase == nil {
		t.commonBase = context.Background()
	}
	s.config.connTracker = t
	for _, netServer := range []*net.Server{&s.uwsgiServer, &s.httpServer} {
		netServer.OnOpen, netServer.OnClose = t.handleOpen, t.handleClose
	}
}

// addListener returns the handler for a listener that has its own base context.
func (t *connTracker) addListener(base context.Context, next net.Handler) net.Handler {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listenerCount++
	t.commonBase = base
	if t.listenerCount > 1 {
		t.commonBase = nil
	}
	return net.HandlerFunc(func(s net.Stream) error {
		if c := t.findConn(s); c.getState() == stateUnannounced {
			if err := c.reportNewConn(base, true); err != nil {
				return err
			}
		}
		return next.ServeStream(s)
	})
}

// handleOpen is net.Server.OnOpen. That does not identify the listener, so if the
// base context depends on it, the listener's handler announces the connection.
func (t *connTracker) handleOpen(s net.Stream) error {
	c := &trackedConn{tracker: t, stream: s, conn: s.NetConn()}
	if c.conn == nil {
		c.conn = addrcache.NewStream(s)
	}
	c.state.Store(int32(stateUnannounced))
	t.conns.Store(s, c)
	t.mu.Lock()
	base, isListenerBase := t.commonBase, t.listenerCount > 0
	t.mu.Unlock()
	if base == nil {
		return nil
	}
	return c.reportNewConn(base, isListenerBase)
}

// handleClose is net.Server.OnClose.
func (t *connTracker) handleClose(s net.Stream) {
	c := t.findConn(s)
	t.conns.Delete(s)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.getState() == stateUnannounced {
		c.setState(http.StateNew)
	}
	if c.getState() != http.StateHijacked {
		c.setState(http.StateClosed)
	}
}

// findConn may be called from handleOpen until handleClose.
func (t *connTracker) findConn(s net.Stream) *trackedConn {
	c, _ := t.conns.Load(s)
	return c.(*trackedConn)
}

// reportNewConn calls ConnContext, and reports StateNew. isListenerBase is set unless base is Server.BaseContext.
func (c *trackedConn) reportNewConn(base context.Context, isListenerBase bool) error {
	if t := c.tracker; t.connContext != nil {
		c.ctx = t.connContext(context.WithValue(base, http.ServerContextKey, t.stdServer), c.conn)
		if c.ctx == nil {
			return errors.New("uwsgi: Server.ConnContext returned nil")
		}
	} else if isListenerBase {
		c.ctx = base
	}
	c.setState(http.StateNew)
	return nil
}

func (c *trackedConn) getState() http.ConnState { return http.ConnState(c.state.Load()) }

// setState calls ConnState, unless c is in state already.
func (c *trackedConn) setState(state http.ConnState) {
	previous := http.ConnState(c.state.Swap(int32(state)))
	if previous != state && c.tracker.connState != nil {
		c.tracker.connState(c.conn, state)
	}
}

// enterIdle is called after a response that does not close the connection. It returns the result of ServeStream.
func (c *trackedConn) enterIdle() error {
	if c.getState() == http.StateHijacked {
		return nil
	}
	// The hook may end the process, so a deferred response is sent first. This fails if the response was aborted.
	if _, err := c.stream.Write(nil); err != nil {
		return err
	}
	c.setState(http.StateIdle)
	return nil
}

// addStreams changes the number of HTTP/2 requests by delta, and reports the resulting state.
func (c *trackedConn) addStreams(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamCount += delta
	switch {
	case c.getState() == http.StateClosed:
	case c.streamCount > 0:
		c.setState(http.StateActive)
	default:
		c.setState(http.StateIdle)
	}
}

// enterHijacked returns the connection for Hijack. That is the one which the hooks
// have, unless it is a listener's own, from which the stream has read ahead.
func (c *trackedConn) enterHijacked() stdnet.Conn {
	c.setState(http.StateHijacked)
	if conn, ok := c.conn.(*addrcache.Stream); ok {
		return conn
	}
	return c.stream
}
