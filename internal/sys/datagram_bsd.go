//go:build darwin || freebsd || netbsd || openbsd

package sys

import (
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Batch is scratch memory for transferring datagrams, with one system call for each.
type Batch struct{ control controlBuffer }

// Receive fills a prefix of into, and returns its length. With withLocal, which also sets
// Route.Local, the socket must be UDP.
func (b *Batch) Receive(fd int, into []Datagram, withLocal bool) (int, syscall.Errno) {
	var control []byte
	if withLocal {
		control = b.control.bytes()
	}
	for i := range into {
		if _, errno := retryOnEINTR(func() (int, error) { return 0, receiveOne(fd, &into[i], control) }); errno != 0 {
			if i > 0 {
				errno = 0
			}
			return i, errno
		}
	}
	return len(into), 0
}

func receiveOne(fd int, d *Datagram, control []byte) error {
	n, controlSize, flags, from, err := unix.RecvmsgBuffers(fd, [][]byte{d.Data, d.Spill}, control, unix.MSG_DONTWAIT)
	if err != nil {
		return err
	}
	annotateReceive(0)
	d.setLength(n)
	d.Truncated, d.Route = flags&unix.MSG_TRUNC != 0, Route{Local: parseLocalAddr(control[:controlSize])}
	switch from := from.(type) {
	case *unix.SockaddrInet4:
		d.Remote = netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))
	case *unix.SockaddrInet6:
		d.Remote, d.Zone = netip.AddrPortFrom(netip.AddrFrom16(from.Addr), uint16(from.Port)), from.ZoneId
	case *unix.SockaddrUnix:
		d.Path = from.Name
	}
	return nil
}

// Send sends a prefix of datagrams, and returns its length. An error refers to datagrams[0].
func (b *Batch) Send(fd int, datagrams []Datagram) (int, syscall.Errno) {
	d := &datagrams[0]
	var to unix.Sockaddr
	switch ip, port := d.Remote.Addr(), int(d.Remote.Port()); {
	case ip.Is4():
		to = &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	case ip.Is6():
		to = &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: d.Zone}
	case d.Path != "":
		to = &unix.SockaddrUnix{Name: d.Path}
	}
	annotateSend()
	return retryOnEINTR(func() (int, error) {
		return 1, unix.Sendmsg(fd, d.Data, b.control.setSource(d.Local), to, unix.MSG_DONTWAIT)
	})
}

// RejectNewDatagrams does nothing here, where SHUT_RD discards the queued datagrams.
func RejectNewDatagrams(int) bool { return false }
