package sys

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// WithDescriptor runs call while c's descriptor is held open.
func WithDescriptor(c syscall.Conn, call func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	closedErr := raw.Control(func(fd uintptr) { err = call(int(fd)) })
	return cmp.Or(closedErr, err)
}

// Duplicate returns a close-on-exec copy of c's descriptor, which may be of any kind.
func Duplicate(c syscall.Conn) (fd int, err error) {
	err = WithDescriptor(c, func(original int) (err error) {
		fd, err = unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("fcntl", err)
	})
	return fd, err
}
