package httpclient

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
)

// This file selects between HTTP/1.1 and HTTP/2.

// streamWindowBytes is the default of HTTP2.MaxReceiveBufferPerStream. It is net/http's.
const streamWindowBytes = 4 << 20

// defaultPingInterval is the default of HTTP2.SendPingTimeout. Only tests change it.
var defaultPingInterval = 15 * time.Second

var errUnexpectedHTTP2 = errors.New(`httpclient: Transport.DialTLSContext negotiated "h2" for a connection that must use HTTP/1.1, ` +
	`because of Transport.Protocols, an upgrade or a proxy: remove it from the hook's NextProtos`)

func (t *Transport) allowsHTTP1() bool {
	return t.Protocols == nil || t.Protocols.HTTP1() || *t.Protocols == http.Protocols{}
}

func (t *Transport) negotiatesHTTP2() bool { return t.Protocols == nil || t.Protocols.HTTP2() }

// hasPriorKnowledge reports whether a connection without TLS uses HTTP/2.
func (t *Transport) hasPriorKnowledge() bool {
	return t.Protocols != nil && t.Protocols.UnencryptedHTTP2() && !t.Protocols.HTTP1()
}

// mayUseHTTP2 reports whether a request with this head and route may use HTTP/2.
func (t *Transport) mayUseHTTP2(head *http1.RequestHead, r route) bool {
	isEnabled := t.hasPriorKnowledge() && !r.isForwardedByProxy()
	if r.secure {
		isEnabled = t.negotiatesHTTP2() || isEnabled && t.DialTLSContext != nil // the hook may omit TLS
	}
	if !isEnabled || http1.HasValue(head.Header, "Upgrade") {
		return false
	}
	// Without a request body, only the writable response body of HTTP/1.1 can carry a tunnel's input.
	return head.Method != http.MethodConnect || head.Length != 0 || t.inherited.isSet || !t.allowsHTTP1()
}

// selectNextProtos returns the ALPN protocols to offer with config: the configured ones, adjusted to the permitted versions.
func (t *Transport) selectNextProtos(config *tls.Config, mayUseHTTP2 bool) []string {
	offersHTTP2 := mayUseHTTP2 && t.negotiatesHTTP2() && (t.http2Config.IsUsableWith(config) || !t.allowsHTTP1())
	if !offersHTTP2 && !slices.Contains(config.NextProtos, http2conn.ALPNProtocol) && (len(config.NextProtos) > 0 || t.inherited.isSet) {
		return config.NextProtos // HTTP/1.1 needs no entry
	}
	return http2conn.AdjustNextProtos(config.NextProtos, offersHTTP2, t.allowsHTTP1() || !offersHTTP2)
}

func (t *Transport) newHTTP2Config() *http2conn.ClientConfig {
	config := &http2conn.ClientConfig{Config: http2conn.NewConfig(streamWindowBytes, streamWindowBytes, t.getMaxHeaderBytes())}
	config.Local.EnablePush, config.WindowTimeout = 0, t.getRoundTripConfig().ResponseTimeout
	config.PingsSparingly = !t.inherited.isSet && (t.HTTP2 == nil || t.HTTP2.SendPingTimeout == 0)
	if config.PingsSparingly {
		config.PingInterval = defaultPingInterval
	}
	config.Apply(t.HTTP2)
	return config
}

// selectProtocol starts HTTP/2 on the dialed connection if that is its protocol, and informs the pool.
func (d *pendingDial) selectProtocol() error {
	t, c := d.transport, d.conn
	if !d.route.mayUseHTTP2 {
		return nil
	}
	var state *tls.ConnectionState
	if d.route.secure {
		state = c.stream.ConnectionState()
	}
	if state == nil && !t.hasPriorKnowledge() || state != nil && state.NegotiatedProtocol != http2conn.ALPNProtocol {
		c.slot.MarkExclusive()
		return nil
	}
	return c.startHTTP2(state)
}
