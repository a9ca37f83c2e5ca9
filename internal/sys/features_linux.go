package sys

import (
	"sync"

	"golang.org/x/sys/unix"
)

// Kernels that emulate Linux, such as gVisor, accept some options and ignore them. So each
// optional feature is checked by its effect, once. A check that cannot run reports false.

// HasUnixReset reports whether closing a unix socket with unread input resets its peer.
var HasUnixReset = sync.OnceValue(func() bool {
	sender, receiver, ok := openProbePair()
	if !ok {
		return false
	}
	defer Close(sender)
	Close(receiver)
	_, errno := Recv(sender, make([]byte, 1))
	return errno == unix.ECONNRESET
})

var hasPeekOffset = sync.OnceValue(func() bool {
	sender, receiver, ok := openProbePair()
	if !ok {
		return false
	}
	defer Close(sender)
	defer Close(receiver)
	if unix.SetsockoptInt(receiver, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 1) != nil {
		return false
	}
	peeked := make([]byte, 2)
	for i := range peeked {
		_, _ = Peek(receiver, peeked[i:i+1]) // a failure leaves a zero
	}
	return string(peeked) == probeBytes[1:]
})

// OmitsReadHangup reports whether the kernel accepts POLLRDHUP and EPOLLRDHUP, and never sets them.
var OmitsReadHangup = sync.OnceValue(func() bool {
	sender, receiver, ok := openProbePair()
	if !ok {
		return false
	}
	defer Close(sender)
	defer Close(receiver)
	return unix.Shutdown(sender, unix.SHUT_WR) == nil && !pollHangup(receiver)
})

const probeBytes = "012"

// openProbePair returns connected unix sockets. The receiver has probeBytes unread.
func openProbePair() (sender, receiver int, ok bool) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, -1, false
	}
	_, _ = Send(fds[0], []byte(probeBytes), false) // a failure shows in the check
	return fds[0], fds[1], true
}

// TrySetPeekOffset makes Peek on a unix socket skip offset bytes, and from then on continue
// where the last Peek ended. It reports whether the kernel does so.
func TrySetPeekOffset(fd, offset int) bool {
	return hasPeekOffset() && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEEK_OFF, offset) == nil
}
