package net

import (
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
)

const (
	// bridgeGrace is how long a bridge waits for a Read or a Write whose connection has failed or is being aborted.
	bridgeGrace = 250 * time.Millisecond
	// maxWrapperDepth bounds the search for a wrapper's socket, in case wrappers form a cycle.
	maxWrapperDepth = 8
)

// A closeKind is how a stream ended, and so how its bridge closes the connection.
type closeKind uint8

const (
	closeKindGraceful  closeKind = iota // deliver the output, and then close
	closeKindImmediate                  // close within bridgeGrace, without TLS's close_notify
	closeKindReset                      // the same, with a reset if there is a TCP socket
)

// A bridgeCloser is the state of a bridge's close, which outlasts the stream while output is delivered.
type bridgeCloser struct {
	hasBegun     atomic.Bool // set before the stream's end of the pair is closed
	expediteOnce sync.Once
	expedited    chan struct{} // closed when the remaining output has only bridgeGrace
	done         chan struct{} // closed when the connection is

	serverCloseOnce sync.Once
	serverClosed    chan struct{} // closed by Server.Close

	isGuarded        atomic.Bool // Guard was called, under Server.Guarded
	hasGuardedOutput atomic.Bool // output was sent after that
	// These are set before hasBegun.
	waitsForPeer       atomic.Bool // see needsPeerClose
	sendsInvalidRecord atomic.Bool // after the output, if conn uses TLS

	lingerMu      sync.Mutex // guards resetsOnClose
	resetsOnClose bool
}

// beginClose closes the connection in the background, once its output is delivered or has made no progress for
// stallTimeout. Under needsPeerClose, it then waits if the output is incomplete. It must be called exactly once.
func (b *bridge) beginClose(kind closeKind, stallTimeout time.Duration) {
	b.closer.waitsForPeer.Store(b.needsPeerClose())
	b.closer.sendsInvalidRecord.Store(kind == closeKindReset && b.needsInvalidRecord())
	b.closer.hasBegun.Store(true)
	if kind != closeKindGraceful {
		b.expediteClose()
	}
	go func() {
		defer close(b.closer.done)
		if !b.output.waitUntilStalled(b.output.done, b.closer.expedited, stallTimeout) {
			select {
			case <-b.output.done:
			case <-time.After(bridgeGrace):
			}
		}
		switch {
		case !b.closer.waitsForPeer.Load():
		case kind == closeKindReset:
			b.waitForPeerClose(nil)
		default:
			b.waitForPeerClose(b.output.done)
		}
		if !errors.Is(b.output.getError(), io.EOF) {
			kind = closeKindReset
		}
		b.closeConn(kind)
	}()
}

// expediteClose limits the delivery of output after the stream's close to bridgeGrace.
func (b *bridge) expediteClose() { b.closer.expediteOnce.Do(func() { close(b.closer.expedited) }) }

// handleServerClose is expediteClose that also ends any wait for the peer.
func (b *bridge) handleServerClose() {
	b.expediteClose()
	b.closer.serverCloseOnce.Do(func() { close(b.closer.serverClosed) })
}

// waitForClose returns when the connection is closed, or its output has stalled.
func (b *bridge) waitForClose() { b.output.waitUntilStalled(b.closer.done, nil, bridgeGrace) }

func (b *bridge) closeConn(kind closeKind) {
	b.setResetOnClose(kind == closeKindReset)
	conn := b.conn
	if secure, ok := conn.(*tls.Conn); ok && kind != closeKindGraceful {
		conn = secure.NetConn() // its own Close would send close_notify, which marks the output as complete
	}
	// Neither error has a remedy.
	_ = conn.Close()
	_ = b.socket.Close()
}

func (d *bridgeDirection) recordProgress() { d.lastProgress.Store(int64(clock.Now())) }

// waitUntilStalled reports true when done is closed. It reports false when cancelled is, or when d has made no
// progress for timeout.
func (d *bridgeDirection) waitUntilStalled(done, cancelled <-chan struct{}, timeout time.Duration) bool {
	for remaining := timeout; remaining > 0; {
		select {
		case <-done:
			return true
		case <-cancelled:
			return false
		case <-time.After(remaining):
		}
		remaining = timeout - clock.Now().Sub(clock.Instant(d.lastProgress.Load()))
	}
	return false
}

// setResetOnClose sets whether closing the TCP socket below conn resets the peer. It does nothing if there is none.
func (b *bridge) setResetOnClose(reset bool) {
	b.closer.lingerMu.Lock()
	defer b.closer.lingerMu.Unlock()
	if b.closer.resetsOnClose == reset {
		return
	}
	b.closer.resetsOnClose = reset
	seconds := -1
	if reset {
		seconds = 0
	}
	if socket := findTCPSocket(b.conn); socket != nil {
		_ = socket.SetLinger(seconds) // it fails if the socket is closed
	}
}

// countUnreadOutput is sys.CountUnreadOutput for the TCP socket below conn. It returns zero if there is none.
func (b *bridge) countUnreadOutput() (unreadBytes int) {
	if socket := findTCPSocket(b.conn); socket != nil {
		_ = sys.WithDescriptor(socket, func(fd int) error { // it fails if the socket is closed
			unreadBytes = sys.CountUnreadOutput(fd)
			return nil
		})
	}
	return unreadBytes
}

// A tcpSocket is a *net.TCPConn, or a wrapper that embeds one.
type tcpSocket interface {
	syscall.Conn
	SetLinger(seconds int) error
}

// findTCPSocket returns the socket below conn's wrappers, or nil.
func findTCPSocket(conn stdnet.Conn) tcpSocket { return findWrappedConn[tcpSocket](conn) }

// findWrappedConn returns the first T among conn and the connections that it wraps, or the zero value.
func findWrappedConn[T any](conn stdnet.Conn) (zero T) {
	for depth := 0; conn != nil && depth < maxWrapperDepth; depth++ {
		if found, ok := conn.(T); ok {
			return found
		}
		conn = unwrapConn(conn)
	}
	return zero
}

// unwrapConn returns the connection that wrapper wraps, or nil. Most wrappers, such as netutil.LimitListener's, only
// embed a net.Conn, which hides SetLinger. Without a reset, nginx would take a truncated response as complete.
func unwrapConn(wrapper stdnet.Conn) stdnet.Conn {
	if w, ok := wrapper.(interface{ NetConn() stdnet.Conn }); ok {
		return w.NetConn()
	}
	value := reflect.Indirect(reflect.ValueOf(wrapper))
	if value.Kind() != reflect.Struct {
		return nil
	}
	for field, fieldValue := range value.Fields() {
		if field.Anonymous && field.Type == reflect.TypeFor[stdnet.Conn]() && field.IsExported() {
			inner, _ := reflect.TypeAssert[stdnet.Conn](fieldValue)
			return inner
		}
	}
	return nil
}

// closeBridge is BeforeClose for a stream that has a bridge.
func (c *conn) closeBridge(isTruncated bool) {
	kind := closeKindImmediate
	switch {
	case isTruncated:
		kind = closeKindReset
	case c.flags.closeState() == stateClosed:
		kind = closeKindGraceful
	case c.flags.has(flagResetOnClose):
		kind = closeKindReset
	}
	stallTimeout := c.config.lingerTimeout
	if timeout := time.Duration(c.writeTimeout.Load()); timeout > 0 {
		stallTimeout = min(stallTimeout, timeout)
	}
	c.config.bridge.beginClose(kind, stallTimeout)
}
