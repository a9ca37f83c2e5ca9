package mesh_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/zmtp"
)

const (
	ephemeralAddress = "tcp://127.0.0.1:0"
	// shortTimeout is for timeouts that a test expects to expire.
	shortTimeout = 50 * time.Millisecond
)

var discardLogger = slog.New(slog.DiscardHandler)

// must panics on a setup error.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("the error is %v; expected %v", err, expected)
	}
}

func assertErrorContains(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("the error is %v; expected it to contain %q", err, text)
	}
}

// startComponent returns a component that runs until the test ends.
func startComponent(t *testing.T, opts mesh.Options) *mesh.Component {
	opts.Logger = cmp.Or(opts.Logger, discardLogger)
	if opts.Username == "" {
		opts.Username, opts.Password = "ann", "secret"
	}
	c, started := must(mesh.New(&opts)), make(chan struct{})
	testbed.RequireNoError(t, c.Post(func(context.Context) { close(started) }))
	go func() { _ = c.Run(context.Background()) }()
	t.Cleanup(func() { _ = c.Close() })
	<-started
	return c
}

func joinNode(t *testing.T, store coord.Store) *coord.Node {
	node := must(coord.Join(t.Context(), store, &coord.Options{Logger: discardLogger}))
	t.Cleanup(func() { _ = node.Close() })
	return node
}

var users = exchange.Users{
	"ann": {Password: "secret"},
	"bob": {Password: "secret", Rights: &exchange.Rights{Receive: []string{"news.*"}}},
}

// startExchange returns a broker, and its address without the topic.
func startExchange(t *testing.T, endpoint string) (*exchange.Broker, string) {
	b := must(exchange.New(&exchange.Options{Authenticate: users.Authenticate, Logger: discardLogger}))
	t.Cleanup(func() { _ = b.Close() })
	_, location, _ := strings.Cut(must(b.Bind(endpoint)), "://")
	return b, "exchange://" + location + "/"
}

// runForEachRoute runs test for each of routes, with an address and a function that starts a component which can use it.
func runForEachRoute(t *testing.T, routes string, test func(t *testing.T, address string, newComponent func() *mesh.Component)) {
	for route := range strings.FieldsSeq(routes) {
		t.Run(route, func(t *testing.T) {
			testbed.CheckLeaks(t)
			opts, address := mesh.Options{Node: joinNode(t, coord.NewMemory())}, "topic"
			switch route {
			case "tcp":
				address = ephemeralAddress
			case "ipc":
				address = "ipc://" + testbed.NewShortTempDir(t) + "/s"
			case "store":
				address = "store://topic"
			case "exchange":
				_, prefix := startExchange(t, ephemeralAddress)
				address = prefix + "topic"
			}
			test(t, address, func() *mesh.Component { return startComponent(t, opts) })
		})
	}
}

// runForEachWorkerRoute runs test through a Broker, a name and an exchange. Work takes backend, and NewClient takes frontend.
func runForEachWorkerRoute(t *testing.T, test func(t *testing.T, frontend, backend string, newComponent func() *mesh.Component)) {
	runForEachRoute(t, "tcp name exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		if address != ephemeralAddress {
			test(t, address, address, newComponent)
			return
		}
		broker := must(newComponent().NewBroker(ephemeralAddress, ephemeralAddress, nil))
		test(t, broker.Addr(), broker.BackAddr(), newComponent)
	})
}

// newPlainSocket returns a ZeroMQ socket that closes when the test ends.
func newPlainSocket(t *testing.T, socketType zmtp.Type, opts zmtp.Options) *zmtp.Socket {
	opts.Logger = discardLogger
	socket := must(zmtp.New(socketType, &opts))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func collectMessages[T any](c *mesh.Component, address string, opts *mesh.PortOptions) (<-chan mesh.Message[T], *mesh.Port) {
	received := make(chan mesh.Message[T], 10_000)
	return received, must(c.Subscribe(address, func(_ context.Context, m mesh.Message[T]) { received <- m }, opts))
}

// waitForSubscription publishes zeros until one arrives, because subscribing is asynchronous.
func waitForSubscription(t *testing.T, p *mesh.Publisher[int], received <-chan mesh.Message[int]) {
	testbed.WaitUntil(t, "the subscriber receives a message", func() bool { return p.Publish(t.Context(), 0) == nil && len(received) > 0 })
}

// receiveNonzero returns the next message, skipping the zeros from waitForSubscription.
func receiveNonzero(t *testing.T, received <-chan mesh.Message[int]) mesh.Message[int] {
	t.Helper()
	for {
		if m := testbed.Receive(t, received, "a message"); m.Value != 0 {
			return m
		}
	}
}

// doubleValue is a Handler. It returns an error for -1, and panics for -2.
func doubleValue(_ context.Context, m mesh.Message[int]) (int, error) {
	switch m.Value {
	case -1:
		return 0, errors.New("the value is -1")
	case -2:
		panic("the value is -2")
	}
	return 2 * m.Value, nil
}

func assertDoubleCall(t *testing.T, client *mesh.Client[int, int], n int) {
	t.Helper()
	if reply, err := client.Call(t.Context(), n); reply != 2*n || err != nil {
		t.Errorf("Call(%d) returned %d, %v; expected %d", n, reply, err, 2*n)
	}
}

// startCall calls client with the value 1 on a new goroutine, and returns a channel for the error.
func startCall(t *testing.T, client *mesh.Client[int, int]) <-chan error {
	done := make(chan error, 1)
	go func() { _, err := client.Call(t.Context(), 1); done <- err }()
	return done
}
