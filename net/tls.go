package net

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A tlsLayer puts crypto/tls between a stream and its socket. It is the net.Conn below the tls.Conn. It is used
// only while the watch is acquired.
type tlsLayer struct {
	conn  *tls.Conn
	c     *conn
	fd    int
	lower *tlsLayer // for TLS through a TLS proxy; nil if the socket is next

	renegotiation *renegotiationTracker // nil unless Config.Renegotiation allows one

	// Only the lowest layer uses this group.
	wireMu       sync.Mutex     // guards c.out.wire, batch and controlBytes; see conn.lockWire
	batch        *buffer.Buffer // collects the records during writeBatch
	wireBytes    atomic.Int64   // the length of c.out.wire; stored under wireMu
	controlBytes int32          // the size of the handshake and alert records queued since wire was last empty
	encrypting   atomic.Bool    // send is in crypto/tls, and it or its caller will flush the records

	// c.readMu guards the remaining fields.
	handshakeDone     bool           // the first handshake has succeeded or failed
	handshakeDeadline clock.Instant  // reads block until this; zero outside a handshake
	socketDrained     bool           // a short read has just emptied the socket
	err               error          // why input ended
	readAhead         *buffer.Buffer // records that crypto/tls has not read yet, from readAheadStart on; nil if there are none
	readAheadStart    int
}

// wouldBlockError is the one kind of error that crypto/tls does not make permanent.
type wouldBlockError struct{}

func (wouldBlockError) Error() string   { return "net: the call would block" }
func (wouldBlockError) Timeout() bool   { return false }
func (wouldBlockError) Temporary() bool { return true }

// StartTLS runs a client handshake, after which the stream reads and writes plaintext. config needs a ServerName.
// The stream must be detached, with no input pending. If ctx ends first, the stream is closed.
//
// If config.Renegotiation is set, the read that encounters a renegotiation blocks until that
// ends, even TryRead. Dialer.Timeout and the stream's read limits bound it.
func (s Stream) StartTLS(ctx context.Context, config *tls.Config) error {
	stop := context.AfterFunc(ctx, s.closeNow)
	err := s.withDescriptor("handshake", func(c *conn, fd int) error {
		c.readMu.Lock()
		defer c.readMu.Unlock()
		if len(c.in.pending()) > 0 {
			return fmt.Errorf("the peer sent %d bytes before the TLS handshake", len(c.in.pending()))
		}
		layer := &tlsLayer{c: c, fd: fd, lower: c.tls.Load()}
		layer.conn = tls.Client(layer, config)
		if config.Renegotiation != tls.RenegotiateNever {
			layer.renegotiation = new(renegotiationTracker)
		}
		if err := c.pushTLSLayer(fd, layer); err != nil {
			return err
		}
		c.in.drained = false
		return layer.handshake(clock.Never)
	})
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// pushTLSLayer flushes the output that precedes the handshake, and makes layer the top layer. The caller must hold
// readMu.
func (c *conn) pushTLSLayer(fd int, layer *tlsLayer) error {
	c.writeMu.Lock()
	defer c.unlockWrite()
	if err := c.flushLocked(fd, sendBlocking); err != nil {
		return err
	}
	c.tls.Store(layer)
	return nil
}

// ConnectionState returns the state of TLS, or nil without TLS.
func (s Stream) ConnectionState() (state *tls.ConnectionState) {
	_ = s.withDescriptor("get", func(c *conn, _ int) error { // a closed stream has none
		if layer := c.tls.Load(); layer != nil {
			state = new(layer.conn.ConnectionState())
		} else if b := c.config.bridge; b != nil {
			state = b.getTLSState()
		}
		return nil
	})
	return state
}

func (c *conn) acceptTLS(fd int) {
	layer := &tlsLayer{c: c, fd: fd}
	layer.conn = tls.Server(layer, c.config.tlsConfig)
	c.tls.Store(layer)
}

// needsHandshake reports whether the next read runs the server's handshake. The caller must hold readMu.
func (c *conn) needsHandshake() bool {
	layer := c.tls.Load()
	return layer != nil && !layer.handshakeDone
}

// handshake blocks, since crypto/tls cannot resume one.
func (l *tlsLayer) handshake(deadline clock.Instant) error {
	l.handshakeDeadline = deadline
	defer func() { l.handshakeDone, l.handshakeDeadline = true, 0 }()
	return l.conn.Handshake()
}

func (l *tlsLayer) runServerHandshake() (err error) {
	defer recoverAsError(&err)
	return l.handshake(clock.Now().Add(l.c.config.handshakeTimeout))
}

// beginRenegotiation makes reads block, because crypto/tls would keep errWouldBlock
// as the handshake's permanent error. The caller must hold c.readMu.
func (l *tlsLayer) beginRenegotiation() {
	if !l.handshakeDone || l.renegotiation.active {
		return
	}
	timeout := l.c.config.handshakeTimeout
	if readTimeout := time.Duration(l.c.readTimeout.Load()); readTimeout > 0 {
		timeout = min(timeout, readTimeout)
	}
	l.renegotiation.active, l.handshakeDeadline = true, clock.Now().Add(timeout)
}

// trackRenegotiation takes the bytes that crypto/tls reads, and ends the blocking mode.
func (l *tlsLayer) trackRenegotiation(input []byte) {
	l.renegotiation.scanInput(input)
	if l.handshakeDone && !l.renegotiation.active {
		l.handshakeDeadline = 0
	}
}

// receive decrypts what has arrived, without waiting. Bytes that crypto/tls has
// buffered raise no event, so only errWouldBlock shows that none remain.
func (l *tlsLayer) receive(p []byte) (n int, drained bool, err error) {
	if l.err != nil {
		return 0, false, l.err
	}
	if !l.handshakeDone {
		// A client that has sent nothing must not occupy a worker.
		var firstByte [1]byte
		if _, errno := sys.Peek(l.fd, firstByte[:]); errno == syscall.EAGAIN {
			return 0, true, errWouldBlock
		}
		if err := l.runServerHandshake(); err != nil {
			if getPlainHTTPConn(err) != nil {
				_, _ = sys.Send(l.fd, []byte(plainHTTPResponse), false) // it fails if the peer has disconnected
			}
			return 0, false, wrapHandshakeError(err)
		}
	}
	for layer := l; layer != nil; layer = layer.lower {
		layer.socketDrained = false
	}
	for n < len(p) && err == nil {
		var more int
		more, err = l.conn.Read(p[n:])
		n += more
	}
	drained = err == errWouldBlock
	if !drained {
		l.err = err // crypto/tls returns the error of a post-handshake message only once
	}
	if n > 0 {
		err = nil
	}
	return n, drained, err
}

// wrapHandshakeError adds to the error of a server's handshake the text that net/http logs, on which programs filter.
// It returns io.EOF unchanged.
func wrapHandshakeError(err error) error {
	if err == io.EOF {
		return err
	}
	return fmt.Errorf("TLS handshake error: %w", err)
}

const plainHTTPResponse = "HTTP/1.0 400 Bad Request\r\n\r\nThis port requires TLS, and received plain HTTP: use https://\n"

// getPlainHTTPConn returns the connection below TLS if handshakeErr shows that the client sent plain HTTP, or nil.
func getPlainHTTPConn(handshakeErr error) stdnet.Conn {
	if e, ok := errors.AsType[tls.RecordHeaderError](handshakeErr); ok && 'A' <= e.RecordHeader[0] && e.RecordHeader[0] <= 'Z' {
		return e.Conn
	}
	return nil
}

func (l *tlsLayer) Read(p []byte) (n int, err error) {
	for {
		n, err = l.readLower(p)
		if l.renegotiation != nil {
			l.trackRenegotiation(p[:n])
		}
		if err != errWouldBlock || l.handshakeDeadline == 0 {
			return n, err
		}
		remaining := l.handshakeDeadline.Sub(clock.Now())
		if remaining <= 0 {
			return 0, os.ErrDeadlineExceeded
		}
		err = l.c.watch.Wait(poller.Readable, remaining)
		if err != nil {
			return 0, err
		}
	}
}

func (l *tlsLayer) readLower(p []byte) (int, error) {
	if l.lower != nil {
		n, _, err := l.lower.receive(p)
		return n, err
	}
	if l.readAhead == nil && len(p) >= maxRecordBytes/2 && l.c.flags.has(flagMultiplexed) {
		// crypto/tls expects a large record, and would make one system call for each.
		l.readAhead = buffer.Get(recordBatchBytes)
		n, err := l.readSocket(l.readAhead.Available())
		l.readAhead.Extend(n)
		if err != nil {
			l.releaseReadAhead()
			return 0, err
		}
	}
	if l.readAhead == nil {
		return l.readSocket(p)
	}
	n := copy(p, l.readAhead.B[l.readAheadStart:])
	l.readAheadStart += n
	if l.readAheadStart == len(l.readAhead.B) {
		l.releaseReadAhead()
	}
	return n, nil
}

func (l *tlsLayer) releaseReadAhead() {
	l.readAhead.Release()
	l.readAhead, l.readAheadStart = nil, 0
}

func (l *tlsLayer) readSocket(p []byte) (int, error) {
	if l.socketDrained {
		l.socketDrained = false
		return 0, errWouldBlock
	}
	n, errno := sys.Recv(l.fd, p)
	switch {
	case n > 0:
		l.socketDrained = l.c.isDrainedByRead(n, p)
		return n, nil
	case errno == syscall.EAGAIN:
		return 0, errWouldBlock
	case errno == 0 && l.c.flags.has(flagPeerReset):
		return 0, os.NewSyscallError("read", syscall.ECONNRESET)
	case errno == 0:
		return 0, l.c.getEOFError()
	default:
		return 0, os.NewSyscallError("read", errno)
	}
}

// sendCloseNotify sends the close_notify alert, if the stream uses TLS.
func (c *conn) sendCloseNotify() {
	if layer := c.tls.Load(); layer != nil {
		_ = layer.conn.CloseWrite() // it fails if the peer has disconnected, or the handshake is incomplete
	}
}

// The Stream implements the deadlines, and closes the socket.

func (l *tlsLayer) Close() error                     { return nil }
func (l *tlsLayer) SetDeadline(time.Time) error      { return nil }
func (l *tlsLayer) SetReadDeadline(time.Time) error  { return nil }
func (l *tlsLayer) SetWriteDeadline(time.Time) error { return nil }
func (l *tlsLayer) LocalAddr() stdnet.Addr           { return l.c.stream().LocalAddr() }
func (l *tlsLayer) RemoteAddr() stdnet.Addr          { return l.c.stream().RemoteAddr() }
