// Package sys makes the socket calls of the hot path. Every descriptor given to
// it must be a non-blocking socket: on Linux the calls are raw, which saves
// notifying the Go scheduler of each one.
//
// The calls return a bare errno, zero for success, so that EAGAIN costs no
// allocation. None returns EINTR.
package sys

import "syscall"

// MaxBuffers is the maximum number of buffers that one SendBuffers call takes.
const MaxBuffers = 64

// Recv reads into p, which must not be empty. It returns 0 at the end of input.
func Recv(fd int, p []byte) (int, syscall.Errno) { return recv(fd, p, 0) }

// Peek is Recv that leaves the bytes in the socket.
func Peek(fd int, p []byte) (int, syscall.Errno) { return recv(fd, p, syscall.MSG_PEEK) }

// HungUp reports whether the peer has shut down its output, without reading any.
func HungUp(fd int) bool {
	hungUp := hasHungUp(fd)
	if hungUp {
		annotateReceive(0)
	}
	return hungUp
}

// Shutdown is shutdown(2).
func Shutdown(fd, how int) error {
	annotateSend()
	return syscall.Shutdown(fd, how)
}
