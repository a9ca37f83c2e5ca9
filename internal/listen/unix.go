package listen

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

const defaultSocketMode fs.FileMode = 0o660

// Unix listens on network "unix" or "unixgram". It makes the system calls itself, because the
// file's owner and mode must be set between bind and listen, before any client can connect.
func Unix(network, path string, mode fs.FileMode, group string) (sock Socket, err error) {
	sock.Addr = &net.UnixAddr{Net: network, Name: path}
	defer func() {
		if err != nil {
			err = &net.OpError{Op: "listen", Net: network, Addr: sock.Addr, Err: err}
		}
	}()
	if maxPathBytes := len(unix.RawSockaddrUnix{}.Path) - 1; path == "" || len(path) > maxPathBytes {
		return sock, fmt.Errorf("the path must have 1 to %d bytes, and has %d", maxPathBytes, len(path))
	}
	socketType := unix.SOCK_STREAM
	if network == "unixgram" {
		socketType = unix.SOCK_DGRAM
	}
	sock.FD, err = sys.Socket(unix.AF_UNIX, socketType)
	if err != nil {
		return sock, os.NewSyscallError("socket", err)
	}
	if runtime.GOOS == "linux" && strings.HasPrefix(path, "@") {
		err = bindAbstract(sock.FD, path, mode != 0 || group != "")
	} else {
		sock.Unlink, err = bindFile(sock.FD, path, mode, group)
	}
	if err == nil && socketType == unix.SOCK_STREAM {
		// The kernel lowers the backlog to its maximum. A full backlog makes nginx return 502.
		err = os.NewSyscallError("listen", unix.Listen(sock.FD, math.MaxInt32))
	}
	if err != nil {
		sock.Discard()
	}
	return sock, err
}

// lookupGroup returns -1, which chown takes as no change, for an empty name.
func lookupGroup(name string) (gid int, err error) {
	if name == "" {
		return -1, nil
	}
	if gid, err := strconv.Atoi(name); err == nil && gid >= 0 {
		return gid, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(group.Gid)
}

func bindAbstract(fd int, name string, restricted bool) error {
	if restricted {
		return errors.New("an abstract socket has no mode or group, and is open to everyone: use a path")
	}
	return bind(fd, name)
}

func bind(fd int, path string) error {
	return os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrUnix{Name: path}))
}

// bindFile returns a function that removes the file, if it created one, even with an error.
func bindFile(fd int, path string, mode fs.FileMode, group string) (remove func(), err error) {
	// A datagram socket is reachable as soon as it is bound. Linux creates its file with this mode.
	_ = unix.Fchmod(fd, uint32(cmp.Or(mode, defaultSocketMode).Perm()))
	err = bind(fd, path)
	if errors.Is(err, unix.EADDRINUSE) {
		if staleErr := removeStale(path); staleErr != nil {
			return nil, fmt.Errorf("%w: %w", err, staleErr)
		}
		err = bind(fd, path)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("%w: make the directory %s first", err, filepath.Dir(path))
	}
	if err != nil {
		return nil, err
	}
	file, err := StatFile(path)
	if err != nil {
		return nil, err
	}
	return file.Remove, file.SetPermissions(mode, group)
}

// A File identifies the file that was at a path when StatFile was called.
type File struct {
	path string
	id   string
}

// StatFile returns the identity of the file at path.
func StatFile(path string) (File, error) {
	// The program may change its directory before the file is removed.
	absolute, err := filepath.Abs(path)
	if err != nil {
		return File{}, err
	}
	var info unix.Stat_t
	if err := unix.Lstat(path, &info); err != nil {
		return File{}, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	return File{absolute, fmt.Sprint(info.Dev, ":", info.Ino)}, nil
}

// ID returns f's device and inode numbers, which identify it in any process.
func (f File) ID() string { return f.id }

// SetPermissions gives f its mode, which is 0660 by default, and its group, unless that is empty.
func (f File) SetPermissions(mode fs.FileMode, group string) error {
	gid, err := lookupGroup(group)
	if err == nil && gid >= 0 {
		err = os.Lchown(f.path, -1, gid)
	}
	return errors.Join(err, os.Chmod(f.path, cmp.Or(mode, defaultSocketMode)))
}

// Remove unlinks f, unless another file has replaced it at its path.
func (f File) Remove() {
	if current, err := StatFile(f.path); err == nil && current == f {
		_ = os.Remove(f.path) // if this fails, the next start replaces the file
	}
}

// removeStale removes path only if it is a socket on which nobody listens.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("the path is not a socket")
	}
	// A live socket of the other type is EPROTOTYPE on Linux, and ECONNREFUSED on gVisor.
	for _, socketType := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		if err := checkUnbound(path, socketType); err != nil {
			return err
		}
	}
	return os.Remove(path)
}

// checkUnbound returns nil if a socket of socketType that connects to path is refused.
func checkUnbound(path string, socketType int) error {
	probe, err := sys.Socket(unix.AF_UNIX, socketType)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer sys.Close(probe)
	err = unix.Connect(probe, &unix.SockaddrUnix{Name: path})
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return nil
	case err == nil, errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EPROTOTYPE):
		return errors.New("another server is listening there")
	default:
		return os.NewSyscallError("connect", err)
	}
}
