package mesh_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/zmtp"
)

// runForEachServer serves handle directly, and on each worker route. The client's Timeout is 1 h.
func runForEachServer(t *testing.T, handle mesh.Handler[int, int], test func(*testing.T, *mesh.Client[int, int])) {
	longTimeoutOpts := &mesh.PortOptions{Timeout: time.Hour}
	t.Run("direct", func(t *testing.T) {
		server := must(startComponent(t, mesh.Options{}).Serve(ephemeralAddress, handle, nil))
		test(t, must(startComponent(t, mesh.Options{}).NewClient[int, int](server.Addr(), longTimeoutOpts)))
	})
	runForEachWorkerRoute(t, func(t *testing.T, frontend, backend string, newComponent func() *mesh.Component) {
		must(newComponent().Work(backend, handle, nil))
		test(t, must(newComponent().NewClient[int, int](frontend, longTimeoutOpts)))
	})
}

// newBlockingHandler returns doubleValue, except that for the value 1 it blocks until its context is done.
func newBlockingHandler(started chan<- bool, cancelled chan<- error) mesh.Handler[int, int] {
	return func(ctx context.Context, m mesh.Message[int]) (int, error) {
		if m.Value != 1 {
			return doubleValue(ctx, m)
		}
		started <- true
		<-ctx.Done()
		cancelled <- ctx.Err()
		return 0, ctx.Err()
	}
}

func TestHandlerContextHasCallerDeadline(t *testing.T) {
	runForEachServer(t, func(ctx context.Context, _ mesh.Message[int]) (int, error) {
		deadline, _ := ctx.Deadline()
		return int(time.Until(deadline).Seconds()), nil
	}, func(t *testing.T, client *mesh.Client[int, int]) {
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
		defer cancel()
		if remainingSeconds, err := client.Call(ctx, 0); remainingSeconds < 30 || remainingSeconds > 40 || err != nil {
			t.Fatalf("the handler's deadline was in %d s, with the error %v; expected 30 to 40 s", remainingSeconds, err)
		}
	})
}

func TestExpiredHandlerContextReturnsDeadlineExceeded(t *testing.T) {
	started, cancelled := make(chan bool, 1), make(chan error, 1)
	runForEachServer(t, newBlockingHandler(started, cancelled), func(t *testing.T, client *mesh.Client[int, int]) {
		assertDoubleCall(t, client, 2)
		testbed.WaitUntil(t, "a handler starts before its deadline", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), shortTimeout)
			defer cancel()
			_, err := client.Call(ctx, 1)
			assertErrorIs(t, err, context.DeadlineExceeded)
			assertDoubleCall(t, client, 3)
			return len(started) > 0
		})
		<-started
		assertErrorIs(t, <-cancelled, context.DeadlineExceeded)
	})
}

func TestHandlerContextIsCancelledOnCancelAndDisconnect(t *testing.T) {
	started, cancelled := make(chan bool, 1), make(chan error, 1)
	runForEachServer(t, newBlockingHandler(started, cancelled), func(t *testing.T, client *mesh.Client[int, int]) {
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-started; cancel() }()
		_, err := client.Call(ctx, 1)
		assertErrorIs(t, err, context.Canceled)
		assertErrorIs(t, testbed.Receive(t, cancelled, "the handler's cancellation after cancel"), context.Canceled)

		done := startCall(t, client)
		testbed.Receive(t, started, "the second call")
		testbed.RequireNoError(t, client.Close())
		assertErrorIs(t, <-done, mesh.ErrClosed)
		assertErrorIs(t, testbed.Receive(t, cancelled, "the handler's cancellation after Close"), context.Canceled)
	})
}

func TestCallCancelledInMailboxDoesNotRun(t *testing.T) {
	c, latch := startComponent(t, mesh.Options{}), testbed.NewLatch(t)
	server := must(c.Serve(ephemeralAddress, func(ctx context.Context, m mesh.Message[int]) (int, error) {
		if m.Value == 1 {
			t.Error("the cancelled call ran")
		}
		return doubleValue(ctx, m)
	}, nil))
	client := must(startComponent(t, mesh.Options{}).NewClient[int, int](server.Addr(), nil))
	assertDoubleCall(t, client, 2)
	testbed.RequireNoError(t, c.Post(func(context.Context) { latch.Wait() }))
	statsBefore := server.Stats()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _, _ = client.Call(ctx, 1) }()
	testbed.WaitUntil(t, "the call arrives", func() bool { return server.Stats().Received > 2 }) // after the hello and the first call
	cancel()
	testbed.WaitUntil(t, "the server rejects the call", func() bool { return server.Stats().Sent > statsBefore.Sent })
	latch.Open()
	assertDoubleCall(t, client, 2)
}

func TestBrokerAvoidsUnresponsiveWorker(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	broker, unresponsiveWorker := must(c.NewBroker(ephemeralAddress, ephemeralAddress, nil)), newPlainSocket(t, zmtp.Rep, zmtp.Options{})
	testbed.RequireNoError(t, unresponsiveWorker.Connect(broker.BackAddr()))
	client := must(c.NewClient[int, int](broker.Addr(), nil))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = unresponsiveWorker.Recv(ctx); cancel() }()
	_, err := client.Call(ctx, 1)
	assertErrorIs(t, err, context.Canceled)
	port := must(c.Work(broker.BackAddr(), doubleValue, nil))
	testbed.WaitUntil(t, "the broker receives the worker's hello", func() bool { return port.Stats().Sent == 1 && broker.Stats().Received == 4 })
	for n := range 4 {
		assertDoubleCall(t, client, n)
	}
}

func TestFirstCallSurvivesServerClose(t *testing.T) {
	address, c := "ipc://"+testbed.NewShortTempDir(t)+"/s", startComponent(t, mesh.Options{})
	fastReconnectOpts := &mesh.PortOptions{Socket: zmtp.Options{MaxReconnectDelay: time.Millisecond}}
	server := must(c.Serve(address, doubleValue, nil))
	for range 100 {
		client := must(c.NewClient[int, int](address, fastReconnectOpts))
		testbed.WaitUntil(t, "the client connects", func() bool { return client.Stats().Peers == 1 })
		done := startCall(t, client)
		testbed.RequireNoError(t, server.Close())
		server = must(c.Serve(address, doubleValue, nil))
		testbed.RequireNoError(t, <-done)
		testbed.RequireNoError(t, client.Close())
	}
}

func TestPortCloseFinishesRunningCallAndRequeuesQueuedCall(t *testing.T) {
	runForEachWorkerRoute(t, func(t *testing.T, frontend, backend string, newComponent func() *mesh.Component) {
		latch, started := testbed.NewLatch(t), make(chan bool, 2)
		first := must(newComponent().Work(backend, func(context.Context, mesh.Message[int]) (int, error) {
			started <- true
			latch.Wait()
			return 2, nil
		}, nil))
		client := must(newComponent().NewClient[int, int](frontend, nil))
		running := startCall(t, client)
		testbed.Receive(t, started, "the first call")
		queued := startCall(t, client)
		testbed.WaitUntil(t, "the second call arrives", func() bool { return first.Stats().Received == 3 }) // with the hello, or the OK
		must(newComponent().Work(backend, doubleValue, nil))
		closed := make(chan error, 1)
		go func() { closed <- first.Close() }()
		testbed.RequireNoError(t, <-queued)
		latch.Open()
		testbed.RequireNoError(t, errors.Join(<-running, <-closed))
	})
}

func TestClientKeepsProxyAfterWorkerStops(t *testing.T) {
	frontend, backend := newPlainSocket(t, zmtp.Router, zmtp.Options{}), newPlainSocket(t, zmtp.Dealer, zmtp.Options{})
	frontAddress, backAddress := must(frontend.Bind(ephemeralAddress)), must(backend.Bind(ephemeralAddress))
	go func() { _ = zmtp.Proxy(t.Context(), frontend, backend) }()
	stopping, latch := startComponent(t, mesh.Options{}), testbed.NewLatch(t)
	must(stopping.Work(backAddress, doubleValue, nil))
	testbed.RequireNoError(t, stopping.Post(func(context.Context) { latch.Wait() }))
	stopping.Stop()
	client := must(startComponent(t, mesh.Options{}).NewClient[int, int](frontAddress, nil))
	assertErrorIs(t, <-startCall(t, client), mesh.ErrAbsent)
	latch.Open()
	testbed.RequireNoError(t, stopping.Close())
	testbed.WaitUntil(t, "the proxy has no worker", func() bool { return backend.Stats().Peers == 0 })
	must(startComponent(t, mesh.Options{}).Work(backAddress, doubleValue, nil))
	assertDoubleCall(t, client, 4)
}
