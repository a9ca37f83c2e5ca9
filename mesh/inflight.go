package mesh

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A serverCall is in one of these states, which inflightCalls.mu guards. The goroutine that
// moves it to callFinished sends its only reply.
//
//	callQueued  -> callRunning   a mailbox worker dequeued it
//	callQueued  -> callFinished  it expired or was cancelled, the server is stopping, or the mailbox is full
//	callRunning -> callFinished  the handler returned
type callState uint8

const (
	callQueued callState = iota
	callRunning
	callFinished
)

// inflightCalls tracks the calls to which a server has not yet replied, on any route.
type inflightCalls struct {
	port *Port
	// acceptCall decodes a request and queues its handler. It may block.
	acceptCall  func(request rawMessage, target replyTarget, timeout time.Duration)
	replyFailed atomic.Bool // a reply could not be sent to a caller that is still connected

	mu      sync.Mutex // guards the fields below
	calls   []*serverCall
	closed  bool
	drained chan struct{} // closed when the last call finishes; nil unless close waits for that
}

// addCall reports false after close.
func (f *inflightCalls) addCall(call *serverCall) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		call.index = len(f.calls)
		f.calls = append(f.calls, call)
	}
	return !f.closed
}

// removeCall moves call to callFinished. The caller must hold f.mu.
func (f *inflightCalls) removeCall(call *serverCall) {
	call.state = callFinished
	lastIndex := len(f.calls) - 1
	lastCall := f.calls[lastIndex]
	lastCall.index = call.index
	f.calls[call.index] = lastCall
	f.calls[lastIndex] = nil
	f.calls = f.calls[:lastIndex]
	if lastIndex == 0 && f.drained != nil {
		close(f.drained)
		f.drained = nil
	}
}

// tryStartCall reports whether the handler should run. If so, the caller must call finishCall.
func (f *inflightCalls) tryStartCall(call *serverCall) bool {
	if call.isExpired() {
		f.rejectCall(call, ErrTimeout)
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if call.state == callQueued {
		call.state = callRunning
	}
	return call.state == callRunning
}

// finishCall sends the reply before it removes call, because removing the last call lets close send a go-away.
func (f *inflightCalls) finishCall(call *serverCall, body []byte, cause error) {
	f.sendReply(&call.target, body, cause)
	call.cancelContext(context.Canceled)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removeCall(call)
}

// rejectCall replies to call with cause, if it is still queued.
func (f *inflightCalls) rejectCall(call *serverCall, cause error) {
	f.mu.Lock()
	wasQueued := call.state == callQueued
	if wasQueued {
		f.removeCall(call)
	}
	f.mu.Unlock()
	if wasQueued {
		f.sendReply(&call.target, nil, cause)
	}
}

func (f *inflightCalls) sendReply(target *replyTarget, body []byte, cause error) {
	if !f.port.sendReply(target, body, cause) {
		f.replyFailed.Store(true)
	}
}

// sendReply sends body, or cause if that is not nil. It reports false if the caller is still connected and nothing could be sent.
func (p *Port) sendReply(target *replyTarget, body []byte, cause error) bool {
	err := target.send(target, body, cause)
	if err == nil || errors.Is(err, zmtp.ErrNoPeer) || errors.Is(err, ErrClosed) {
		return true
	}
	p.logWarning("mesh: cannot send a reply", err)
	return cause == nil && target.send(target, nil, newRemoteError(err)) == nil // the error may be within a limit that body exceeded
}

var errCallCancelled = errors.New("mesh: the caller cancelled the call or disconnected")

// allCalls is the CallID with which cancelCalls cancels every call from a peer.
var allCalls balance.CallID

// cancelCalls cancels peer's call with id, which may be allCalls. Each call still gets a reply,
// which shows a broker that this server is not blocked.
func (f *inflightCalls) cancelCalls(peer *zmtp.Peer, id balance.CallID) {
	matches := func(call *serverCall) bool {
		return call.target.peer == peer && (id == allCalls || id == call.target.id)
	}
	for _, call := range f.findCalls(matches) {
		f.rejectCall(call, errCallCancelled)
		call.cancelContext(errCallCancelled)
	}
}

func (f *inflightCalls) findCalls(matches func(*serverCall) bool) (calls []*serverCall) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, call := range f.calls {
		if matches(call) {
			calls = append(calls, call)
		}
	}
	return calls
}

// close rejects the queued calls with errRetryElsewhere, and waits for the running ones. If every call that
// ran has been replied to, it calls sendGoAway, which tells callers to send their other calls elsewhere.
func (f *inflightCalls) close(sendGoAway func()) {
	drained := make(chan struct{})
	f.mu.Lock()
	calls := slices.Clone(f.calls)
	f.closed = true
	if len(calls) > 0 {
		f.drained = drained
	} else {
		close(drained)
	}
	f.mu.Unlock()
	for _, call := range calls {
		f.rejectCall(call, errRetryElsewhere)
	}
	select {
	case <-drained:
	case <-f.port.component.ctx.Done(): // the handlers have already had DrainTimeout
	case <-time.After(limit.ResolveDuration(f.port.opts.Socket.LingerTimeout, 5*time.Second)):
	}
	unfinished := f.findCalls(func(*serverCall) bool { return true })
	for _, call := range unfinished {
		call.cancelContext(ErrClosed)
	}
	if len(unfinished) == 0 && !f.replyFailed.Load() {
		sendGoAway()
	}
}
