package net_test

import (
	"errors"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// detachAndDrain detaches s and reads it until it is empty, with no event pending.
func detachAndDrain(t *testing.T, s net.Stream) {
	t.Helper()
	testbed.RequireNoError(t, errors.Join(s.Detach(), s.SetReadTimeout(time.Millisecond)))
	_, err := s.Read(make([]byte, 1))
	expectTimeout(t, err)
}

func waitForIdleDispatcher(t *testing.T, d *dispatcher.Dispatcher) {
	t.Helper()
	testbed.WaitUntil(t, "the tasks are idle", func() bool { s := d.Stats(); return s.Running+s.Queued == 0 })
}

func TestShutdownClosesReattachedStream(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		server := &net.Server{Dispatcher: newTestDispatcher(t, dispatcher.Options{})}
		s, c := via.connect(t, server)
		detachAndDrain(t, s)
		expectShutdownWaits(t, server)
		waitForIdleDispatcher(t, server.Dispatcher)
		testbed.RequireNoError(t, s.Attach(net.HandlerFunc(echo)))
		testbed.ExpectEOF(t, c)
	})
}

func TestIdleTimeoutRunsAgainAfterAttach(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		streams := make(chan net.Stream, 1)
		server := &net.Server{
			Dispatcher:  newTestDispatcher(t, dispatcher.Options{}),
			IdleTimeout: time.Millisecond,
			OnOpen:      func(s net.Stream) error { defer func() { streams <- s }(); return s.Detach() },
		}
		c := testbed.Dial(t, transport{network: network}.serve(t, server))
		s := testbed.Receive(t, streams, "the stream")
		detachAndDrain(t, s)
		waitForIdleDispatcher(t, server.Dispatcher)
		testbed.RequireNoError(t, s.Attach(net.HandlerFunc(echo)))
		testbed.ExpectEOF(t, c)
	})
}

func TestWriteTimeoutRunsAgainAfterAttach(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s, _ := via.connect(t, &net.Server{WriteTimeout: time.Millisecond})
		testbed.RequireNoError(t, errors.Join(s.Detach(), s.Attach(net.HandlerFunc(echo))))
		written := runInBackground(func() error { _, err := s.Write(getBulkPayload()); return err })
		expectTimeout(t, testbed.Receive(t, written, "Write to time out"))
	})
}
