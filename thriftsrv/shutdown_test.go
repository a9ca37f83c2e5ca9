package thriftsrv_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

func (e *endpoint) startShutdown(t *testing.T) <-chan error {
	ctx, returned := contextWithTimeout(t), make(chan error, 1)
	go func() { returned <- e.server.Shutdown(ctx) }()
	return returned
}

func TestShutdownDrainsRunningCall(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall})
		silent, idle, busy := e.dial(t), e.connect(t, defaultEncoding), e.connect(t, defaultEncoding)
		expectAlive(t, idle)
		testbed.Send(t, busy.conn, defaultEncoding.encodeRun(t, "block"))
		blocker.waitForCall(t)

		returned := e.startShutdown(t)
		testbed.ExpectEOF(t, idle.conn)
		testbed.ExpectClosed(t, silent)
		select {
		case err := <-returned:
			t.Fatalf("Shutdown returned %v during a call", err)
		default:
		}
		blocker.Open()
		expectResult(t, busy.protocol, "block")
		testbed.ExpectEOF(t, busy.conn)
		for _, c := range []interface{ Close() error }{silent, idle.conn, busy.conn} {
			_ = c.Close()
		}
		testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
	})
}

func TestShutdownWaitsForOnewayAfterDisconnect(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall})
		c := e.connect(t, defaultEncoding)
		testbed.RequireNoError(t, c.Fire(t.Context(), "block"))
		testbed.RequireNoError(t, c.conn.Close())
		oneway := blocker.waitForCall(t)
		ctx, cancel := context.WithTimeout(t.Context(), shortTimeout)
		defer cancel()
		if err := e.server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) || oneway.Err() != nil {
			t.Fatalf("Shutdown returned %v, and the oneway's context has %v", err, oneway.Err())
		}
		blocker.Open()
		testbed.RequireNoError(t, e.server.Shutdown(contextWithTimeout(t)))
	})
}

func TestCloseCancelsRunningCall(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall})
		result, _ := e.startBlockedCall(t)
		call := blocker.waitForCall(t)
		testbed.RequireNoError(t, e.connect(t, defaultEncoding).Fire(t.Context(), "block"))
		oneway := blocker.waitForCall(t)
		testbed.RequireNoError(t, e.server.Close())
		testbed.Receive(t, call.Done(), "the call's context to end")
		testbed.Receive(t, oneway.Done(), "the oneway's context to end")
		if testbed.Receive(t, result, "the call") == nil {
			t.Fatal("the call succeeded")
		}
	})
}

func TestListenAndServeManagesSocketFile(t *testing.T) {
	testbed.CheckLeaks(t)
	addr := testbed.FindFreeAddr(t, "unix")
	s := &thriftsrv.Server{Processor: sample.NewProcessor(nil), SocketMode: 0o600, Dispatcher: testbed.NewDispatcher(t, nil)}
	t.Cleanup(func() { _ = s.Close() })
	returned := make(chan error, 1)
	go func() { returned <- s.ListenAndServe("unix", addr.String()) }()
	testbed.WaitForListener(t, addr)
	expectAlive(t, unixDeployment.newEndpoint(t, addr).connect(t, defaultEncoding))
	if info, err := os.Stat(addr.String()); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket's file is %v, %v", info, err)
	}

	testbed.RequireNoError(t, s.Shutdown(contextWithTimeout(t)))
	for _, err := range []error{testbed.Receive(t, returned, "ListenAndServe"), s.Serve(testbed.Listen(t, "tcp"))} {
		if !errors.Is(err, thriftsrv.ErrServerClosed) {
			t.Fatalf("serving ended with %v", err)
		}
	}
	if _, err := os.Stat(addr.String()); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the socket's file remains: %v", err)
	}
}
