//go:build race

package sys

import "syscall"

// The race detector orders each syscall.Write before every later syscall.Read, through a private variable of package
// syscall. Raw calls and x/sys bypass that variable, and only those two functions can reach it. So each annotation
// calls one of them in a way that transfers nothing.

// nullFD is readable with no effect. A read of zero bytes from a socket could consume a datagram.
var nullFD, _ = syscall.Open("/dev/null", syscall.O_RDONLY|syscall.O_CLOEXEC, 0) // without it, reads are not annotated

// annotateSend precedes a call that a peer can observe. It orders earlier memory accesses before the peer's read.
func annotateSend() { _, _ = syscall.Write(-1, nil) }

// annotateReceive follows a call that may have observed a peer, and that returned errno.
func annotateReceive(errno syscall.Errno) {
	if errno != syscall.EAGAIN {
		_, _ = syscall.Read(nullFD, nil)
	}
}

// AnnotateHangup returns f, which may be nil, ordered after the peer's writes like a read of the end of input.
func AnnotateHangup(f func()) func() {
	if f == nil {
		return nil
	}
	return func() {
		annotateReceive(0)
		f()
	}
}
