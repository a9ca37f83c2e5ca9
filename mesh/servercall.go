package mesh

import (
	"context"
	"sync"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A replyTarget is the destination of a reply.
type replyTarget struct {
	peer          *zmtp.Peer
	id            balance.CallID // zero if the caller is a plain ZeroMQ socket
	routingFrames zmtp.Message   // the frames that the reply must start with
	// send sends body, or cause if that is not nil, in the route's wire format.
	send func(target *replyTarget, body []byte, cause error) error
}

// A serverCall is the server's state for one call. It is also the handler's context.Context,
// whose timer and channel are created on first use.
type serverCall struct {
	target    replyTarget
	parentCtx context.Context
	deadline  clock.Instant

	// inflightCalls.mu guards these.
	state callState
	index int // in inflightCalls.calls

	mu          sync.Mutex // guards the fields below
	cancelCause error      // nil until cancelContext
	ctx         context.Context
	cancel      context.CancelCauseFunc
	stopTimer   context.CancelFunc
}

func (c *serverCall) isExpired() bool { return c.deadline != clock.Never && clock.Now() >= c.deadline }

func (c *serverCall) Deadline() (time.Time, bool) {
	return c.deadline.Time(), c.deadline != clock.Never
}
func (c *serverCall) Done() <-chan struct{} { return c.getOrCreateContext().Done() }
func (c *serverCall) Err() error            { return c.getOrCreateContext().Err() }
func (c *serverCall) Value(key any) any     { return c.getOrCreateContext().Value(key) }

func (c *serverCall) getOrCreateContext() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx != nil {
		return c.ctx
	}
	c.ctx, c.cancel = context.WithCancelCause(c.parentCtx)
	if c.cancelCause != nil {
		c.cancel(c.cancelCause)
	} else if deadline, ok := c.Deadline(); ok {
		c.ctx, c.stopTimer = context.WithDeadline(c.ctx, deadline)
	}
	return c.ctx
}

// cancelContext cancels the handler's context. Only the first cause is kept.
func (c *serverCall) cancelContext(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancelCause != nil {
		return
	}
	c.cancelCause = cause
	if c.cancel != nil {
		c.cancel(cause)
	}
	if c.stopTimer != nil {
		c.stopTimer()
	}
}
