package thriftsrv_test

import (
	"context"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// A blockingStub blocks calls with the text "block" until its latch opens.
type blockingStub struct {
	*testbed.Latch
	entered chan context.Context
}

func newBlockingStub(t *testing.T) blockingStub {
	return blockingStub{testbed.NewLatch(t), make(chan context.Context, 64)}
}

func (blocker blockingStub) handleCall(ctx context.Context, text string) (string, error) {
	if text != "block" {
		return text, nil
	}
	ctx.Done() // the lazy context starts to watch for a disconnect here
	blocker.entered <- ctx
	blocker.Wait()
	return text, ctx.Err()
}

// waitForCall returns the context of the next blocked call.
func (blocker blockingStub) waitForCall(t *testing.T) context.Context {
	t.Helper()
	return testbed.Receive(t, blocker.entered, "the method to start")
}

// startBlockedCall starts a call that a blockingStub blocks. disconnect closes its connection.
func (e *endpoint) startBlockedCall(t *testing.T) (result <-chan error, disconnect func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(contextWithTimeout(t))
	c, returned, done := e.connect(t, defaultEncoding), make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		_, err := c.Run(ctx, "block")
		returned <- err
	}()
	disconnect = func() {
		cancel()
		if c.conn != nil {
			_ = c.conn.Close()
		}
		<-done
	}
	t.Cleanup(disconnect)
	return returned, disconnect
}

func TestDisconnectCancelsContext(t *testing.T) {
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		_, disconnect := dep.startServer(t, serverConfig{stub: blocker.handleCall}).startBlockedCall(t)
		ctx := blocker.waitForCall(t)
		testbed.RequireNoError(t, ctx.Err())
		disconnect()
		testbed.Receive(t, ctx.Done(), "the context to end")
	})
}

func TestMethodReturnCancelsContext(t *testing.T) {
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		blocker.Open()
		expectRun(t, dep.startServer(t, serverConfig{stub: blocker.handleCall}).connect(t, defaultEncoding), "block", "block")
		testbed.Receive(t, blocker.waitForCall(t).Done(), "the context to end")
	})
}

// waitForDisconnects disconnects one more client, and waits until the server detects that. By then the server
// has polled the events of earlier disconnects.
func (blocker blockingStub) waitForDisconnects(t *testing.T, e *endpoint) {
	t.Helper()
	_, disconnect := e.startBlockedCall(t)
	control := blocker.waitForCall(t)
	disconnect()
	testbed.Receive(t, control.Done(), "the context of an ordinary call to end")
}

func TestDisconnectDoesNotCancelOneway(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall})
		var oneways []context.Context
		for _, enc := range allEncodings {
			for _, messageType := range onewayMessageTypes {
				c := e.dial(t)
				testbed.Send(t, c, enc.encodeFire(t, messageType, "block"))
				testbed.RequireNoError(t, c.Close())
				oneways = append(oneways, blocker.waitForCall(t))
			}
		}
		blocker.waitForDisconnects(t, e)
		for i, ctx := range oneways {
			if ctx.Err() != nil {
				t.Errorf("the oneway in %v labelled %d is cancelled", allEncodings[i/2], onewayMessageTypes[i%2])
			}
		}
	})
}
