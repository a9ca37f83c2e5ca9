//go:build darwin || freebsd || netbsd || openbsd

package sys

import (
	"errors"
	"math"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// HasUnixReset reports whether closing a unix socket with unread input resets its peer.
func HasUnixReset() bool { return false }

// OmitsReadHangup is false, because kqueue always reports EV_EOF.
func OmitsReadHangup() bool { return false }

// Accept returns a non-blocking, close-on-exec connection.
func Accept(fd int) (int, syscall.Errno) {
	conn, _, errno := AcceptTCP(fd)
	return conn, errno
}

// AcceptTCP is Accept that also returns the peer's address.
func AcceptTCP(fd int) (conn int, peer netip.Addr, errno syscall.Errno) {
	conn, errno = retryOnEINTR(func() (int, error) {
		return createWithFlags(func() (int, error) {
			conn, raw, err := unix.Accept(fd)
			switch raw := raw.(type) {
			case *unix.SockaddrInet4:
				peer = netip.AddrFrom4(raw.Addr)
			case *unix.SockaddrInet6:
				peer = netip.AddrFrom16(raw.Addr)
			}
			return conn, err
		})
	})
	return conn, peer, errno
}

// Socket returns a non-blocking, close-on-exec socket.
func Socket(family, socketType int) (int, error) {
	return createWithFlags(func() (int, error) { return unix.Socket(family, socketType, 0) })
}

// createWithFlags calls create, and sets the flags that macOS cannot set atomically. ForkLock keeps
// a child from inheriting the descriptor in between.
func createWithFlags(create func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := create()
	if err != nil {
		return -1, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		Close(fd)
		return -1, err
	}
	return fd, nil
}

func recv(fd int, p []byte, flags int) (int, syscall.Errno) {
	n, errno := retryOnEINTR(func() (int, error) {
		if flags == 0 {
			return unix.Read(fd, p)
		}
		n, _, err := unix.Recvfrom(fd, p, flags)
		return n, err
	})
	annotateReceive(errno)
	return n, errno
}

// Send writes some of p, which must not be empty. The Go runtime ignores the
// SIGPIPE that a closed peer raises.
func Send(fd int, p []byte, _ bool) (int, syscall.Errno) {
	annotateSend()
	return retryOnEINTR(func() (int, error) { return unix.Write(fd, p) })
}

// SendBuffers is Send for first followed by rest, MaxBuffers at most in all.
func SendBuffers(fd int, first []byte, rest [][]byte, _ bool) (int, syscall.Errno) {
	annotateSend()
	buffers := append([][]byte{first}, rest...)
	return retryOnEINTR(func() (int, error) { return unix.SendmsgBuffers(fd, buffers, nil, nil, 0) })
}

func retryOnEINTR(call func() (int, error)) (int, syscall.Errno) {
	for {
		n, err := call()
		if err == nil {
			return n, 0
		}
		errno, ok := errors.AsType[syscall.Errno](err)
		if !ok {
			return 0, unix.EINVAL
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// Close closes a socket. The number is freed whatever the result.
func Close(fd int) {
	annotateSend()
	_ = unix.Close(fd)
}

// DeferAccept always fails: the BSDs' accept filters need a kernel module.
func DeferAccept(_, _ int) error { return errors.ErrUnsupported }

// CanListTCPSockets is needed only where DeferAccept works.
func CanListTCPSockets(int) bool { return false }

// HasHalfOpen is needed only where DeferAccept works.
func HasHalfOpen(int) (bool, error) { return false, errors.ErrUnsupported }

// GetPeerName is getpeername(2).
func GetPeerName(fd int) (unix.Sockaddr, error) { return unix.Getpeername(fd) }

// CountUnreadOutput is not supported here, and returns zero.
func CountUnreadOutput(int) int { return 0 }

// GetSendBufferUsage reports a buffer that never fills: here a unix datagram counts against its receiver.
func GetSendBufferUsage(int) (used, size int) { return 0, math.MaxInt }

// ListSocketsWithInput is needed only where that buffer can fill.
func ListSocketsWithInput() (map[string]bool, error) { return nil, errors.ErrUnsupported }

// TrySetPeekOffset is needed only where HasUnixReset is true.
func TrySetPeekOffset(int, int) bool { return false }

// hasHungUp detects a hang-up only if no input is unread.
func hasHungUp(fd int) bool {
	n, errno := Peek(fd, make([]byte, 1))
	return n == 0 && errno != unix.EAGAIN
}

// SendFile always fails here, and the caller copies instead.
func SendFile(_, _, _ int) (int, syscall.Errno) { return 0, unix.ENOSYS }
