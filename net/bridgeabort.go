package net

import (
	"crypto/tls"
	stdnet "net"
	"time"
)

// maxPeerCloseWait bounds the wait for a peer that would take a close as the end of truncated output. It exceeds the
// default read timeouts of nginx, 1 minute, and of Apache as Debian configures it, 5 minutes.
const maxPeerCloseWait = 6 * time.Minute

// recordSend precedes each send to the socket. Guard alone does not show that only the close delimits the output,
// because it is also called just before Abort, to have framed output delivered.
func (c *conn) recordSend() {
	if b := c.config.bridge; b != nil && b.closer.isGuarded.Load() {
		b.closer.hasGuardedOutput.Store(true)
	}
}

// needsPeerClose reports whether closing conn could make truncated output look complete, so that the peer must
// close first. Under TLS it does so when it reads the invalid record, and otherwise when its read times out.
func (b *bridge) needsPeerClose() bool {
	addrs := b.addrs.Load()
	if !b.closer.hasGuardedOutput.Load() || addrs == nil {
		return false
	}
	switch addrs[sideLocal].(type) {
	case *stdnet.TCPAddr, *stdnet.UnixAddr:
		return findTCPSocket(b.conn) == nil || findConnBelowTLS(b.conn) != nil
	default:
		return false // an in-memory peer is not a front end, and may have no timeout
	}
}

// needsInvalidRecord reports whether an abort must send invalidRecord, if conn uses TLS. The Close of a wrapper
// reaches that of its tls.Conn, whose close_notify would mark the output as complete.
func (b *bridge) needsInvalidRecord() bool {
	_, isUnwrapped := b.conn.(*tls.Conn)
	return !isUnwrapped || b.closer.hasGuardedOutput.Load()
}

// waitForPeerClose also returns when delivered is closed, after Server.Close, or after maxPeerCloseWait.
func (b *bridge) waitForPeerClose(delivered <-chan struct{}) {
	select {
	case <-b.input.done:
	case <-delivered:
	case <-b.closer.serverClosed:
	case <-time.After(maxPeerCloseWait):
	}
}

// A tlsConn is a *tls.Conn, or a wrapper that embeds one. ConnectionState alone would also match a wrapper that
// only forwards it.
type tlsConn interface {
	NetConn() stdnet.Conn
	VerifyHostname(host string) error
}

// findConnBelowTLS returns the connection that carries conn's TLS records, or nil if it finds no TLS.
func findConnBelowTLS(conn stdnet.Conn) stdnet.Conn {
	if secure := findWrappedConn[tlsConn](conn); secure != nil {
		return secure.NetConn()
	}
	return nil
}
