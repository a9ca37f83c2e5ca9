package mesh

import (
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/internal/exchangewire"
	"github.com/baton/baton/mesh/zmtp"
)

// handleMessage parses a message from the exchange, and ignores one that it does not recognize.
// docs/exchange.md describes the frames.
func (c *exchangeConn) handleMessage(broker *zmtp.Peer, m zmtp.Message) {
	switch verb := m[0]; {
	case len(m) == 5 && string(verb) == exchangewire.VerbMessage && c.deliver != nil:
		// MESSAGE topic sender envelope body
		c.deliver(rawMessage{sender: m[2], envelope: m[3], body: m[4]})
	case len(m) == 7 && string(verb) == exchangewire.VerbRequest && c.inflight != nil:
		// REQUEST call topic sender timeout envelope body
		id, _ := balance.ParseCallID(m[1])
		timeout, _ := exchangewire.ParseTimeout(m[4])
		c.inflight.acceptCall(rawMessage{sender: m[3], envelope: m[5], body: m[6]}, replyTarget{peer: broker, id: id, send: sendExchangeReply}, timeout)
	case len(m) == 2 && string(verb) == exchangewire.VerbCancel && c.inflight != nil:
		// CANCEL call
		if id, ok := balance.ParseCallID(m[1]); ok {
			c.inflight.cancelCalls(broker, id)
		}
	case len(m) == 3 && string(verb) == exchangewire.VerbReply:
		// REPLY id body
		c.handleResult(broker, m[1], callResult{body: m[2]})
	case len(m) == 2 && string(verb) == exchangewire.VerbOK && string(m[1]) == string(joinRequestID):
		c.handleLoginOK(broker)
	case len(m) == 4 && string(verb) == exchangewire.VerbError && string(m[2]) == exchangewire.CodeUnknown:
		// This port's reply was late. The broker generated the ID, which may equal that of one of this port's own calls.
	case len(m) == 4 && string(verb) == exchangewire.VerbError:
		// ERROR id code text
		c.handleResult(broker, m[1], callResult{err: decodeExchangeError(string(m[2]), string(m[3]))})
	}
}

func decodeExchangeError(code, text string) error {
	switch code {
	case exchangewire.CodeFailed:
		return &RemoteError{text}
	case exchangewire.CodeAbsent:
		return ErrAbsent
	case exchangewire.CodeBusy:
		return ErrBusy
	case exchangewire.CodeLost:
		return ErrLost
	case exchangewire.CodeTimeout:
		return ErrTimeout
	case exchangewire.CodeDenied:
		return fmt.Errorf("%w: %s", ErrDenied, text)
	default:
		return errors.New(text)
	}
}

// sendExchangeReply implements replyTarget.send.
func sendExchangeReply(target *replyTarget, body []byte, cause error) error {
	id, code := target.id[:], exchangewire.CodeFailed
	switch cause {
	case nil:
		return target.peer.Send(exchangewire.VerbFrames.Reply, id, body)
	case errRetryElsewhere:
		return target.peer.Send([]byte(exchangewire.VerbRequeue), id)
	case ErrBusy:
		code = exchangewire.CodeBusy
	case ErrTimeout:
		code = exchangewire.CodeTimeout
	}
	return target.peer.Send([]byte(exchangewire.VerbFail), id, []byte(code), []byte(newRemoteError(cause).Error()))
}

// sendRequest implements requestSender.
func (c *exchangeConn) sendRequest(broker *zmtp.Peer, id balance.CallID, timeout time.Duration, call *clientCall, body []byte) error {
	idAndTimeout := exchangewire.AppendTimeout(append(call.scratch[:0], id[:]...), timeout)
	return broker.Send(exchangewire.VerbFrames.Call, idAndTimeout[:len(id)], c.topic, idAndTimeout[len(id):], call.envelope, body)
}

// sendCancel implements requestSender.
func (c *exchangeConn) sendCancel(broker *zmtp.Peer, id balance.CallID) {
	_ = broker.Send([]byte(exchangewire.VerbCancel), id[:], c.topic) // if this fails, the call runs until its deadline
}
