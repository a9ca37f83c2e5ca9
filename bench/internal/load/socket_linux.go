// Package load generates requests with direct system calls, to minimize the generator's CPU time, and
// validates every response.
package load

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// An Exchange is a request and its expected response.
type Exchange struct {
	Request  []byte
	Response []byte
}

func (e *Exchange) checkResponse(got []byte) error {
	if !bytes.Equal(got, e.Response) {
		return fmt.Errorf("%w: got %d bytes %.200q, expected %d bytes %.200q", ErrUnexpectedResponse, len(got), got, len(e.Response), e.Response)
	}
	return nil
}

// ioTimeout bounds each blocking call, so that an unresponsive server cannot hang the harness.
var ioTimeout = unix.Timeval{Sec: 10}

// dial returns a blocking socket or, with SOCK_NONBLOCK in flags, one whose connect may be in progress.
func dial(addr net.Addr, flags int) (fd int, err error) {
	family, sockaddr, socketType := unix.AF_UNIX, unix.Sockaddr(&unix.SockaddrUnix{Name: addr.String()}), unix.SOCK_STREAM
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		host, port := ip.AddrPort().Addr().Unmap(), int(ip.AddrPort().Port())
		family, sockaddr = unix.AF_INET6, (&unix.SockaddrInet6{Port: port, Addr: host.As16()})
		if host.Is4() {
			family, sockaddr = unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: host.As4()}
		}
	}
	if addr.Network() == "udp" {
		socketType = unix.SOCK_DGRAM
	}
	fd, err = unix.Socket(family, socketType|flags|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if addr.Network() == "tcp" {
		// Closing with a reset leaves no TIME_WAIT entries to slow later rounds.
		err = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	if err == nil {
		_, err = retryOnEINTR(func() (int, error) { return 0, unix.Connect(fd, sockaddr) })
	}
	if err != nil && !errors.Is(err, unix.EISCONN) && !errors.Is(err, unix.EINPROGRESS) {
		return -1, errors.Join(os.NewSyscallError("connect", err), unix.Close(fd))
	}
	return fd, nil
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func sendAll(fd int, p []byte) error {
	for len(p) > 0 {
		n, err := retryOnEINTR(func() (int, error) { return unix.Write(fd, p) })
		if err != nil {
			return os.NewSyscallError("write", err)
		}
		p = p[n:]
	}
	return nil
}

// dialAndSend connects to addr and sends request.
func dialAndSend(addr net.Addr, request []byte) (fd int, err error) {
	fd, err = dial(addr, 0)
	if err != nil {
		return -1, err
	}
	err = sendAll(fd, request)
	if err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// sockets are blocking connections.
type sockets []int

func (s *sockets) add(fd int) error {
	*s = append(*s, fd)
	return setIOTimeouts(fd)
}

func setIOTimeouts(fd int) error {
	return errors.Join(unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &ioTimeout),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &ioTimeout))
}

// Close closes the connections.
func (s *sockets) Close() {
	for _, fd := range *s {
		_ = unix.Close(fd) // a close error cannot affect the result
	}
}
