package net_test

import (
	"errors"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestCloseIdleStreamsClosesOnlyIdleStreams(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s := &net.Server{Handler: net.HandlerFunc(echoLine)}
		addr := via.serve(t, s)
		idle, busy := via.dial(t, addr), via.dial(t, addr)
		testbed.Send(t, idle, "a\n")
		testbed.Expect(t, idle, "a\n")
		testbed.Send(t, busy, "b\nhal")
		testbed.Expect(t, busy, "b\n")

		s.CloseIdleStreams()
		testbed.ExpectEOF(t, idle)
		testbed.Send(t, busy, "f\n")
		testbed.Expect(t, busy, "half\n")
		later := via.dial(t, addr)
		for range 2 {
			testbed.Send(t, later, "c\n")
			testbed.Expect(t, later, "c\n")
		}
	})
}

func TestCloseIdleStreamsServesInputThatArrivedDuringHandler(t *testing.T) {
	testbed.CheckLeaks(t)
	entered, proceed := make(chan struct{}, 3), make(chan struct{})
	s := &net.Server{Handler: net.HandlerFunc(func(stream net.Stream) error {
		entered <- struct{}{}
		<-proceed
		return echoLine(stream)
	})}
	client := testbed.Dial(t, serveWith(t, "unix", s))
	testbed.Send(t, client, "a\n")
	testbed.Receive(t, entered, "the handler")
	testbed.Send(t, client, "b\n")
	s.CloseIdleStreams()
	close(proceed)
	testbed.Expect(t, client, "a\nb\n")
}

func TestCloseIdleStreamsSendsQueuedOutput(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s := new(net.Server)
		stream, client := via.connect(t, s)
		testbed.RequireNoError(t, stream.TryWrite(getBulkPayload()))
		s.CloseIdleStreams()
		testbed.Expect(t, client, getBulkPayload())
		testbed.ExpectEOF(t, client)
	})
}

func TestCloseIdleStreamsSkipsReattachedStream(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		s := new(net.Server)
		stream, client := via.connect(t, s)
		testbed.RequireNoError(t, errors.Join(stream.Detach(), stream.Attach(net.HandlerFunc(echo))))
		s.CloseIdleStreams()
		ping(t, client)
		ping(t, client)
	})
}
