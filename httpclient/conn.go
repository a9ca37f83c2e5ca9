package httpclient

import (
	"errors"
	stdnet "net"
	"sync/atomic"

	"github.com/baton/baton/internal/connpool"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/net"
)

type (
	poolSlot   = connpool.Slot[hostKey, *conn]
	poolWaiter = connpool.Waiter[hostKey, *conn]
)

var errInputAfterResponse = errors.New("httpclient: the server closed the connection, or sent data, after the response")

// closedSentinel is the final value of conn.request.
var closedSentinel = new(asyncRequest)

// A conn is a pooled connection. It is its stream's handler while it is idle, so that a close
// by the server is detected before reuse, and while Send uses it. RoundTrip detaches the
// stream, and reads it on the caller's goroutine. In HTTP/2 the handler is always extension.http2.
type conn struct {
	transport *Transport
	slot      *poolSlot
	stream    net.Stream
	// extension is nil until a dial hook, a trace or HTTP/2 needs it, which keeps an idle conn within 64 bytes.
	// Only the connection's current user sets it.
	extension *connExtension

	// request receives the stream's input.
	//
	//	nil     -> request         Send starts an attempt
	//	request -> nil             its response has ended
	//	any     -> closedSentinel  HandleClose
	request      atomic.Pointer[asyncRequest]
	unregistered atomic.Bool
	secure       bool // the origin server's scheme is https
	detached     bool // accessed only by the connection's current user
	isHTTP2      bool // constant after the dial
}

type connExtension struct {
	tracedConn      stdnet.Conn // httptrace.GotConnInfo.Conn
	http2           *http2conn.ClientConn
	hasOpenedStream atomic.Bool
}

// getAttemptConn returns c in the form that an attempt takes.
func (c *conn) getAttemptConn() roundtrip.Conn {
	return roundtrip.Conn{Stream: c.stream, Pooled: c, Reused: c.slot.IsReused(), TLS: c.secure}
}

// hasNoBufferedInput reports whether the stream has received neither EOF nor unsolicited data.
func (c *conn) hasNoBufferedInput() bool {
	input, err := c.stream.Pending()
	return len(input) == 0 && err == nil
}

// probeIdle reads the socket without blocking, and reports whether it has neither EOF nor unsolicited data.
// It is needed where such input may not be buffered: after a read that was limited to the body's length,
// or while the stream is detached.
func (c *conn) probeIdle() bool {
	var extraByte [1]byte
	n, err := c.stream.TryRead(extraByte[:])
	return n == 0 && err == nil
}

// tryDetach takes the stream from its handler, and reports whether it is usable for a request.
func (c *conn) tryDetach() bool {
	c.detached = true
	return c.stream.Detach() == nil && c.probeIdle()
}

// attachNewStream makes c the handler of a stream that was just dialed.
func (c *conn) attachNewStream() {
	c.detached = false
	if c.stream.Attach(c) != nil {
		c.HandleClose() // the stream was closed while it had no handler
	}
}

// ServeStream implements net.Handler. Any input on an idle connection closes it.
func (c *conn) ServeStream(net.Stream) error {
	if request := c.request.Load(); request != nil {
		request.receiveResponse(c)
	} else {
		c.Close()
	}
	return nil
}

// HandleClose fails the request that is waiting for a response, if any. It is not concurrent with ServeStream.
func (c *conn) HandleClose() {
	c.unregister()
	if request := c.request.Swap(closedSentinel); request != nil {
		request.endRead(net.ErrClosed)
	}
}

// Release implements roundtrip.PooledConn.
func (c *conn) Release() error {
	if !c.isHTTP2 && c.detached {
		c.detached = false
		if !c.probeIdle() || c.stream.Attach(c) != nil {
			c.Close()
			return errInputAfterResponse
		}
	}
	return c.slot.Release()
}

// RemoveFromPool implements roundtrip.PooledConn.
func (c *conn) RemoveFromPool() { c.slot.Remove() }

// Close implements roundtrip.PooledConn and connpool.Conn.
func (c *conn) Close() {
	if c.isHTTP2 {
		c.extension.http2.Close()
	} else {
		c.CloseSocket()
	}
}

// CloseSocket implements http2conn.ClientOwner.
func (c *conn) CloseSocket() {
	_ = c.stream.Close() // it may already be closed
	c.unregister()
}

// unregister frees c's pool slot and dispatcher reference, once.
func (c *conn) unregister() {
	if !c.unregistered.Swap(true) {
		c.slot.Remove()
		c.transport.dispatcherRef.Release(dispatcherref.ClientIdleTimeout)
	}
}
