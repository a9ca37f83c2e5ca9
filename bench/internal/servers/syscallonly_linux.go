package servers

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/bench/internal/child"
)

// The syscall-only baselines must run on the main thread, the only one whose CPU time is counted for them.
// Only LockOSThread in an init function keeps the main goroutine on it.
func init() {
	if len(os.Args) > 2 && strings.HasSuffix(os.Args[2], "/syscall-only") {
		runtime.LockOSThread()
	}
}

// listenRaw returns a blocking listening socket.
func listenRaw(network, addr string, deferAccept bool) (int, error) {
	family, sockaddr := unix.AF_UNIX, unix.Sockaddr(&unix.SockaddrUnix{Name: addr})
	if network != "unix" {
		parsed, err := netip.ParseAddrPort(addr)
		if err != nil {
			return -1, err
		}
		family, sockaddr = unix.AF_INET, &unix.SockaddrInet4{Port: int(parsed.Port()), Addr: parsed.Addr().As4()}
	}
	if network == "udp" {
		fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
		return fd, errors.Join(err, unix.Bind(fd, sockaddr))
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil && network == "tcp" {
		err = errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	}
	if err == nil && network == "tcp" && deferAccept {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	}
	return fd, errors.Join(err, unix.Bind(fd, sockaddr), unix.Listen(fd, math.MaxInt32))
}

// newSyscallOnlyUWSGI makes the minimum of system calls for a request (accept, recv, send and close), with
// no parsing. The loop never enters the Go scheduler.
//
// With peeks it calls recv with MSG_PEEK first, which is the only way to remain able to reset a unix socket.
func newSyscallOnlyUWSGI(peeks bool) child.ServeFunc {
	return func(network, addr string) error { return runUWSGISyscallLoop(network, addr, peeks) }
}

func runUWSGISyscallLoop(network, addr string, peeks bool) error {
	listener, err := listenRaw(network, addr, true)
	if err != nil {
		return err
	}
	request := make([]byte, 4096)
	for {
		conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, 0, 0, 0)
		if errno != 0 {
			continue
		}
		if peeks {
			_, _, _ = syscall.RawSyscall6(unix.SYS_RECVFROM, conn, uintptr(unsafe.Pointer(&request[0])), uintptr(len(request)), unix.MSG_PEEK, 0, 0)
		}
		_, _, _ = syscall.RawSyscall6(unix.SYS_RECVFROM, conn, uintptr(unsafe.Pointer(&request[0])), uintptr(len(request)), 0, 0, 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_SENDTO, conn, uintptr(unsafe.Pointer(&uwsgiResponse[0])), uintptr(len(uwsgiResponse)),
			unix.MSG_MORE|unix.MSG_NOSIGNAL, 0, 0)
		closeRaw(conn)
	}
}

func closeRaw(fd uintptr) { _, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, fd, 0, 0, 0, 0, 0) }

// A responder returns the output for the input of one recv.
type responder func(input []byte) []byte

func echoInput(input []byte) []byte { return input }

func newFixedResponder(body []byte) responder {
	response := NewHTTPResponse(body)
	return func([]byte) []byte { return response }
}

// newPipelinedResponder answers each request whose header ends in the input. The requests must have no body,
// and the terminator of a header must not be split between reads.
func newPipelinedResponder(body []byte) responder {
	response := NewHTTPResponse(body)
	var responses []byte
	return func(input []byte) []byte {
		size := len(response) * bytes.Count(input, []byte("\r\n\r\n"))
		for len(responses) < size {
			responses = append(responses, response...)
		}
		return responses[:size]
	}
}

// newSyscallOnlyEpoll makes one recv and one send for each readable connection, with no parsing.
func newSyscallOnlyEpoll(respond responder) child.ServeFunc {
	return func(network, addr string) error {
		request := make([]byte, 64<<10)
		return runEpollLoop(network, addr, func(readable []int32) error {
			for _, fd := range readable {
				n, _, _ := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&request[0])), uintptr(len(request)), 0, 0, 0)
				if int(n) <= 0 {
					closeRaw(uintptr(fd))
					continue
				}
				output := respond(request[:n])
				_, _, _ = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(output))), uintptr(len(output)), unix.MSG_NOSIGNAL, 0, 0)
			}
			return nil
		})
	}
}

// runEpollLoop is a minimal epoll loop. It accepts connections, and passes the readable ones to serve.
func runEpollLoop(network, addr string, serve func(readable []int32) error) error {
	listener, err := listenRaw(network, addr, false)
	if err != nil {
		return err
	}
	epoll, err := unix.EpollCreate1(0)
	if err != nil {
		return err
	}
	registerFD := func(fd int) error {
		return unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
	}
	events, readable := make([]unix.EpollEvent, 256), make([]int32, 0, 256)
	for err = registerFD(listener); err == nil; readable = readable[:0] {
		ready, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), ^uintptr(0), 0, 0)
		for i := 0; errno == 0 && i < int(ready); i++ {
			if fd := events[i].Fd; int(fd) != listener {
				readable = append(readable, fd)
				continue
			}
			conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, 0, 0, 0)
			if errno == 0 {
				err = registerFD(int(conn))
			}
		}
		if err == nil {
			err = serve(readable)
		}
	}
	return err
}

// serveSyscallOnlyUDP blocks in recvfrom, and echoes with sendto.
func serveSyscallOnlyUDP(network, addr string) error {
	fd, err := listenRaw(network, addr, false)
	if err != nil {
		return err
	}
	data, from := make([]byte, 64<<10), new(unix.RawSockaddrAny)
	for size := new(uint32); ; {
		*size = unix.SizeofSockaddrAny
		n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), 0,
			uintptr(unsafe.Pointer(from)), uintptr(unsafe.Pointer(size)))
		if errno == 0 {
			_, _, _ = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), n, 0, uintptr(unsafe.Pointer(from)), uintptr(*size))
		}
	}
}
