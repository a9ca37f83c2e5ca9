package sys

import "golang.org/x/sys/unix"

// The control message for a local IPv4 address, and the offsets of the address in it.
const ipv4Option, ipv4InfoSize, ipv4ReceiveOffset, ipv4SendOffset = unix.IP_PKTINFO, unix.SizeofInet4Pktinfo, 8, 4
