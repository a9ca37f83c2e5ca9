//go:build freebsd || netbsd || openbsd

package sys

import "golang.org/x/sys/unix"

// The control message for a local IPv4 address, and the offsets of the address in it.
// IP_SENDSRCADDR has the same number.
const ipv4Option, ipv4InfoSize, ipv4ReceiveOffset, ipv4SendOffset = unix.IP_RECVDSTADDR, 4, 0, 0
