package main

import (
	"encoding/binary"
	"time"
)

const (
	packetSize             = 48
	modeClient, modeServer = 3, 4
	// stratum is high, so that clients prefer any server with a real reference clock.
	stratum = 10
	// precision is 2^-20 s, about a microsecond, as a signed byte.
	precision = 256 - 20
	// unixEpoch is 1970 in seconds since 1900.
	unixEpoch = 2_208_988_800

	// Byte offsets of the packet's fields.
	referenceIDOffset, referenceOffset, originateOffset, receiveOffset, transmitOffset = 12, 16, 24, 32, 40
)

// buildReply accepts only client-mode requests, so that two servers cannot form a reply loop. The reply is
// no larger than the request, so a spoofed source address gains no amplification.
func buildReply(request []byte, now time.Time) (reply [packetSize]byte, ok bool) {
	if len(request) != packetSize {
		return reply, false
	}
	version, mode, poll := request[0]>>3&7, request[0]&7, request[2]
	if mode != modeClient || version < 1 || version > 4 {
		return reply, false
	}
	reply = [packetSize]byte{version<<3 | modeServer, stratum, poll, precision}
	copy(reply[referenceIDOffset:], "LOCL")
	copy(reply[originateOffset:], request[transmitOffset:])
	timestamp := uint64(now.Unix()+unixEpoch)<<32 | uint64(now.Nanosecond())<<32/1e9
	for _, offset := range []int{referenceOffset, receiveOffset, transmitOffset} {
		binary.BigEndian.PutUint64(reply[offset:], timestamp)
	}
	return reply, true
}
