package net

import (
	stdnet "net"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

// An addrSide selects one of a connection's two addresses.
type addrSide uint8

const (
	sideLocal addrSide = iota
	sideRemote
)

// LocalAddr returns the local address. It is empty once the stream is closed.
func (s Stream) LocalAddr() stdnet.Addr { return s.lookupAddr(sideLocal) }

// RemoteAddr returns the peer's address. It makes a system call each time. The result is empty once the stream is
// closed or, on systems other than Linux, reset.
func (s Stream) RemoteAddr() stdnet.Addr { return s.lookupAddr(sideRemote) }

func (s Stream) lookupAddr(side addrSide) stdnet.Addr {
	fd, ok := s.acquire()
	if !ok {
		return &stdnet.TCPAddr{}
	}
	defer s.c.watch.Release()
	config := s.c.config
	switch header := config.getProxyHeader(); {
	case header != nil && side == sideLocal:
		return header.Destination
	case header != nil:
		return header.Source
	case config.bridge != nil:
		return config.lookupBridgeAddr(side)
	default:
		return config.lookupSocketAddr(fd, side)
	}
}

func (config *connConfig) lookupBridgeAddr(side addrSide) stdnet.Addr {
	b := config.bridge
	switch addrs := b.addrs.Load(); {
	case addrs != nil:
		return addrs[side]
	case !config.dialed:
		return unknownAddr{}
	case side == sideLocal:
		return resolveAddr(b.conn.LocalAddr())
	default:
		return resolveAddr(b.conn.RemoteAddr())
	}
}

func (config *connConfig) lookupSocketAddr(fd int, side addrSide) stdnet.Addr {
	lookup := sys.GetPeerName
	if side == sideLocal {
		lookup = unix.Getsockname
	}
	raw, _ := lookup(fd) // nil if it fails
	switch raw := raw.(type) {
	case *unix.SockaddrInet4:
		return &stdnet.TCPAddr{IP: raw.Addr[:], Port: raw.Port}
	case *unix.SockaddrInet6:
		return &stdnet.TCPAddr{IP: raw.Addr[:], Port: raw.Port, Zone: getZoneName(raw.ZoneId)}
	case *unix.SockaddrUnix:
		return &stdnet.UnixAddr{Net: "unix", Name: raw.Name}
	}
	if config.tcp {
		return &stdnet.TCPAddr{}
	}
	return &stdnet.UnixAddr{Net: "unix"}
}

func getZoneName(id uint32) string {
	if id == 0 {
		return ""
	}
	if device, err := stdnet.InterfaceByIndex(int(id)); err == nil {
		return device.Name
	}
	return strconv.Itoa(int(id))
}

// unknownAddr replaces a nil or unavailable address of a caller's listener or connection.
type unknownAddr struct{}

func (unknownAddr) Network() string { return "stream" }
func (unknownAddr) String() string  { return "" }

func resolveAddr(addr stdnet.Addr) stdnet.Addr {
	if addr == nil {
		return unknownAddr{}
	}
	return addr
}
