package sys

import (
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MaxDatagrams is the maximum number of datagrams that one Batch call receives or sends.
const MaxDatagrams = 32

// A Route is the two addresses of a datagram. On a connected socket it may be zero.
type Route struct {
	Remote netip.AddrPort // in the socket's own family, so perhaps IPv4-mapped
	Zone   uint32
	Path   string     // of a peer on a unix socket
	Local  netip.Addr // valid only after EnablePacketInfo
}

// A Datagram is what a Batch receives or sends.
type Datagram struct {
	Route
	Data []byte
	// Spill receives the bytes that do not fit in Data.
	Spill     []byte
	Truncated bool
}

// setLength reslices Data and Spill to the n bytes that were received.
func (d *Datagram) setLength(n int) {
	d.Data, d.Spill = d.Data[:min(n, len(d.Data))], d.Spill[:max(n-len(d.Data), 0)]
}

// A controlBuffer is an aligned buffer for the local-address control messages of both IP families.
type controlBuffer [12]uint64

func (c *controlBuffer) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(c)), unsafe.Sizeof(*c))
}

// EnablePacketInfo makes a UDP socket report the destination address of each datagram.
func EnablePacketInfo(fd int, ipv6 bool) error {
	// On an IPv6 socket this is for IPv4 peers, and only Linux accepts it.
	err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, ipv4Option, 1)
	if ipv6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return os.NewSyscallError("setsockopt", err)
}

func parseLocalAddr(messages []byte) (local netip.Addr) {
	for len(messages) >= unix.CmsgLen(0) {
		header, data, rest, err := unix.ParseOneSocketControlMessage(messages)
		messages = rest
		switch {
		case err != nil:
			return local
		case header.Level == unix.IPPROTO_IP && header.Type == ipv4Option && len(data) >= ipv4InfoSize:
			local = netip.AddrFrom4([4]byte(data[ipv4ReceiveOffset:]))
			if !local.IsUnspecified() {
				return local
			}
			// The datagram arrived before EnablePacketInfo. The last field has its header's destination.
			local = netip.AddrFrom4([4]byte(data[ipv4InfoSize-4:]))
			if local.As4() == [4]byte{255, 255, 255, 255} {
				return netip.Addr{}
			}
			return local
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(data) >= unix.SizeofInet6Pktinfo:
			local = netip.AddrFrom16([16]byte(data))
		}
	}
	return local
}

// setSource returns the control message that sends from local, if that can be a source.
func (c *controlBuffer) setSource(local netip.Addr) []byte {
	if !local.IsValid() || local.IsMulticast() {
		return nil
	}
	*c = controlBuffer{}
	header, data, size := (*unix.Cmsghdr)(unsafe.Pointer(c)), c.bytes()[unix.CmsgLen(0):], unix.SizeofInet6Pktinfo
	if local.Is4() {
		header.Level, header.Type, size = unix.IPPROTO_IP, ipv4Option, ipv4InfoSize
		*(*[4]byte)(data[ipv4SendOffset:]) = local.As4()
	} else {
		header.Level, header.Type = unix.IPPROTO_IPV6, unix.IPV6_PKTINFO
		*(*[16]byte)(data) = local.As16()
	}
	header.SetLen(unix.CmsgLen(size))
	return c.bytes()[:unix.CmsgSpace(size)]
}
