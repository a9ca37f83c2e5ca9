package sys

import (
	"encoding/binary"
	"math"
	"net/netip"

	"golang.org/x/sys/unix"
)

// CountUnreadOutput returns zero once the peer of a stream socket has read all that was sent. For a
// TCP peer in another network namespace or on another host, it can only count unacknowledged bytes.
func CountUnreadOutput(fd int) int {
	queuedBytes, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ) // zero where it is not supported
	local, remote := getTCPAddr(fd, unix.Getsockname), getTCPAddr(fd, unix.Getpeername)
	if !remote.IsValid() {
		return int(queuedBytes)
	}
	return int(queuedBytes) + countUnreadInput(remote, local)
}

// getTCPAddr returns an invalid address for a unix socket, or if lookup fails.
func getTCPAddr(fd int, lookup func(int) (unix.Sockaddr, error)) netip.AddrPort {
	raw, _ := lookup(fd)
	switch raw := raw.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(raw.Addr), uint16(raw.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(raw.Addr).Unmap(), uint16(raw.Port))
	default:
		return netip.AddrPort{}
	}
}

// countUnreadInput returns the receive queue's size of the TCP socket with these addresses, or zero if
// sock_diag does not find it.
func countUnreadInput(local, remote netip.AddrPort) (unreadBytes int) {
	const (
		requestRemotePort, requestLocalAddr, requestRemoteAddr, requestCookie = 10, 12, 28, 48 // in struct inet_diag_req_v2
		responseState, responseReceiveQueue                                   = 1, 56          // in struct inet_diag_msg
	)
	request := [tcpRequestSize]byte{unix.AF_INET6, unix.IPPROTO_TCP}
	if local.Addr().Is4() {
		request[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request[tcpRequestPort:], local.Port())
	binary.BigEndian.PutUint16(request[requestRemotePort:], remote.Port())
	copy(request[requestLocalAddr:], local.Addr().AsSlice())
	copy(request[requestRemoteAddr:], remote.Addr().AsSlice())
	binary.NativeEndian.PutUint64(request[requestCookie:], math.MaxUint64) // INET_DIAG_NOCOOKIE
	_ = querySockDiag(0, request[:], func(socket []byte) bool {
		if socket[responseState] == unix.BPF_TCP_ESTABLISHED { // the lookup falls back to a listener
			unreadBytes = int(binary.NativeEndian.Uint32(socket[responseReceiveQueue:]))
		}
		return false
	})
	return unreadBytes
}
