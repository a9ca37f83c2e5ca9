package sys

import (
	"encoding/binary"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// querySockDiag sends request to sock_diag(7), and calls visit for each socket in the response
// until visit returns false.
func querySockDiag(flags uint16, request []byte, visit func(socket []byte) bool) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer Close(fd)
	header := make([]byte, unix.SizeofNlMsghdr, unix.SizeofNlMsghdr+len(request))
	binary.NativeEndian.PutUint32(header, uint32(cap(header)))
	binary.NativeEndian.PutUint16(header[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(header[6:], unix.NLM_F_REQUEST|flags)
	if _, err := unix.Write(fd, append(header, request...)); err != nil {
		return os.NewSyscallError("write", err)
	}
	// The kernel queues each part of the response during the previous call, so no read blocks.
	for response := make([]byte, 32<<10); ; {
		n, err := unix.Read(fd, response)
		if err != nil {
			return os.NewSyscallError("read", err)
		}
		messages, err := syscall.ParseNetlinkMessage(response[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if errno := syscall.Errno(-int32(binary.NativeEndian.Uint32(m.Data))); errno != 0 {
					return os.NewSyscallError("sock_diag", errno)
				}
				return nil
			}
			if !visit(m.Data) {
				return nil
			}
		}
	}
}

// HasHalfOpen reports whether a TCP connection to a local port has yet to reach its
// listener's backlog. That includes those which DeferAccept delays.
func HasHalfOpen(port int) (bool, error) { return hasTCPSocket(port, unix.BPF_TCP_SYN_RECV) }

// CanListTCPSockets reports whether HasHalfOpen works, by looking for the caller's listener on port.
// That fails without sock_diag, and for a listener from another network namespace.
func CanListTCPSockets(port int) bool {
	found, _ := hasTCPSocket(port, unix.BPF_TCP_LISTEN) // found is false after an error
	return found
}

// Offsets in struct inet_diag_req_v2.
const (
	tcpRequestSize   = 56
	tcpRequestStates = 4
	tcpRequestPort   = 8
)

func hasTCPSocket(port, state int) (found bool, err error) {
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := [tcpRequestSize]byte{family, unix.IPPROTO_TCP}
		binary.NativeEndian.PutUint32(request[tcpRequestStates:], 1<<state)
		binary.BigEndian.PutUint16(request[tcpRequestPort:], uint16(port))
		err = querySockDiag(unix.NLM_F_DUMP, request[:], func([]byte) bool { found = true; return false })
		if found || err != nil {
			break
		}
	}
	return found, err
}

// ListSocketsWithInput returns the names of the unix datagram sockets that have input waiting.
// It sees only those of the caller's network namespace.
func ListSocketsWithInput() (map[string]bool, error) {
	const (
		size, statesOffset, showOffset = 24, 4, 12 // of struct unix_diag_req
		showName, showQueue            = 0x01, 0x10
		typeOffset, attributesOffset   = 1, 16 // of struct unix_diag_msg
		nameAttribute, queueAttribute  = 0, 4
	)
	request := [size]byte{unix.AF_UNIX}
	binary.NativeEndian.PutUint32(request[statesOffset:], math.MaxUint32)
	binary.NativeEndian.PutUint32(request[showOffset:], showName|showQueue)
	names := make(map[string]bool)
	return names, querySockDiag(unix.NLM_F_DUMP, request[:], func(socket []byte) bool {
		if socket[typeOffset] != unix.SOCK_DGRAM {
			return true
		}
		attributes := socket[attributesOffset:]
		if name, queue := findAttribute(attributes, nameAttribute), findAttribute(attributes, queueAttribute); len(name) > 0 && len(queue) > 0 && binary.NativeEndian.Uint32(queue) > 0 {
			names[string(trimUnixName(name))] = true
		}
		return true
	})
}

func findAttribute(list []byte, kind uint16) []byte {
	for len(list) >= unix.SizeofNlAttr {
		size := min(max(int(binary.NativeEndian.Uint16(list)), unix.SizeofNlAttr), len(list))
		if binary.NativeEndian.Uint16(list[2:]) == kind {
			return list[unix.SizeofNlAttr:size]
		}
		list = list[min((size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1), len(list)):]
	}
	return nil
}

// GetSendBufferUsage returns how much of a socket's send buffer is in use, and its size.
func GetSendBufferUsage(fd int) (used, size int) {
	// Where these fail, as on gVisor, datagrams count against the receiver and not this buffer.
	queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	size, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	return int(queued), size
}
