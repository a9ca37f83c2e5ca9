package uwsgi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A busyServer has one connection in each state.
type busyServer struct {
	*uwsgi.Server
	silent, partial, blocked, unread testbed.Conn
	latch                            *testbed.Latch
	contexts                         chan context.Context
	returned                         chan error
}

const unreadSize = 32 << 20

func startBusyServer(t *testing.T, network string) busyServer {
	t.Helper()
	b := busyServer{latch: testbed.NewLatch(t), contexts: make(chan context.Context, 2), returned: make(chan error, 1)}
	b.Server = &uwsgi.Server{HeadTimeout: time.Hour, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		switch string(r.Path()) {
		case "/blocked":
			b.contexts <- r.Context()
			b.latch.Wait()
		case "/large":
			b.contexts <- r.Context()
			_, _ = w.Write(make([]byte, unreadSize))
		}
		writeHello(w, r)
	})}
	addr := testbed.FindFreeAddr(t, network)
	go func() { b.returned <- b.ListenAndServe(network, addr.String()) }()
	t.Cleanup(func() { testbed.RequireNoError(t, b.Close()) })
	testbed.WaitForListener(t, addr)
	b.silent, b.partial = testbed.Dial(t, addr), dialAndSend(t, addr, newGetPacket("/")[:9])
	b.blocked, b.unread = dialAndSend(t, addr, newGetPacket("/blocked")), dialAndSend(t, addr, newGetPacket("/large"))
	testbed.WaitUntil(t, "the handlers run", func() bool { return len(b.contexts) == 2 })
	return b
}

// expectShutdownTimeout calls Shutdown with a deadline that it cannot meet.
func (b busyServer) expectShutdownTimeout(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := b.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Shutdown gave %v", err)
	}
	expectError(t, b.returned, http.ErrServerClosed)
}

func (b busyServer) expectCloseEndsAll(t *testing.T) {
	t.Helper()
	testbed.RequireNoError(t, b.Close())
	for _, c := range []testbed.Conn{b.partial, b.blocked, b.unread} {
		testbed.ExpectClosed(t, c)
	}
	for range 2 {
		testbed.Receive(t, (<-b.contexts).Done(), "a context to end")
	}
}

func TestShutdownCompletesStartedRequests(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		b := startBusyServer(t, network)
		b.expectShutdownTimeout(t)
		testbed.Send(t, b.partial, newGetPacket("/")[9:])
		readResponse(t, b.partial).expect(t, http.StatusOK, "hello")
		b.latch.Open()
		readResponse(t, b.blocked).expect(t, http.StatusOK, "hello")
		if got := readResponse(t, b.unread); len(got.body) != unreadSize+len("hello") {
			t.Fatalf("the late reader got %d bytes", len(got.body))
		}
		// The connection that sent nothing is closed after 1 s, and does not delay Shutdown further.
		ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
		defer cancel()
		testbed.RequireNoError(t, b.Shutdown(ctx))
	})
}

func TestShutdownServesFirstRequestOfNewConn(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		b := startBusyServer(t, network)
		b.expectShutdownTimeout(t)
		testbed.Send(t, b.silent, newGetPacket("/"))
		readResponse(t, b.silent).expect(t, http.StatusOK, "hello")
	})
}

func TestCloseEndsConnsInEveryState(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		b := startBusyServer(t, network)
		b.expectCloseEndsAll(t)
		expectError(t, b.returned, uwsgi.ErrServerClosed)
	})
}

func TestCloseInterruptsShutdown(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		b := startBusyServer(t, network)
		b.expectShutdownTimeout(t)
		b.expectCloseEndsAll(t)
	})
}

// Without sock_diag, as on gVisor, Shutdown cannot see what TCP_DEFER_ACCEPT holds back.
func TestShutdownOfIdleServerClosesListenerAtOnce(t *testing.T) {
	server := &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)}
	addr := testbed.FindFreeAddr(t, "tcp")
	returned := make(chan error, 1)
	go func() { returned <- server.ListenAndServe("tcp", addr.String()) }()
	defer server.Close()
	testbed.WaitForListener(t, addr)
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "hello")
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	_ = server.Shutdown(expired) // it returns without waiting
	testbed.WaitUntil(t, "the listener is closed", func() bool {
		c, err := net.Dial("tcp", addr.String())
		if err == nil {
			defer c.Close()
			_, _ = io.WriteString(c, newGetPacket("/"))
			if response, _ := io.ReadAll(c); len(response) > 0 {
				t.Fatal("a connection made after Shutdown was served")
			}
		}
		return err != nil
	})
	expectError(t, returned, http.ErrServerClosed)
}
