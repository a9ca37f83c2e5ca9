package httpclient

import (
	"crypto/tls"
	"fmt"

	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/roundtrip"
)

// This file has the methods of a conn that uses HTTP/2.

// startHTTP2 passes the dialed stream to a ClientConn, and shares c with other requests.
func (c *conn) startHTTP2(state *tls.ConnectionState) error {
	t := c.transport
	c.getTracedConn() // concurrent requests only read it
	// If the stream is closed, the first send fails.
	_ = c.stream.SetWriteTimeout(t.getRoundTripConfig().ResponseTimeout)
	client, err := http2conn.NewClientConn(c.stream, state, t.http2Config, c)
	if err != nil {
		return fmt.Errorf("httpclient: %w: see Transport.HTTP2.PermitProhibitedCipherSuites", err)
	}
	c.extension.http2 = client
	c.isHTTP2 = true
	c.slot.Share()
	client.Start()
	return nil
}

// beginStream reports c to trace, and returns it in the form that an attempt takes.
func (c *conn) beginStream(policy *roundtrip.Policy) roundtrip.StreamConn {
	conn := roundtrip.StreamConn{Client: c.extension.http2, Pooled: c, Scheme: "http", Reused: c.extension.hasOpenedStream.Load() || c.extension.hasOpenedStream.Swap(true)}
	if c.secure {
		conn.Scheme = "https"
	}
	traceGotConn(policy.Trace, c, conn.Reused)
	return conn
}

// GetMaxUsers implements connpool.Conn.
func (c *conn) GetMaxUsers() int {
	if c.transport.DisableKeepAlives {
		return -1
	}
	return c.extension.http2.GetMaxStreams()
}

// HandleMaxStreamsChange implements http2conn.ClientOwner.
func (c *conn) HandleMaxStreamsChange() { c.slot.UpdateMaxUsers() }
