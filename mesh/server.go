package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
)

// A Handler returns the reply to a call. Its error reaches the caller as text, and a panic as an error.
// It may block in a call to another component. Its context has the caller's deadline, and is cancelled
// when the caller cancels or disconnects, or the handler returns.
type Handler[Request, Reply any] func(context.Context, Message[Request]) (Reply, error)

// Serve runs handle, through the mailbox, for each call to address. On a direct route it binds,
// and any REQ or DEALER socket can call it. Calls are balanced over the servers that share a
// name or a topic. opts may be nil.
func (c *Component) Serve[Request, Reply any](address string, handle Handler[Request, Reply], opts *PortOptions) (*Port, error) {
	return c.openPort(address, opts, func(p *Port) error {
		p.applyCallHighWater()
		s := newServer(p, handle, blockIfFull)
		return p.route.openServer(p, &s.inflight)
	})
}

// Work is Serve for a worker, which connects to the backend of a Broker, and may start and stop at any time.
func (c *Component) Work[Request, Reply any](address string, handle Handler[Request, Reply], opts *PortOptions) (*Port, error) {
	workerOpts := *cmp.Or(opts, &PortOptions{})
	if r, err := selectRoute(address); err == nil { // Serve reports an invalid address
		workerOpts.Reverse = r.features().supportsReverse
	}
	return c.Serve(address, handle, &workerOpts)
}

// A server decodes requests, runs a Handler and encodes its replies.
type server[Request, Reply any] struct {
	inflight     inflightCalls
	requestCodec typedCodec[Request]
	replyCodec   typedCodec[Reply]
	handler      Handler[Request, Reply]
	policy       overflowPolicy
}

func newServer[Request, Reply any](p *Port, handler Handler[Request, Reply], policy overflowPolicy) *server[Request, Reply] {
	s := &server[Request, Reply]{requestCodec: newTypedCodec[Request](p.opts.Codec), replyCodec: newTypedCodec[Reply](p.opts.Codec), handler: handler, policy: policy}
	s.inflight.port, s.inflight.acceptCall = p, s.acceptCall
	return s
}

// A handlerTask is the mailbox task for one call.
type handlerTask[Request, Reply any] struct {
	call    serverCall
	server  *server[Request, Reply]
	request Message[Request]
}

// acceptCall queues the handler even if the mailbox is idle. The connection must be read while
// the handler runs, so that a cancellation or a disconnect reaches the handler's context.
func (s *server[Request, Reply]) acceptCall(request rawMessage, target replyTarget, timeout time.Duration) {
	inflight, p := &s.inflight, s.inflight.port
	t := &handlerTask[Request, Reply]{server: s}
	call := &t.call
	call.target, call.parentCtx, call.deadline = target, p.component.ctx, clock.Never
	if timeout != limit.NoTimeout {
		call.deadline = clock.Now().Add(timeout)
	}
	if err := decodeMessage(p, &s.requestCodec, &request, &t.request); err != nil {
		inflight.sendReply(&call.target, nil, fmt.Errorf("cannot decode the request: %w", err))
		return
	}
	if len(target.routingFrames) > 0 {
		call.target.routingFrames = target.routingFrames.Clone()
	}
	if !inflight.addCall(call) {
		inflight.sendReply(&call.target, nil, errRetryElsewhere)
		return
	}
	err := p.component.mailbox.enqueue(t, request.sizeBytes(), s.policy)
	switch err {
	case nil:
	case ErrFull:
		inflight.rejectCall(call, ErrBusy)
	default:
		inflight.rejectCall(call, errRetryElsewhere)
	}
}

var errHandlerPanicked = errors.New("the handler panicked")

func (t *handlerTask[Request, Reply]) run(context.Context) {
	s, call := t.server, &t.call
	if !s.inflight.tryStartCall(call) {
		return
	}
	var body []byte
	replyErr := errHandlerPanicked // replaced if the handler and the codec return
	defer func() { s.inflight.finishCall(call, body, replyErr) }()
	request := t.request
	t.request = Message[Request]{} // a retained context must not keep the request alive
	reply, err := s.handler(call, request)
	if err == nil {
		body, err = s.replyCodec.encode(reply)
	}
	switch {
	case err == nil:
		replyErr = nil
	case call.isExpired():
		replyErr = ErrTimeout // the error that the caller's own timer is about to report
	default:
		replyErr = newRemoteError(err)
	}
}
