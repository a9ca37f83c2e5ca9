package sys

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The control message for a local IPv4 address, and the offsets of the address in it.
// For a broadcast, that field has the interface's own address.
const ipv4Option, ipv4InfoSize, ipv4ReceiveOffset, ipv4SendOffset = unix.IP_PKTINFO, unix.SizeofInet4Pktinfo, 4, 4

// A Batch is scratch memory for transferring several datagrams in one system call.
type Batch struct {
	headers [MaxDatagrams]mmsghdr
	slots   [MaxDatagrams]struct {
		data    [2]unix.Iovec
		name    rawSockaddr
		control controlBuffer
	}
	lastPath string // saves an allocation when a unix peer sends again
}

type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// A rawSockaddr is a struct sockaddr of any family.
type rawSockaddr [unix.SizeofSockaddrAny]byte

const pathOffset = 2

// parse puts an IP address in r, or returns a unix peer's name.
func (n *rawSockaddr) parse(size uint32, r *Route) (path []byte) {
	switch port := binary.BigEndian.Uint16(n[2:]); {
	case size <= pathOffset:
	case binary.NativeEndian.Uint16(n[:]) == unix.AF_INET:
		r.Remote = netip.AddrPortFrom(netip.AddrFrom4([4]byte(n[4:])), port)
	case binary.NativeEndian.Uint16(n[:]) == unix.AF_INET6:
		r.Remote, r.Zone = netip.AddrPortFrom(netip.AddrFrom16([16]byte(n[8:])), port), binary.NativeEndian.Uint32(n[24:])
	default:
		return trimUnixName(n[pathOffset:size])
	}
	return nil
}

func trimUnixName(name []byte) []byte {
	if name[0] == 0 { // an abstract name, which may hold any byte
		return name
	}
	return bytes.TrimRight(name, "\x00")
}

func (n *rawSockaddr) set(r *Route) (size uint32) {
	clear(n[:unix.SizeofSockaddrInet6])
	binary.BigEndian.PutUint16(n[2:], r.Remote.Port())
	switch ip := r.Remote.Addr(); {
	case ip.Is4():
		binary.NativeEndian.PutUint16(n[:], unix.AF_INET)
		*(*[4]byte)(n[4:]) = ip.As4()
		return unix.SizeofSockaddrInet4
	case ip.Is6():
		binary.NativeEndian.PutUint16(n[:], unix.AF_INET6)
		*(*[16]byte)(n[8:]) = ip.As16()
		binary.NativeEndian.PutUint32(n[24:], r.Zone)
		return unix.SizeofSockaddrInet6
	case r.Path != "":
		binary.NativeEndian.PutUint16(n[:], unix.AF_UNIX)
		return uint32(pathOffset + copy(n[pathOffset:], r.Path))
	default:
		return 0
	}
}

func (b *Batch) prepareHeader(i int, d *Datagram, nameSize uint32, control []byte) {
	slot, h := &b.slots[i], &b.headers[i].Msghdr
	slot.data[0].Base, slot.data[1].Base = unsafe.SliceData(d.Data), unsafe.SliceData(d.Spill)
	slot.data[0].SetLen(len(d.Data))
	slot.data[1].SetLen(len(d.Spill))
	h.Name, h.Namelen, h.Iov, h.Control = &slot.name[0], nameSize, &slot.data[0], unsafe.SliceData(control)
	h.SetIovlen(1 + min(len(d.Spill), 1))
	h.SetControllen(len(control))
}

func (b *Batch) callMmsg(trap uintptr, fd, n, flags int) (int, syscall.Errno) {
	for {
		done, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)), uintptr(n), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
		if errno != unix.EINTR {
			return toResult(done, errno)
		}
	}
}

// Receive fills a prefix of into, and returns its length. With withLocal, which also sets
// Route.Local, the socket must be UDP.
func (b *Batch) Receive(fd int, into []Datagram, withLocal bool) (int, syscall.Errno) {
	for i := range into {
		var control []byte
		if withLocal {
			control = b.slots[i].control.bytes()
		}
		b.prepareHeader(i, &into[i], unix.SizeofSockaddrAny, control)
	}
	n, errno := b.callMmsg(unix.SYS_RECVMMSG, fd, len(into), 0)
	annotateReceive(errno)
	for i := range n {
		d, h, slot := &into[i], &b.headers[i], &b.slots[i]
		d.setLength(int(h.size))
		d.Truncated = h.Flags&unix.MSG_TRUNC != 0
		d.Route = Route{Local: parseLocalAddr(slot.control.bytes()[:h.Controllen])}
		if path := slot.name.parse(h.Namelen, &d.Route); string(path) != b.lastPath {
			b.lastPath = string(path)
		}
		d.Path = b.lastPath
	}
	return n, errno
}

// Send sends a prefix of datagrams, and returns its length. An error refers to datagrams[0].
func (b *Batch) Send(fd int, datagrams []Datagram) (int, syscall.Errno) {
	datagrams = datagrams[:min(len(datagrams), MaxDatagrams)]
	for i := range datagrams {
		d, slot := &datagrams[i], &b.slots[i]
		b.prepareHeader(i, d, slot.name.set(&d.Route), slot.control.setSource(d.Local))
	}
	annotateSend()
	return b.callMmsg(unix.SYS_SENDMMSG, fd, len(datagrams), unix.MSG_NOSIGNAL)
}

// RejectNewDatagrams makes sends to the unix socket fd fail with EPIPE, while the datagrams
// in its queue stay readable. It reports whether the kernel did so.
func RejectNewDatagrams(fd int) bool {
	return shutdownKeepsDatagrams() && unix.Shutdown(fd, unix.SHUT_RD) == nil
}

// shutdownKeepsDatagrams tests the effect of SHUT_RD on a pair of unix datagram sockets.
var shutdownKeepsDatagrams = sync.OnceValue(func() bool {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	sender, receiver, data := pair[0], pair[1], []byte{0}
	defer Close(sender)
	defer Close(receiver)
	_, _ = Send(sender, data, false) // queuedBytes shows a failure
	err = unix.Shutdown(receiver, unix.SHUT_RD)
	_, lateSendErrno := Send(sender, data, false)
	queuedBytes, _ := Recv(receiver, data)
	_, emptyRecvErrno := Recv(receiver, data)
	return err == nil && lateSendErrno == unix.EPIPE && queuedBytes == 1 && emptyRecvErrno == unix.EAGAIN
})
