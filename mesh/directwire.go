package mesh

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// On the direct and named routes, a call has the frames that ZeroMQ's REP expects. The call header is one more
// routing frame, which REP returns unread. A plain ZeroMQ caller sends no call header, and gets no status.
//
//	request   [routing frames...] [call header] "" [envelope] body
//	reply     [routing frames...] [call header] "" body [status]
//
// A control frame is balance.MagicPrefix, one of the codes below, and an optional argument. It is
// either the status of a reply, or a control message of one frame, which is sent only to Baton peers.
const (
	controlHello  = 'H' // to a server, which echoes it
	controlCancel = 'C' // to a server; the argument is a call ID
	controlGoAway = 'G' // from a server: no call without a reply has run, or will run

	statusFailed = 'F' // the argument is the text of the error
)

// batonIdentityPrefix starts the ZMTP identity of a server that supports control messages.
const batonIdentityPrefix = "baton:"

func supportsControlMessages(server *zmtp.Peer) bool {
	return bytes.HasPrefix(server.Identity(), []byte(batonIdentityPrefix))
}

// errorsByStatus has the status codes of the errors that keep their identity on the wire.
var errorsByStatus = map[byte]error{'P': errRetryElsewhere, 'A': ErrAbsent, 'B': ErrBusy, 'L': ErrLost, 'T': ErrTimeout}

func encodeControlFrame(code byte, argument []byte) []byte {
	return append(append([]byte(balance.MagicPrefix), code), argument...)
}

// parseControlFrame returns a code of zero if frame is not a control frame.
func parseControlFrame(frame []byte) (code byte, argument []byte) {
	if rest, ok := bytes.CutPrefix(frame, []byte(balance.MagicPrefix)); ok && len(rest) > 0 {
		return rest[0], rest[1:]
	}
	return 0, nil
}

// parseControlMessage returns a code of zero unless m is a single control frame.
func parseControlMessage(m zmtp.Message) (code byte, argument []byte) {
	if len(m) > 1 {
		return 0, nil
	}
	return parseControlFrame(m[0])
}

// A call header is a call ID and a big-endian balance.TimeoutMillis. In a reply it may be the ID alone.
const (
	callIDBytes     = len(balance.CallID{})
	callHeaderBytes = callIDBytes + 4
)

func appendCallHeader(dst []byte, id balance.CallID, timeout time.Duration) []byte {
	return binary.BigEndian.AppendUint32(append(dst, id[:]...), uint32(balance.ToMillis(timeout)))
}

func parseCallHeader(frame []byte) (id balance.CallID, timeout time.Duration, ok bool) {
	if len(frame) != callHeaderBytes {
		id, ok = balance.ParseCallID(frame)
		return id, limit.NoTimeout, ok
	}
	id, ok = balance.ParseCallID(frame[:callIDBytes])
	return id, balance.TimeoutMillis(binary.BigEndian.Uint32(frame[callIDBytes:])).Duration(), ok
}

// A requestPrefix describes the frames that precede a request's payload. It refers to them by
// index, so it stays valid for a copy of the request.
type requestPrefix struct {
	client       *zmtp.Peer
	id           balance.CallID // zero if the request has no call header
	payloadIndex int
}

// parseRequest finds the payload of m, which follows the first empty frame. A request from a DEALER may have no such delimiter.
func parseRequest(client *zmtp.Peer, m zmtp.Message) (prefix requestPrefix, timeout time.Duration) {
	payloadIndex := slices.IndexFunc(m[:len(m)-1], func(frame []byte) bool { return len(frame) == 0 }) + 1
	if payloadIndex >= 2 {
		if id, timeout, ok := parseCallHeader(m[payloadIndex-2]); ok {
			return requestPrefix{client, id, payloadIndex}, timeout
		}
	}
	return requestPrefix{client: client, payloadIndex: payloadIndex}, limit.NoTimeout
}

// newReplyTarget returns the target for the reply to request, whose frames it borrows.
func (p requestPrefix) newReplyTarget(request zmtp.Message) replyTarget {
	routingFrameCount := p.payloadIndex
	if p.id != (balance.CallID{}) {
		routingFrameCount -= 2 // sendReplyFrames adds the call ID and the delimiter
	}
	return replyTarget{peer: p.client, id: p.id, routingFrames: request[:routingFrameCount], send: sendDirectReply}
}

// sendReplyFrames sends payload after target's routing frames and call ID.
func sendReplyFrames(target *replyTarget, payload ...[]byte) error {
	var scratch [5][]byte
	frames := append(scratch[:0], target.routingFrames...)
	if target.id != (balance.CallID{}) {
		frames = append(frames, target.id[:], nil)
	}
	return target.peer.Send(append(frames, payload...)...)
}

// sendDirectReply implements replyTarget.send. The body of an error is {"error":"..."}, which any REQ socket can receive.
func sendDirectReply(target *replyTarget, body []byte, cause error) error {
	if cause == nil {
		return sendReplyFrames(target, body)
	}
	text := newRemoteError(cause).Error()
	body, _ = json.Marshal(map[string]string{"error": text}) // encoding a string cannot fail
	if target.id == (balance.CallID{}) {
		return sendReplyFrames(target, body)
	}
	if cause == errRetryElsewhere && len(target.routingFrames) > 0 {
		cause = ErrAbsent // otherwise the caller would stop using the proxy in between, and so its other workers
	}
	for code, statusErr := range errorsByStatus {
		if cause == statusErr {
			return sendReplyFrames(target, body, encodeControlFrame(code, nil))
		}
	}
	return sendReplyFrames(target, body, encodeControlFrame(statusFailed, []byte(text)))
}

// parseReply parses the reply to a request with a call header, from sendDirectReply or a plain REP socket.
func parseReply(m zmtp.Message) (id balance.CallID, result callResult, ok bool) {
	id, _, ok = parseCallHeader(m[0])
	if !ok || len(m) < 3 {
		return id, result, false
	}
	if len(m) == 3 {
		return id, callResult{body: m[2]}, true
	}
	switch code, text := parseControlFrame(m[3]); {
	case code == statusFailed:
		result.err = &RemoteError{string(text)}
	case errorsByStatus[code] != nil:
		result.err = errorsByStatus[code]
	default:
		result.err = frameCountError(len(m) - 2)
	}
	return id, result, true
}

// A frameCountError is the number of payload frames in a multipart request or reply, which a typed port cannot decode.
type frameCountError int

func (n frameCountError) Error() string {
	return fmt.Sprintf("the message has %d frames, and must have one", int(n))
}
