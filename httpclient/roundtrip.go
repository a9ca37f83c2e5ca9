package httpclient

import (
	"context"
	"net/http"
	"time"

	"github.com/baton/baton/internal/roundtrip"
)

// RoundTrip implements http.RoundTripper. The request and response bodies are streamed,
// possibly concurrently. Read the response body to EOF, or close it.
//
// It retries only after a failure on a reused connection, and only if no byte was written,
// or no response byte was received and the request is replayable as net/http defines it.
// A request that was written is replayed at most once. In HTTP/2 it also retries a request
// that the server has refused without processing it.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	var prepared preparedRequest
	prepared.Context = request.Context()
	if channel := request.Cancel; channel != nil { //nolint:staticcheck // net/http still honours it
		prepared.Context, prepared.ReleaseContext = watchCancelChannel(prepared.Context, channel)
	}
	defer prepared.release()
	var response *http.Response
	err := prepared.prepare(t, request)
	if err == nil {
		response, err = t.runAttempts(&prepared)
	} else {
		err = convertPrepareError(err, request.Header, request.Trailer)
	}
	if err != nil && prepared.ReleaseContext != nil {
		prepared.ReleaseContext()
	}
	return response, err
}

// runAttempts sends prepared until an attempt succeeds or cannot be retried.
func (t *Transport) runAttempts(prepared *preparedRequest) (*http.Response, error) {
	for {
		traceGetConn(prepared.Policy.Trace, prepared.route)
		c, err := t.getConn(prepared.Context, prepared.route, prepared.Policy.PreferNewConn)
		if err != nil {
			return nil, err
		}
		response, retry, err := prepared.runAttempt(c)
		if !retry {
			if err == nil && prepared.requestsGzip {
				decodeGzip(response)
			}
			return response, err
		}
		err = prepared.prepareRetry()
		if err != nil {
			return nil, err
		}
	}
}

func (p *preparedRequest) runAttempt(c *conn) (response *http.Response, retry bool, err error) {
	if c.isHTTP2 {
		return roundtrip.DoStream(c.beginStream(&p.Policy), &p.Request)
	}
	traceGotConn(p.Policy.Trace, c, c.slot.IsReused())
	return roundtrip.Do(c.getAttemptConn(), &p.Request)
}

// prepareRetry waits for the policy's delay, and updates the route and the body.
func (p *preparedRequest) prepareRetry() error {
	p.route.mayUseHTTP2 = p.route.mayUseHTTP2 && !p.Policy.RequiresHTTP1
	if delay := p.Policy.GetRetryDelay(); delay > 0 {
		select {
		case <-time.After(delay):
		case <-p.Context.Done():
			return context.Cause(p.Context)
		}
	}
	return p.rewindBody()
}

// getConn returns a connection for r. In HTTP/1.1 its stream is detached.
func (t *Transport) getConn(ctx context.Context, r route, preferNew bool) (*conn, error) {
	for ctx.Err() == nil {
		// Try without a waiter first, because one must be allocated.
		slot, err := t.acquireSlot(r, nil, preferNew)
		if slot == nil && err == nil {
			slot, err = t.waitForSlot(ctx, r)
		}
		if err == nil && !slot.IsReused() {
			slot, err = t.waitForDial(ctx, r, slot, preferNew)
		}
		if err != nil {
			return nil, err
		}
		if slot.Conn.isHTTP2 || !slot.IsReused() || slot.Conn.tryDetach() {
			return slot.Conn, nil
		}
		slot.Conn.Close()
	}
	return nil, context.Cause(ctx)
}

// waitForDial dials r for the empty slot, and returns a slot that has a connection.
func (t *Transport) waitForDial(ctx context.Context, r route, slot *poolSlot, preferNew bool) (*poolSlot, error) {
	if t.inherited.isSet && !t.DisableKeepAlives {
		return t.waitForSharedDial(ctx, r, slot, preferNew)
	}
	dialErrors := make(chan error, 1)
	t.dial(ctx, r, slot, func(err error) { dialErrors <- err })
	return slot, <-dialErrors
}

// waitForSlot waits in the pool's queue for r, until ctx ends or for ResponseTimeout.
func (t *Transport) waitForSlot(ctx context.Context, r route) (*poolSlot, error) {
	slots := make(chan *poolSlot, 1)
	waiter := &poolWaiter{OnReady: func(slot *poolSlot) { slots <- slot }}
	slot, err := t.acquireSlot(r, waiter, false)
	if slot != nil || err != nil {
		return slot, err
	}
	config := t.getRoundTripConfig()
	select {
	case slot := <-slots:
		return slot, nil
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(config.ResponseTimeout):
		err = config.NewTimeoutError()
	}
	if waiter.Cancel() {
		return nil, err
	}
	return <-slots, nil
}
