package exchange

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/internal/callrouter"
	"github.com/baton/baton/mesh/internal/exchangewire"
	"github.com/baton/baton/mesh/zmtp"
)

type routedCall = callrouter.Call[*client]

// The indexes of the frames that follow the verb of a CALL.
const (
	callIDIndex = iota
	callTopicIndex
	callTimeoutIndex
	callEnvelopeIndex
	callBodyIndex
)

func (c *client) handleCall(frames zmtp.Message) protocolError {
	t, _, failure := c.resolveDestination(frames[callTopicIndex], frames[callEnvelopeIndex], frames[callBodyIndex])
	timeout, ok := exchangewire.ParseTimeout(frames[callTimeoutIndex])
	switch {
	case !ok:
		return newProtocolError(exchangewire.CodeMalformed, "the timeout %.40q must be empty, or a number of milliseconds below 2^32", frames[callTimeoutIndex])
	case failure.isError():
		return failure
	case t == nil:
		return noMemberError
	case t.kind == exchangewire.KindFanout:
		return t.newKindConflictError()
	}
	call := routedCall{Caller: c, Frames: frames}
	if t.kind == exchangewire.KindExclusive {
		call.ExcludedWorker = c.peer
	}
	c.broker.callCount.Add(1)
	c.pendingCallCount.Add(1)
	t.router.Dispatch(call, min(timeout, c.broker.opts.CallTimeout))
	return protocolError{}
}

func (c *client) handleCancel(id, topicName []byte) {
	if t, _, _ := c.resolveDestination(topicName, nil, nil); t != nil {
		c.cancelMatchingCalls(t, func(frames zmtp.Message) bool { return bytes.Equal(frames[callIDIndex], id) })
	}
}

func (c *client) cancelAllCalls() {
	if c.pendingCallCount.Load() == 0 {
		return
	}
	c.broker.mu.RLock()
	topics := slices.Collect(maps.Values(c.broker.topics))
	c.broker.mu.RUnlock()
	for _, t := range topics {
		c.cancelMatchingCalls(t, func(zmtp.Message) bool { return true })
	}
}

// cancelMatchingCalls cancels those of c's own calls to t whose frames match.
func (c *client) cancelMatchingCalls(t *topic, matches func(zmtp.Message) bool) {
	if c.pendingCallCount.Load() > 0 {
		cancelledCount := t.router.CancelMatching(func(call routedCall) bool { return call.Caller == c && matches(call.Frames) })
		c.pendingCallCount.Add(-int64(cancelledCount))
	}
}

var unknownCallError = protocolError{exchangewire.CodeUnknown, "this connection has no such call in flight: the reply is late or unsolicited"}

// handleReply handles a REPLY or a FAIL. Only the member that has the call in flight may send one.
func (c *client) handleReply(idFrame []byte, args zmtp.Message) protocolError {
	if id, ok := balance.ParseCallID(idFrame); ok {
		for _, t := range c.joinedTopics {
			if t.router.Complete(c.peer, id, func(call routedCall) { forwardReply(call, args) }) {
				return protocolError{}
			}
		}
	}
	return unknownCallError
}

// handleRequeue handles a PASS. An empty idFrame requeues all of c's in-flight calls.
func (c *client) handleRequeue(idFrame []byte) protocolError {
	// handleJoin sends OK before it adds the member to the router, and holds this lock for both.
	c.broker.mu.RLock()
	defer c.broker.mu.RUnlock()
	if len(idFrame) == 0 {
		for _, t := range c.joinedTopics {
			t.router.RequeueAll(c.peer)
		}
		return protocolError{}
	}
	if id, ok := balance.ParseCallID(idFrame); ok {
		for _, t := range c.joinedTopics {
			if t.router.Requeue(c.peer, id) {
				return protocolError{}
			}
		}
	}
	return unknownCallError
}

// forwardReply sends the result of call to its caller. args is the body of a REPLY, or the code and the text of a FAIL.
func forwardReply(call routedCall, args zmtp.Message) {
	caller, id, body := call.Caller, call.Frames[callIDIndex], args[len(args)-1]
	caller.pendingCallCount.Add(-1)
	switch failure := caller.broker.checkMessageSize(nil, body); {
	case failure.isError():
		caller.sendError(id, protocolError{exchangewire.CodeFailed, failure.text})
	case len(args) > 1:
		caller.sendError(id, protocolError{sanitizeFailCode(args[0]), string(body)})
	default:
		if err := caller.sendFrames(exchangewire.VerbFrames.Reply, id, body); err == zmtp.ErrFull {
			caller.sendError(id, protocolError{exchangewire.CodeLost, "the reply was dropped, because this connection's queue is at the exchange's HighWaterBytes"})
		}
	}
}

// sanitizeFailCode replaces any code that only the broker may send with CodeFailed.
func sanitizeFailCode(frame []byte) string {
	if code := string(frame); code == exchangewire.CodeBusy || code == exchangewire.CodeTimeout {
		return code
	}
	return exchangewire.CodeFailed
}

// topicTransport implements callrouter.Transport.
type topicTransport struct{}

func (topicTransport) SendRequest(member *zmtp.Peer, id balance.CallID, call routedCall, timeout time.Duration) error {
	idAndTimeout := exchangewire.AppendTimeout(append(make([]byte, 0, 24), id[:]...), timeout) // one buffer for both frames
	return member.Send(exchangewire.VerbFrames.Request, idAndTimeout[:len(id)], call.Frames[callTopicIndex], call.Caller.username,
		idAndTimeout[len(id):], call.Frames[callEnvelopeIndex], call.Frames[callBodyIndex])
}

func (topicTransport) SendCancel(member *zmtp.Peer, id balance.CallID) {
	_ = member.Send([]byte(exchangewire.VerbCancel), id[:]) // if this fails, the call runs until its deadline
}

func (topicTransport) SendError(call routedCall, cause error) {
	failure := protocolError{exchangewire.CodeBusy, cause.Error()}
	switch cause {
	case balance.ErrAbsent:
		failure = noMemberError
	case balance.ErrLost:
		failure = protocolError{exchangewire.CodeLost, "the member that had the call in flight disconnected or left the topic"}
	case balance.ErrTimeout:
		failure.code = exchangewire.CodeTimeout
	}
	call.Caller.pendingCallCount.Add(-1)
	call.Caller.sendError(call.Frames[callIDIndex], failure)
}
