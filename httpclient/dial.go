package httpclient

import (
	"cmp"
	"context"
	"crypto/tls"
	stdnet "net"
	"net/url"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/net"
)

func getDefaultPort(scheme string) string {
	switch scheme {
	case "http", "": // net/http documents that a proxy without a scheme uses http
		return "80"
	case "https":
		return "443"
	case "socks5", "socks5h":
		return "1080"
	}
	return ""
}

func formatHostPort(u *url.URL) string {
	return stdnet.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), getDefaultPort(u.Scheme)))
}

// dial opens a connection for r, stores it in the empty slot, and calls done exactly once. An HTTP/1.1 stream is detached.
// After an error the slot is removed. Without a hook it uses no goroutine while it connects, and a worker for the
// handshakes.
func (t *Transport) dial(ctx context.Context, r route, slot *poolSlot, done func(error)) {
	active, err := t.dispatcherRef.Acquire(t.Dispatcher, t.Logger)
	if err != nil {
		slot.Remove()
		done(err)
		return
	}
	timeout := limit.ResolveDuration(t.DialTimeout, 30*time.Second)
	slot.Conn = &conn{transport: t, slot: slot, secure: r.secure, detached: true}
	d := &pendingDial{
		transport: t, route: r, conn: slot.Conn, ctx: ctx, deadline: time.Now().Add(timeout), done: done,
		network: cmp.Or(t.Network, "tcp"), addr: cmp.Or(t.Addr, formatHostPort(r.getFirstHop())),
		dialer: &net.Dialer{
			Dispatcher: active, Logger: t.Logger, Resolver: t.Resolver, Timeout: timeout,
			MaxInput: max(t.getMaxHeaderBytes(), limit.DefaultMaxInput), // a small MaxResponseHeaderBytes must not limit the size of a read
		},
	}
	if r.mayUseHTTP2 {
		d.dialer.MaxInput = max(d.dialer.MaxInput, t.http2Config.GetMaxInputBytes())
	}
	if hook := d.selectHook(); hook != nil {
		go d.runHook(hook)
	} else {
		d.dialer.Start(ctx, d.network, d.addr, d.finishConnect)
	}
}

// A pendingDial is one call of Transport.dial.
type pendingDial struct {
	transport     *Transport
	route         route
	conn          *conn
	ctx           context.Context // the request's
	deadline      time.Time       // from DialTimeout
	network, addr string
	dialer        *net.Dialer // a separate allocation, because the stream retains it, and must not retain ctx
	done          func(error)
}

// finishConnect takes the result of connecting to the first hop, and completes the dial.
func (d *pendingDial) finishConnect(stream net.Stream, err error) {
	d.conn.stream = stream
	err = d.wrapFirstHopError(err)
	if err == nil && (d.route.secure || d.route.proxy != nil) {
		err = d.runHandshakes()
	}
	if err == nil {
		// The handler is exempt from the worker limit, because user code may be waiting for what it reads.
		err = stream.SetUncapped(true)
	}
	if err == nil {
		err = d.selectProtocol()
	}
	if err != nil {
		_ = stream.Abort() // it is the zero Stream if the connect failed
		d.conn.unregister()
	}
	d.reportResult(err)
}

// reportResult calls done. As in net/http, the cause of a cancelled request replaces err.
func (d *pendingDial) reportResult(err error) {
	if err != nil {
		err = cmp.Or(context.Cause(d.ctx), err)
	}
	d.done(err)
}

// wrapFirstHopError marks err, which may be nil, as net/http does if the first hop is a proxy.
func (d *pendingDial) wrapFirstHopError(err error) error {
	if err == nil || d.route.proxy == nil {
		return err
	}
	return &stdnet.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
}

// runHandshakes runs the proxy and TLS handshakes that the route needs.
func (d *pendingDial) runHandshakes() error {
	ctx, cancel := context.WithDeadline(d.ctx, d.deadline)
	defer cancel()
	r := d.route
	if firstHop := r.getFirstHop(); firstHop.Scheme == "https" && !d.usesTLSHook() {
		err := d.startTLS(ctx, firstHop, r.mayUseHTTP2 && r.proxy == nil)
		if err != nil {
			return d.wrapFirstHopError(err)
		}
	}
	if r.proxy == nil || r.isForwardedByProxy() {
		return nil
	}
	err := d.transport.openTunnel(ctx, d.conn.stream, r)
	if err != nil || !r.secure {
		return err
	}
	return d.startTLS(ctx, r.getOrigin(), r.mayUseHTTP2)
}

func (d *pendingDial) startTLS(ctx context.Context, peer *url.URL, mayUseHTTP2 bool) error {
	t, stream := d.transport, d.conn.stream
	config := cmp.Or(t.TLSConfig.Clone(), new(tls.Config))
	config.ServerName, config.NextProtos = cmp.Or(config.ServerName, peer.Hostname()), t.selectNextProtos(config, mayUseHTTP2)
	if timeout := t.inherited.tlsHandshakeTimeout; timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, roundtrip.ErrTLSHandshakeTimeout)
		defer cancel()
	}
	d.conn.extension = nil // a hook's connection now carries only ciphertext
	return traceTLSHandshake(ctx, func() (*tls.ConnectionState, error) {
		err := stream.StartTLS(ctx, config)
		if err != nil {
			return nil, roundtrip.UnwrapStreamError(err)
		}
		return stream.ConnectionState(), nil
	})
}
