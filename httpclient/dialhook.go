package httpclient

import (
	"context"
	"crypto/tls"
	"fmt"
	stdnet "net"

	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/net"
)

type dialFunc = func(ctx context.Context, network, addr string) (stdnet.Conn, error)

func (d *pendingDial) usesTLSHook() bool {
	return d.transport.DialTLSContext != nil && d.route.getFirstHop().Scheme == "https"
}

// selectHook returns the function that connects to the first hop, or nil for Baton's dialer.
func (d *pendingDial) selectHook() dialFunc {
	switch t := d.transport; {
	case d.usesTLSHook():
		return d.dialTLS
	case t.DialContext != nil:
		return rejectNilConn("DialContext", t.DialContext)
	case hasDialTrace(d.ctx):
		// httptrace passes these hooks to the standard dialer under a private context key. Only that
		// dialer can also hide them from the resolver's own connections.
		return (&stdnet.Dialer{Resolver: t.Resolver}).DialContext
	default:
		return nil
	}
}

// rejectNilConn returns a hook that fails if dial, the field called name, returns neither a connection nor an error.
func rejectNilConn(name string, dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (stdnet.Conn, error) {
		c, err := dial(ctx, network, addr)
		if c == nil && err == nil {
			err = fmt.Errorf("httpclient: the Transport.%s hook returned (nil, nil) for %s", name, addr)
		}
		return c, err
	}
}

// runHook connects with hook, and completes the dial. A hook may ignore its context, so a cancelled
// request does not wait for it. The slot counts against MaxConnsPerHost until the hook returns.
func (d *pendingDial) runHook(hook dialFunc) {
	ctx, cancel := context.WithDeadline(d.ctx, d.deadline)
	defer cancel()
	// As in net/http, hookCtx is not cancelled after the hook has returned: the connection may depend on it.
	hookCtx, cancelHook := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		cancelHook(context.Cause(ctx))
		d.reportResult(d.wrapFirstHopError(&stdnet.OpError{Op: "dial", Net: d.network, Err: context.Cause(ctx)}))
	})
	c, err := hook(hookCtx, d.network, d.addr)
	if !stop() {
		if err == nil {
			_ = c.Close() // the request already has its result
		}
		d.conn.unregister()
		return
	}
	var stream net.Stream
	if err == nil {
		stream, err = d.dialer.Adopt(c)
	}
	if stream.NetConn() != nil { // otherwise Adopt has closed c
		d.conn.extension = &connExtension{tracedConn: c}
	}
	d.finishConnect(stream, err)
}

// A tlsConn is a *tls.Conn, or the connection of another TLS library.
type tlsConn interface {
	ConnectionState() tls.ConnectionState
}

// dialTLS calls DialTLSContext, and completes the handshake if the hook has not.
func (d *pendingDial) dialTLS(ctx context.Context, network, addr string) (stdnet.Conn, error) {
	c, err := rejectNilConn("DialTLSContext", d.transport.DialTLSContext)(ctx, network, addr)
	secured, isTLS := c.(tlsConn)
	if err != nil || !isTLS {
		return c, err
	}
	err = traceTLSHandshake(ctx, func() (*tls.ConnectionState, error) {
		if handshaker, ok := c.(interface{ HandshakeContext(context.Context) error }); ok {
			err := handshaker.HandshakeContext(ctx)
			if err != nil {
				return nil, err
			}
		}
		return new(secured.ConnectionState()), nil
	})
	if err == nil && secured.ConnectionState().NegotiatedProtocol == http2conn.ALPNProtocol && (!d.route.mayUseHTTP2 || d.route.proxy != nil) {
		err = errUnexpectedHTTP2
	}
	if err != nil {
		_ = c.Close() // err is the cause
		return nil, err
	}
	return c, nil
}
