package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

type callResult struct {
	body []byte
	err  error
}

// A clientCall is the caller's state for one call. A goroutine other than the caller's that
// removes it from the table must send exactly one value on result.
type clientCall struct {
	result   chan callResult
	envelope []byte
	scratch  [32]byte // for the call ID and timeout frames
}

var clientCallPool = sync.Pool{New: func() any { return &clientCall{result: make(chan callResult, 1)} }}

// A rawClient is the part of a Client that handles encoded messages: it selects a server, retries, and matches replies to calls.
type rawClient struct {
	port   *Port
	sender requestSender
	calls  balance.Table[*clientCall]
}

var errNoServerTimeout = fmt.Errorf("%w: %w", ErrAbsent, context.DeadlineExceeded)

func (c *rawClient) init(p *Port) {
	c.port = p
	c.calls.QueueTimeout = limit.NoTimeout
	c.calls.OnExpire = func(entry balance.Entry[*clientCall]) {
		if entry.Peer == nil {
			entry.Call.result <- callResult{err: errNoServerTimeout}
		} else {
			entry.Call.result <- callResult{err: ErrTimeout}
		}
	}
	p.addCleanup(func() { failCalls(c.calls.Close(), ErrClosed) })
}

func failCalls(entries []balance.Entry[*clientCall], cause error) {
	for _, entry := range entries {
		entry.Call.result <- callResult{err: cause}
	}
}

// handleServerReady adds server, and wakes the calls that were waiting for one.
func (c *rawClient) handleServerReady(server *zmtp.Peer) {
	failCalls(c.calls.AddPeer(server), errRetryElsewhere)
}

func (c *rawClient) handleGoAway(server *zmtp.Peer) {
	failCalls(c.calls.RemovePeer(server), errRetryElsewhere)
}

func (c *rawClient) handleDisconnect(server *zmtp.Peer, _ error) {
	failCalls(c.calls.RemovePeer(server), ErrLost)
}

// completeCall delivers a copy of result to the call with id. It drops a late reply.
func (c *rawClient) completeCall(server *zmtp.Peer, id balance.CallID, result callResult) {
	if result.err == errRetryElsewhere {
		c.calls.DrainPeer(server)
	}
	if entry, found := c.calls.Complete(id, server); found {
		result.body = bytes.Clone(result.body)
		entry.Call.result <- result
	}
}

// callWithRetries sends the same envelope with each attempt, so that a server can detect a duplicate by its message ID.
func (c *rawClient) callWithRetries(ctx context.Context, body []byte) (reply []byte, err error) {
	call := clientCallPool.Get().(*clientCall)
	defer clientCallPool.Put(call)
	call.envelope = call.envelope[:0]
	if c.port.features.hasEnvelope {
		call.envelope, err = c.port.envelopeEncoder.appendEnvelope(ctx, call.envelope)
		if err != nil {
			return nil, err
		}
	}
	var mayHaveRunErr error // of the last attempt that may have run
	for retryCount := 0; ; retryCount++ {
		timeout := c.port.opts.Timeout
		deadline := clock.Now().Add(timeout)
		result := c.sendAndWait(ctx, call, deadline, timeout, body)
		for result.err == errRetryElsewhere { // the call has not run, so this is not counted as a retry
			result = c.sendAndWait(ctx, call, deadline, deadline.Sub(clock.Now()), body)
		}
		mayHaveRun := result.err == ErrTimeout || result.err == ErrLost
		if mayHaveRun {
			mayHaveRunErr = result.err
		}
		if isRetryable := mayHaveRun || result.err == errNoServerTimeout; isRetryable && retryCount != c.port.opts.Retries && ctx.Err() == nil {
			continue
		}
		if mayHaveRunErr != nil && isNotRunError(result.err) {
			return nil, errors.Join(mayHaveRunErr, ctx.Err())
		}
		return result.body, result.err
	}
}

// isNotRunError reports whether err guarantees that a call has not run.
func isNotRunError(err error) bool { return errors.Is(err, ErrAbsent) || errors.Is(err, ErrBusy) }

// sendAndWait sends call to one server and waits for the result. timeout is the time until deadline.
// The error is errRetryElsewhere if the call has not run and another server may be available.
func (c *rawClient) sendAndWait(ctx context.Context, call *clientCall, deadline clock.Instant, timeout time.Duration, body []byte) callResult {
	if ctx.Err() != nil {
		return callResult{err: context.Cause(ctx)}
	}
	id, server, err := c.calls.Assign(balance.Entry[*clientCall]{Call: call, Deadline: deadline}, nil)
	if err != nil {
		return callResult{err: err}
	}
	if ctxDeadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(ctxDeadline))
	}
	if server != nil {
		if err := c.sender.sendRequest(server, id, timeout, call, body); err != nil {
			return callResult{err: c.handleSendError(call, id, server, err)}
		}
	}
	select {
	case result := <-call.result:
		return result
	case <-ctx.Done():
	}
	_, removed := c.calls.Cancel(id, server)
	switch {
	case !removed:
		return <-call.result
	case server == nil:
		return callResult{err: fmt.Errorf("%w: %w", ErrAbsent, context.Cause(ctx))}
	case !errors.Is(ctx.Err(), context.DeadlineExceeded): // the server has the deadline already
		c.sender.sendCancel(server, id)
	}
	if isNotRunError(context.Cause(ctx)) { // the cause is another call's error, as in an errgroup
		return callResult{err: ctx.Err()}
	}
	return callResult{err: context.Cause(ctx)}
}

// handleSendError removes a call that could not be sent from the table, and returns its error.
func (c *rawClient) handleSendError(call *clientCall, id balance.CallID, server *zmtp.Peer, cause error) error {
	if _, removed := c.calls.Cancel(id, server); !removed {
		<-call.result
	}
	switch cause {
	case zmtp.ErrNoPeer, zmtp.ErrClosed:
		// On a named route, the socket closes with its server. If the port itself has closed, the next Assign reports it.
		c.calls.DrainPeer(server)
		return errRetryElsewhere
	case zmtp.ErrFull:
		return ErrBusy
	default:
		return cause
	}
}
