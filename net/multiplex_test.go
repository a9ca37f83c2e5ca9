package net_test

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// An echoMultiplexer echoes its input, and announces a shutdown with "goodbye".
type echoMultiplexer struct {
	stream net.Stream
	once   sync.Once
}

func (m *echoMultiplexer) ServeStream(s net.Stream) error { return echo(s) }
func (m *echoMultiplexer) HandleShutdown() {
	m.once.Do(func() { _ = m.stream.TryWrite([]byte("goodbye")) })
}

func TestMultiplexerClosesItsOwnStream(t *testing.T) {
	streams := make(chan net.Stream, 1)
	server := &net.Server{IdleTimeout: time.Millisecond, OnOpen: func(s net.Stream) error {
		streams <- s
		return s.Attach(&echoMultiplexer{stream: s})
	}}
	conn := testbed.Dial(t, serveWith(t, "tcp", server))
	stream := testbed.Receive(t, streams, "the stream")
	time.Sleep(20 * server.IdleTimeout)
	shutdownErr := make(chan error, 1)
	go func() { shutdownErr <- server.Shutdown(t.Context()) }()
	testbed.Expect(t, conn, "goodbye")
	testbed.Send(t, conn, "still served")
	testbed.Expect(t, conn, "still served")

	testbed.RequireNoError(t, stream.PauseReads())
	testbed.Send(t, conn, "unread input") // a plain close would be a reset
	testbed.Send(t, stream, "last")
	testbed.RequireNoError(t, stream.Linger())
	if rest, err := io.ReadAll(conn); string(rest) != "last" || err != nil {
		t.Fatalf("received %q and %v, expected the last output and a clean end", rest, err)
	}
	testbed.RequireNoError(t, conn.Close())
	testbed.RequireNoError(t, testbed.Receive(t, shutdownErr, "Shutdown"))
	if stream.Go(func() {}) == nil || stream.GoUncapped(func() {}) == nil {
		t.Fatal("a closed stream accepted a function")
	}
}

func TestOnlyGoCountsAgainstMaxWorkers(t *testing.T) {
	order, latch := make(chan string, 3), testbed.NewLatch(t)
	server := &net.Server{Dispatcher: testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1})}
	server.OnOpen = func(s net.Stream) error {
		return s.Go(func() {
			order <- "first"
			_ = s.GoUncapped(func() { order <- "uncapped" })
			latch.Wait()
		}, func() { order <- "second" })
	}
	testbed.Dial(t, serveWith(t, "tcp", server))
	for _, expected := range []string{"first", "uncapped", "second"} {
		if expected == "second" {
			latch.Open()
		}
		if name := testbed.Receive(t, order, "a function"); name != expected {
			t.Fatalf("%s ran, expected %s", name, expected)
		}
	}
}
