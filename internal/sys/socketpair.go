package sys

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// NewSocketPair returns the two non-blocking, close-on-exec ends of a unix stream connection.
func NewSocketPair() (fds [2]int, err error) {
	// macOS cannot set close-on-exec atomically, and the lock keeps a child from inheriting the descriptors first.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return fds, os.NewSyscallError("socketpair", err)
	}
	for _, fd := range fds {
		unix.CloseOnExec(fd)
		err = errors.Join(err, unix.SetNonblock(fd, true))
	}
	if err != nil {
		Close(fds[0])
		Close(fds[1])
	}
	return fds, os.NewSyscallError("fcntl", err)
}
