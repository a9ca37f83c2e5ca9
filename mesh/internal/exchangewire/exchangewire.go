// Package exchangewire defines the wire constants of the exchange protocol, for the broker and
// its clients. docs/exchange.md describes the protocol.
package exchangewire

import (
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/internal/balance"
)

// The defaults of both the broker and its clients.
const (
	DefaultHeartbeatInterval = 10 * time.Second
	DefaultMaxMessageBytes   = 16 << 20
)

// MaxOverheadBytes bounds the frames of a message other than its envelope and body. Sockets add it to their size limit.
const MaxOverheadBytes = 1 << 10

// The verb is the first frame of a message.
const (
	VerbLogin     = "LOGIN"
	VerbJoin      = "JOIN"
	VerbLeave     = "LEAVE"
	VerbCheckSend = "MAY"
	VerbPublish   = "PUBLISH"
	VerbCall      = "CALL"
	VerbReply     = "REPLY"
	VerbFail      = "FAIL"
	VerbRequeue   = "PASS"
	VerbCancel    = "CANCEL"

	// Only the broker sends these.
	VerbOK      = "OK"
	VerbError   = "ERROR"
	VerbMessage = "MESSAGE"
	VerbRequest = "REQUEST"
)

// VerbFrames has the frequent verbs as read-only frames, which saves an allocation for each message.
var VerbFrames = struct{ Publish, Message, Call, Request, Reply []byte }{
	[]byte(VerbPublish), []byte(VerbMessage), []byte(VerbCall), []byte(VerbRequest), []byte(VerbReply),
}

// The kinds of topic.
const (
	KindFanout    = "fanout"
	KindExclusive = "exclusive"
	KindWorkers   = "workers"
)

// The codes of an ERROR.
const (
	CodeMalformed = "malformed"
	CodeDenied    = "denied"
	CodeConflict  = "conflict"
	CodeAbsent    = "absent"
	CodeBusy      = "busy"
	CodeLost      = "lost"
	CodeTimeout   = "timeout"
	CodeFailed    = "failed"
	CodeUnknown   = "unknown"
)

// AppendTimeout appends the timeout frame of a call to dst.
func AppendTimeout(dst []byte, timeout time.Duration) []byte {
	return strconv.AppendUint(dst, uint64(balance.ToMillis(timeout)), 10)
}

// ParseTimeout is the inverse of AppendTimeout. An empty frame means no timeout.
func ParseTimeout(frame []byte) (timeout time.Duration, ok bool) {
	if len(frame) == 0 {
		return limit.NoTimeout, true
	}
	millis, err := strconv.ParseUint(string(frame), 10, 32)
	return balance.TimeoutMillis(millis).Duration(), err == nil
}

// IsLoopback reports whether the host in hostPort is localhost or a loopback address.
func IsLoopback(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}
