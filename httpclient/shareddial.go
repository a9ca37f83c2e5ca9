package httpclient

import (
	"context"
	"sync"
	"time"
)

// abandonedDialTimeout limits a dial for which no request waits. net/http has no such limit, but without
// one an unresponsive server would accumulate connections.
const abandonedDialTimeout = 30 * time.Second

// waitForSharedDial is waitForDial as in net/http, where a dial belongs to the pool and not to the request. The
// request takes a connection that another one releases first, unless preferNew is set. The dial outlives the request,
// so that requests whose deadline is shorter than a handshake eventually find an idle connection.
func (t *Transport) waitForSharedDial(ctx context.Context, r route, slot *poolSlot, preferNew bool) (*poolSlot, error) {
	releasedSlots := make(chan *poolSlot, 1)
	waiter := &poolWaiter{OnReady: func(released *poolSlot) { releasedSlots <- released }}
	if !preferNew {
		if idle := slot.AcquireDuringDial(waiter); idle != nil {
			slot.Remove()
			return idle, nil
		}
	}
	dialCtx, cancelDial := context.WithCancel(context.WithoutCancel(ctx))
	dialErrors := make(chan error, 1)
	t.dial(dialCtx, r, slot, func(err error) {
		cancelDial()
		dialErrors <- err
	})
	var err error
	select {
	case released := <-releasedSlots:
		t.abandonDial(slot, dialErrors, cancelDial)
		return released, nil
	case <-ctx.Done():
		t.abandonDial(slot, dialErrors, cancelDial)
		err = context.Cause(ctx)
	case err = <-dialErrors:
	}
	if !preferNew && !waiter.Cancel() {
		_ = (<-releasedSlots).Conn.Release() // it is closed if the pool rejects it
	}
	return slot, err
}

// abandonDial passes the result of slot's dial to the pool, in the background.
func (t *Transport) abandonDial(slot *poolSlot, dialErrors <-chan error, cancelDial func()) {
	closingIdle := t.closeIdleSignal.getChannel()
	go func() {
		var err error
		select {
		case err = <-dialErrors:
		case <-closingIdle:
			cancelDial()
			err = <-dialErrors
		case <-time.After(abandonedDialTimeout):
			cancelDial()
			err = <-dialErrors
		}
		if err == nil {
			_ = slot.Conn.Release() // it is closed if the pool rejects it
		}
	}()
}

// A broadcastSignal wakes all of its current waiters. The zero value is ready to use.
type broadcastSignal struct {
	mu      sync.Mutex // guards channel
	channel chan struct{}
}

// getChannel returns a channel that the next broadcast closes.
func (s *broadcastSignal) getChannel() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel == nil {
		s.channel = make(chan struct{})
	}
	return s.channel
}

func (s *broadcastSignal) broadcast() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel != nil {
		close(s.channel)
		s.channel = nil
	}
}
