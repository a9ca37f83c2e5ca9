package uwsgi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

type connEvent struct {
	conn  net.Conn
	state http.ConnState
}

// A connEventQueue receives the calls of a ConnState hook.
type connEventQueue chan connEvent

func newConnEventQueue() connEventQueue { return make(connEventQueue, 64) }

func (q connEventQueue) record(conn net.Conn, state http.ConnState) { q <- connEvent{conn, state} }

// expectStates requires the next events, all with the same conn, and returns that.
func (q connEventQueue) expectStates(t *testing.T, states ...http.ConnState) (conn net.Conn) {
	t.Helper()
	for i, expected := range states {
		event := testbed.Receive(t, q, "the state "+expected.String())
		if event.state != expected || i > 0 && event.conn != conn {
			t.Fatalf("event %d is %v for %p, expected %v for %p", i, event.state, event.conn, expected, conn)
		}
		conn = event.conn
	}
	return conn
}

func (q connEventQueue) expectEmpty(t *testing.T) {
	t.Helper()
	if len(q) > 0 {
		t.Fatalf("ConnState was also called with %v", (<-q).state)
	}
}

func TestConnStateReportsEveryTransition(t *testing.T) {
	const opened, active, idle, closed = http.StateNew, http.StateActive, http.StateIdle, http.StateClosed
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		events := newConnEventQueue()
		addr := serveHTTP(t, network, &uwsgi.Server{ConnState: events.record, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			if string(r.Path()) == "/abort" {
				panic(http.ErrAbortHandler)
			}
			echoPath(w, r)
		})})
		request := formatRequest("GET", "/", "\r\n")
		for input, states := range map[string][]http.ConnState{
			"":               {opened, closed},
			"GET / HT":       {opened, active, closed},
			"bad\r\n\r\n":    {opened, active, closed},
			request + "\r\n": {opened, active, idle, closed},
			request + "\r":   {opened, active, idle, closed},
			request + formatRequest("GET", "/close", "\r\n"): {opened, active, idle, active, closed},
			formatRequest("GET", "/abort", "\r\n"):           {opened, active, closed},
		} {
			client := dialAndSend(t, addr, input)
			_ = client.CloseWrite() // it fails after the abort
			conn := events.expectStates(t, states...)
			if conn.LocalAddr().String() != addr.String() || network == "tcp" && conn.RemoteAddr().String() != client.LocalAddr().String() {
				t.Fatalf("after %q the addresses are %v and %v", input, conn.LocalAddr(), conn.RemoteAddr())
			}
		}
	})
}

func TestConnStateAndConnContextApplyToUWSGI(t *testing.T) {
	events := newConnEventQueue()
	addr, _ := startServer(t, "unix", &uwsgi.Server{
		ConnState: events.record, ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return withTestValue(ctx, "conn") },
		Handler: uwsgi.HTTP(http.HandlerFunc(writeTestValue)),
	})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "conn")
	events.expectStates(t, http.StateNew, http.StateActive, http.StateClosed)
}

func TestConnStateEndsAtHijackAndPrecedesEndOfShutdown(t *testing.T) {
	events, hijacked := newConnEventQueue(), make(chan net.Conn, 1)
	s := &uwsgi.Server{ConnState: events.record, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) == "/hijack" {
			conn, _ := w.Hijack()
			hijacked <- conn
		}
	})}
	addr := serveHTTP(t, "tcp", s)
	dialHTTP(t, addr, formatRequest("GET", "/hijack", "\r\n"))
	conn := events.expectStates(t, http.StateNew, http.StateActive, http.StateHijacked)
	if got := testbed.Receive(t, hijacked, "Hijack"); got != conn {
		t.Fatalf("Hijack returned %v, and ConnState received %v", got, conn)
	}
	testbed.RequireNoError(t, conn.Close())
	dialHTTP(t, addr, formatRequest("GET", "/", "\r\n"))
	events.expectStates(t, http.StateNew, http.StateActive, http.StateIdle)
	testbed.RequireNoError(t, s.Shutdown(t.Context()))
	if len(events) == 0 {
		t.Fatal("Shutdown returned before StateClosed")
	}
	events.expectStates(t, http.StateClosed)
	events.expectEmpty(t)
}

func TestResponseIsSentBeforeStateIdle(t *testing.T) {
	latch := testbed.NewLatch(t)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), ConnState: func(conn net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			latch.Wait()
			_ = conn.Close()
		}
	}})
	conn := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n"))
	conn.readResponse(t, false).expect(t, http.StatusOK, "hello")
	latch.Open()
	testbed.ExpectEOF(t, conn.input)
}

// A labelledListener returns connections of its own type, whose peer's address is not an IP address.
type labelledListener struct{ net.Listener }

type labelledConn struct{ net.Conn }

type labelAddr struct{}

func (labelAddr) Network() string { return "label" }
func (labelAddr) String() string  { return "peer-label" }

func (*labelledConn) RemoteAddr() net.Addr { return labelAddr{} }

func (l labelledListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &labelledConn{conn}, nil
}

func TestHooksReceiveListenersOwnConn(t *testing.T) {
	events := newConnEventQueue()
	addr := testbed.ServeOn(t, labelledListener{testbed.Listen(t, "tcp")}, httpServer{&uwsgi.Server{
		TrustedProxies: []string{"unix"}, ConnState: events.record,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return withTestValue(ctx, fmt.Sprintf("%T", conn))
		},
		Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			writeTestValue(w, r)
			_, _ = io.WriteString(w, " "+r.RemoteAddr)
		})),
	}})
	conn := dialHTTP(t, addr, formatRequest("GET", "/", "X-Forwarded-For: 192.0.2.1\r\nConnection: close\r\n\r\n"))
	conn.readResponse(t, true).expect(t, http.StatusOK, "labelledConn peer-label")
	if got, ok := events.expectStates(t, http.StateNew, http.StateActive, http.StateClosed).(*labelledConn); !ok {
		t.Fatalf("ConnState received %v, expected a *labelledConn", got)
	}
}

type testValueKey struct{}

// withTestValue appends value to the one that ctx has.
func withTestValue(ctx context.Context, value string) context.Context {
	previous, _ := ctx.Value(testValueKey{}).(string)
	return context.WithValue(ctx, testValueKey{}, previous+value)
}

func writeTestValue(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Context().Value(testValueKey{}))
}

func TestConnContextIsCalledOnceForEachConn(t *testing.T) {
	connIDs := make(chan string, 2)
	connIDs <- "first"
	connIDs <- "second"
	addr := serveHTTP(t, "tcp", &uwsgi.Server{
		BaseContext: withTestValue(t.Context(), "base "), RequestTimeout: time.Hour, Handler: uwsgi.HTTP(http.HandlerFunc(writeTestValue)),
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			if ctx.Value(http.ServerContextKey) == nil {
				t.Error("ctx has no http.ServerContextKey")
			}
			return withTestValue(ctx, <-connIDs)
		},
	})
	for _, expected := range []string{"base first", "base second"} {
		conn := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")+formatRequest("GET", "/", "\r\n"))
		conn.readResponse(t, false).expect(t, http.StatusOK, expected)
		conn.readResponse(t, false).expect(t, http.StatusOK, expected)
	}
}

func TestConnContextCancelsRequestContext(t *testing.T) {
	cancelled, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	expiring, cancelExpiring := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancelExpiring()
	for expected, parent := range map[string]context.Context{
		"context canceled, revoked, false":                           cancelled,
		"context deadline exceeded, context deadline exceeded, true": expiring,
	} {
		s := &uwsgi.Server{
			ConnContext: func(context.Context, net.Conn) context.Context { return parent },
			Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				child, cancelChild := context.WithCancel(r.Context())
				defer cancelChild()
				cancel(errors.New("revoked"))
				<-child.Done()
				_, hasDeadline := child.Deadline()
				fmt.Fprintf(w, "%v, %v, %t", child.Err(), context.Cause(child), hasDeadline)
			})),
		}
		conn := dialHTTP(t, serveHTTP(t, "tcp", s), formatRequest("GET", "/", "\r\n"))
		conn.readResponse(t, false).expect(t, http.StatusOK, expected)
		if count := s.Stats().Left; count != 0 {
			t.Fatalf("Stats.Left is %d, expected 0", count)
		}
	}
}

func TestRequestContextKeepsHandlerLabelUnderConnContext(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{
		RequestTimeout: time.Hour,
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return pprof.WithLabels(ctx, pprof.Labels("tenant", "a"))
		},
		Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			tenant, _ := pprof.Label(r.Context(), "tenant")
			_, hasHandlerLabel := pprof.Label(r.Context(), "baton.handler")
			fmt.Fprintf(w, "%s %t", tenant, hasHandlerLabel)
		}),
	})
	dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")).readResponse(t, false).expect(t, http.StatusOK, "a true")
}

func TestRequestContextKeepsItsCauseWhenConnContextEndsLater(t *testing.T) {
	parent, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	contexts := make(chan context.Context, 1)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{
		ConnContext: func(context.Context, net.Conn) context.Context { return parent },
		Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
			_ = r.Context().Done()
			contexts <- r.Context()
		}),
	})
	dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")).readResponse(t, false)
	ctx := <-contexts
	cancel(errors.New("revoked"))
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		t.Fatalf("Cause is %v, expected context.Canceled", cause)
	}
}

func TestNilFromConnContextClosesConn(t *testing.T) {
	log := new(testbed.Log)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Logger: log.Logger(), ConnContext: func(context.Context, net.Conn) context.Context { return nil }})
	testbed.ExpectEOF(t, dialAndSend(t, addr, formatRequest("GET", "/", "\r\n")))
	log.WaitForText(t, "Server.ConnContext returned nil")
}

func TestSetKeepAlivesEnabledClosesIdleAndLaterConns(t *testing.T) {
	s, request := &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)}, formatRequest("GET", "/", "\r\n")
	addr := serveHTTP(t, "tcp", s)
	conn := dialHTTP(t, addr, request)
	conn.readResponse(t, false)
	s.SetKeepAlivesEnabled(false)
	testbed.ExpectEOF(t, conn.input)
	dialHTTP(t, addr, request).readResponse(t, true)
	s.SetKeepAlivesEnabled(true)
	dialHTTP(t, addr, request).readResponse(t, false)
}

func TestSetKeepAlivesEnabledClosesActiveConnAfterItsResponse(t *testing.T) {
	latch := testbed.NewLatch(t)
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		_ = w.Flush()
		latch.Wait()
		writeHello(w, r)
	})}
	conn := dialHTTP(t, serveHTTP(t, "tcp", s), formatRequest("GET", "/", "\r\n"))
	_, err := conn.input.Peek(1)
	testbed.RequireNoError(t, err)
	s.SetKeepAlivesEnabled(false)
	latch.Open()
	conn.readResponse(t, false).expect(t, http.StatusOK, "hello")
	testbed.ExpectEOF(t, conn.input)
}

func TestSetKeepAlivesEnabledClosesIdleConnOfConnState(t *testing.T) {
	events := newConnEventQueue()
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), ConnState: events.record}
	conn := dialHTTP(t, serveHTTP(t, "tcp", s), formatRequest("GET", "/", "\r\n"))
	conn.readResponse(t, false)
	s.SetKeepAlivesEnabled(false)
	testbed.ExpectEOF(t, conn.input)
	testbed.RequireNoError(t, conn.Close())
	events.expectStates(t, http.StateNew, http.StateActive, http.StateIdle, http.StateClosed)
}
