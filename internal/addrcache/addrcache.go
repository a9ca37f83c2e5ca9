// Package addrcache provides the net.Conn that hooks receive, which read its addresses after it is closed.
package addrcache

import (
	stdnet "net"

	"github.com/baton/baton/net"
)

// A Stream is a net.Stream that keeps its addresses after it is closed, as a standard net.Conn does.
type Stream struct {
	net.Stream
	local, remote stdnet.Addr
}

// NewStream looks up the addresses of s, which must be open.
func NewStream(s net.Stream) *Stream { return &Stream{s, s.LocalAddr(), s.RemoteAddr()} }

// LocalAddr returns the local address that NewStream found.
func (s *Stream) LocalAddr() stdnet.Addr { return s.local }

// RemoteAddr returns the peer's address that NewStream found.
func (s *Stream) RemoteAddr() stdnet.Addr { return s.remote }
