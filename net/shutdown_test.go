package net_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// Package uwsgi tries every state of a request with every way to stop.

func TestShutdownClosesIdleStreamsAndFinishesMessages(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s := &net.Server{Handler: net.HandlerFunc(echoLine)}
		addr := serveWith(t, network, s)
		silent, idle, busy := testbed.Dial(t, addr), testbed.Dial(t, addr), testbed.Dial(t, addr)
		testbed.Send(t, idle, "a\n")
		testbed.Expect(t, idle, "a\n")
		testbed.Send(t, busy, "b\nhal")
		testbed.Expect(t, busy, "b\n")

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if err := s.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with half a message pending, Shutdown returned %v", err)
		}
		testbed.ExpectEOF(t, silent)
		testbed.ExpectEOF(t, idle)
		testbed.Send(t, busy, "f\n")
		testbed.Expect(t, busy, "half\n")
		testbed.ExpectEOF(t, busy)
		testbed.RequireNoError(t, s.Shutdown(t.Context()))
	})
}

func TestShutdownServesListenBacklog(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, addr := newEchoServer(), testbed.FindFreeAddr(t, network)
		s.MaxConns = 1
		startListenAndServe(t, s, addr)
		ping(t, testbed.Dial(t, addr))
		pingAllConns(t, addr, 40, func([]testbed.Conn) { testbed.RequireNoError(t, s.Shutdown(t.Context())) })
	})
}

func TestServeFailsAfterEarlyShutdown(t *testing.T) {
	s := newEchoServer()
	testbed.RequireNoError(t, errors.Join(s.Shutdown(t.Context()), s.Close()))
	if err := s.Serve(testbed.Listen(t, "tcp")); !errors.Is(err, net.ErrServerClosed) {
		t.Fatalf("Serve returned %v", err)
	}
}

// TCP_DEFER_ACCEPT keeps such a client from accept until it sends.
func TestShutdownServesDeferredConn(t *testing.T) {
	for _, network := range []string{"unix", "tcp", "tcp6"} {
		t.Run(network, func(t *testing.T) {
			testbed.CheckLeaks(t)
			s := &net.Server{Handler: net.HandlerFunc(echo), ClientFirst: true}
			addr := serveWith(t, network, s)
			ping(t, testbed.Dial(t, addr))
			late, silent := testbed.Dial(t, addr), testbed.Dial(t, addr)

			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			expectErrorIs(t, s.Shutdown(ctx), context.Canceled)
			ping(t, late)
			testbed.ExpectEOF(t, silent)
			testbed.RequireNoError(t, s.Shutdown(t.Context()))
		})
	}
}
