package sys

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Accept returns a non-blocking, close-on-exec connection.
func Accept(fd int) (int, syscall.Errno) {
	for {
		conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
		if errno != unix.EINTR {
			return int(conn), errno
		}
	}
}

// AcceptTCP is Accept that also returns the peer's address.
func AcceptTCP(fd int) (int, netip.Addr, syscall.Errno) {
	for {
		var raw unix.RawSockaddrInet6
		size := uint32(unsafe.Sizeof(raw))
		conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)),
			unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
		switch {
		case errno == unix.EINTR:
		case raw.Family == unix.AF_INET:
			return int(conn), netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr), errno
		default:
			return int(conn), netip.AddrFrom16(raw.Addr), errno
		}
	}
}

// GetPeerName is getpeername(2) that also works after a TCP peer has reset the connection.
func GetPeerName(fd int) (unix.Sockaddr, error) {
	addr, err := unix.Getpeername(fd)
	if err != unix.ENOTCONN {
		return addr, err
	}
	// SO_PEERNAME ignores the connection's state, and rejects a size above that of the address.
	var raw [unix.SizeofSockaddrInet6]byte
	for _, size := range [...]uint32{unix.SizeofSockaddrInet6, unix.SizeofSockaddrInet4} {
		_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERNAME,
			uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), 0)
		port := int(binary.BigEndian.Uint16(raw[2:]))
		switch {
		case errno != 0:
		case size == unix.SizeofSockaddrInet4:
			return &unix.SockaddrInet4{Port: port, Addr: [4]byte(raw[4:])}, nil
		default:
			return &unix.SockaddrInet6{Port: port, Addr: [16]byte(raw[8:]), ZoneId: binary.NativeEndian.Uint32(raw[24:])}, nil
		}
	}
	return nil, err
}

func recv(fd int, p []byte, flags int) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), uintptr(flags), 0, 0)
		if errno != unix.EINTR {
			annotateReceive(errno)
			return toResult(n, errno)
		}
	}
}

// Send writes some of p, which must not be empty. With more set, TCP holds back a partial
// segment until the next send, the close or SetNoDelay.
func Send(fd int, p []byte, more bool) (int, syscall.Errno) {
	annotateSend()
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), sendFlags(more), 0, 0)
		if errno != unix.EINTR {
			return toResult(n, errno)
		}
	}
}

// SendBuffers is Send for first followed by rest, MaxBuffers at most in all.
func SendBuffers(fd int, first []byte, rest [][]byte, more bool) (int, syscall.Errno) {
	annotateSend()
	var vector [MaxBuffers]unix.Iovec
	vector[0].Base = &first[0]
	vector[0].SetLen(len(first))
	for i, p := range rest {
		vector[i+1].Base = unsafe.SliceData(p)
		vector[i+1].SetLen(len(p))
	}
	message := unix.Msghdr{Iov: &vector[0]}
	message.SetIovlen(1 + len(rest))
	for {
		n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), sendFlags(more))
		if errno != unix.EINTR {
			return toResult(n, errno)
		}
	}
}

func sendFlags(more bool) uintptr {
	if more {
		return unix.MSG_NOSIGNAL | unix.MSG_MORE
	}
	return unix.MSG_NOSIGNAL
}

// toResult converts the results of a raw system call.
func toResult(n uintptr, errno syscall.Errno) (int, syscall.Errno) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// Close closes a socket that has no linger time. Linux frees the number
// whatever the result.
func Close(fd int) {
	annotateSend()
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

// Socket returns a non-blocking, close-on-exec socket.
func Socket(family, socketType int) (int, error) {
	return unix.Socket(family, socketType|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

// DeferAccept makes a TCP listener report a connection only when its first
// bytes have arrived, or after about that many seconds. Zero disables it.
func DeferAccept(fd, seconds int) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, seconds)
}

func hasHungUp(fd int) bool {
	if !OmitsReadHangup() {
		return pollHangup(fd)
	}
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err == nil {
		return info.State == unix.BPF_TCP_CLOSE_WAIT || info.State == unix.BPF_TCP_CLOSE
	}
	if !hasPeekOffset() { // a peek would move the offset
		n, errno := Peek(fd, make([]byte, 1))
		if n == 0 {
			return errno == 0 || errno == unix.ECONNRESET
		}
	}
	// Unread input hides the end of input on a unix socket, but an empty write detects a full close.
	_, err = unix.Write(fd, nil)
	return err == unix.EPIPE
}

func pollHangup(fd int) bool {
	probe := unix.PollFd{Fd: int32(fd), Events: unix.POLLRDHUP}
	var zeroTimeout unix.Timespec
	for {
		_, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&probe)), 1, uintptr(unsafe.Pointer(&zeroTimeout)), 0, 0, 0)
		if errno != unix.EINTR {
			return errno == 0 && probe.Revents&(unix.POLLRDHUP|unix.POLLHUP) != 0
		}
	}
}

// SendFile sends up to n bytes from file's position, which it advances. It may wait
// for the disk, so it is not a raw call. The Go runtime ignores the SIGPIPE that it can raise.
func SendFile(fd, file, n int) (int, syscall.Errno) {
	annotateSend()
	for {
		sent, err := unix.Sendfile(fd, file, nil, n)
		if errno, _ := err.(syscall.Errno); errno != unix.EINTR {
			return toResult(uintptr(sent), errno)
		}
	}
}
