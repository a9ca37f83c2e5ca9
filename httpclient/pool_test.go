package httpclient_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func newDispatcher(t *testing.T, maxWorkers int) *dispatcher.Dispatcher {
	t.Helper()
	return testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: maxWorkers})
}

func TestRoundTripCompletesAtWorkerLimit(t *testing.T) {
	cert := testbed.NewCertificate(t)
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		transport := newTransport(t)
		transport.Dispatcher, transport.MaxConnsPerHost, transport.TLSConfig = newDispatcher(t, 2), 1, cert.Client
		addr, _ := startNetHTTPServer(t, "tcp", cert.Server, echoRequest)
		request, results := testRequest{url: "https://" + addr.String()}, make(chan testResult, 20)
		for range cap(results) {
			testbed.RequireNoError(t, transport.Dispatcher.Go(func() {
				// This request takes the only connection first, and its handler must wait for a worker.
				startSend(t.Context(), transport, request)
				results <- roundTrip(t.Context(), transport, request)
			}))
		}
		for range cap(results) {
			testbed.RequireNoError(t, testbed.Receive(t, results, "a handler").err)
		}
	})
}

func TestTransportEnforcesMaxConnsAndMaxWaitingPerHost(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		latch := testbed.NewLatch(t)
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			latch.Wait()
			return writeString(conn, okResponse)
		})
		c.MaxConnsPerHost, c.MaxWaitingPerHost = 2, 3
		request := testRequest{url: server.url}
		var results []<-chan testResult
		for range 4 {
			results = append(results, startSend(t.Context(), c.Transport, request))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		if got := c.execute(ctx, c.Transport, request); !errors.Is(got.err, context.DeadlineExceeded) {
			t.Fatalf("waiting request: result = %+v, expected context.DeadlineExceeded", got)
		}
		results = append(results, startSend(t.Context(), c.Transport, request))
		if got := c.doRequest(request); !errors.Is(got.err, httpclient.ErrTooManyRequests) {
			t.Fatalf("request above MaxWaitingPerHost: result = %+v, expected ErrTooManyRequests", got)
		}
		latch.Open()
		for _, result := range results {
			testbed.RequireNoError(t, testbed.Receive(t, result, "a result").err)
		}
		if n := server.connectionCount.Load(); n != 2 {
			t.Fatalf("connection count = %d, expected 2", n)
		}
	})
}

func TestResponseBodyCloseDrainsShortBodyAndReusesConn(t *testing.T) {
	defaultTimeout := roundtrip.DrainTimeout
	formatChunks := func(n int) string { return strings.Repeat("400\r\n"+strings.Repeat("x", 1024)+"\r\n", n) }
	defer func() { roundtrip.DrainTimeout = defaultTimeout }()
	for name, test := range map[string]struct {
		framing, rest   string
		drainTimeout    time.Duration
		connectionCount int32
	}{
		"fixed length": {"Content-Length: 100000", strings.Repeat("x", 100_000), time.Hour, 1},
		"chunked":      {"Transfer-Encoding: chunked", formatChunks(100) + "0\r\nA: 1\r\n\r\n", time.Hour, 1},
		"long":         {"Content-Length: 300000", "", time.Hour, 2},
		"long chunked": {"Transfer-Encoding: chunked", formatChunks(400) + "0\r\n\r\n", time.Hour, 2},
		"malformed":    {"Transfer-Encoding: chunked", "zz\r\n", time.Hour, 2},
		"stalled":      {"Content-Length: 2", "o", defaultTimeout, 2},
	} {
		t.Run(name, func(t *testing.T) {
			transport, closed := newTransport(t), testbed.NewLatch(t)
			transport.MaxConnsPerHost, roundtrip.DrainTimeout = 1, test.drainTimeout
			server := startStubServer(t, func(conn testbed.Conn, r *http.Request, _ int) bool {
				if r.URL.Path != "/unread" {
					return writeString(conn, okResponse)
				}
				writeString(conn, "HTTP/1.1 200 OK\r\n"+test.framing+"\r\n\r\n")
				closed.Wait()
				return writeString(conn, test.rest)
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.url+"/unread", nil)
			testbed.RequireNoError(t, err)
			response, err := transport.RoundTrip(request)
			testbed.RequireNoError(t, err)
			testbed.RequireNoError(t, response.Body.Close())
			cancel()
			closed.Open()
			testClient{transport, t, roundTrip}.expectResponse(testRequest{method: "POST", url: server.url}, 200, "ok")
			if n := server.connectionCount.Load(); n != test.connectionCount {
				t.Errorf("connection count = %d, expected %d", n, test.connectionCount)
			}
		})
	}
}

func TestTransportClosesConnAfterIdleTimeout(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		closed := make(chan struct{})
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			writeString(conn, okResponse)
			_, _ = io.Copy(io.Discard, conn)
			closed <- struct{}{}
			return false
		})
		c.IdleTimeout = 10 * time.Millisecond
		for range 2 {
			c.expectResponse(testRequest{url: server.url}, 200, "ok")
			testbed.Receive(t, closed, "the idle connection to be closed")
		}
	})
}

func TestSendUsesNoGoroutineAndFailsWhenDispatcherCloses(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		transport := newTransport(t)
		transport.Dispatcher, transport.MaxConnsPerHost = newDispatcher(t, 0), testbed.ClampToBacklog(200)
		unresponsiveURL, initialGoroutineCount := "http://"+testbed.Listen(t, "tcp").Addr().String(), runtime.NumGoroutine()
		var results []<-chan testResult
		for range 1000 {
			results = append(results, startSend(t.Context(), transport, testRequest{url: unresponsiveURL}))
		}
		testbed.WaitUntil(t, "no goroutine waits", func() bool {
			stats := transport.Dispatcher.Stats()
			return stats.Queued == 0 && runtime.NumGoroutine() < initialGoroutineCount+20
		})
		testbed.RequireNoError(t, transport.Dispatcher.Close())
		for _, result := range results {
			if got := testbed.Receive(t, result, "a result"); !errors.Is(got.err, dispatcher.ErrClosed) {
				t.Fatalf("result = %+v, expected dispatcher.ErrClosed", got)
			}
		}
	})
}

func TestSendReleasesConnBeforeCallingHandler(t *testing.T) {
	transport := newTransport(t)
	transport.MaxConnsPerHost = 1
	server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool { return writeString(conn, okResponse) })
	u, _ := url.Parse(server.url)
	bodies := make(chan string)
	transport.Send(t.Context(), &httpclient.Request{URL: u}, httpclient.ResponseHandlerFunc(func(r *httpclient.Response, _ error) {
		inner := sendAndWait(t.Context(), transport, testRequest{url: server.url})
		for name, value := range r.Headers() {
			bodies <- string(name) + string(value) + string(r.Body) + inner.body
		}
	}))
	if got := testbed.Receive(t, bodies, "the outer handler"); got != "Content-Length2okok" {
		t.Fatalf("the handler received %q, expected the header and both bodies", got)
	}
}

type nativeServer struct{ *uwsgi.Server }

func (server nativeServer) Serve(l net.Listener) error { return server.ServeHTTPListener(l) }

func TestSendAllocatesNothing(t *testing.T) {
	testbed.SkipUnderRace(t)
	transport := newTransport(t)
	addr := testbed.Serve(t, "tcp", nativeServer{&uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		body, _ := r.Body()
		_, _ = w.Write(body)
	})}})
	request := &httpclient.Request{
		Method: "POST", URL: &url.URL{Scheme: "http", Host: addr.String(), Path: "/p", RawQuery: "q"},
		Header: http.Header{"Accept": {"*/*"}}, Body: []byte("hello"),
	}
	var failureCount atomic.Int32
	done := make(chan struct{}, 1)
	var h httpclient.ResponseHandlerFunc = func(r *httpclient.Response, err error) {
		if err != nil || string(r.Body) != "hello" {
			failureCount.Add(1)
		}
		done <- struct{}{}
	}
	allocations := testing.AllocsPerRun(2000, func() { transport.Send(context.Background(), request, h); <-done })
	if allocations > 0 || failureCount.Load() > 0 {
		t.Fatalf("allocations per Send = %v, failure count = %d; expected 0 and 0", allocations, failureCount.Load())
	}
}

func TestRoundTripAllocationCount(t *testing.T) {
	testbed.SkipUnderRace(t)
	const maxAllocations = 5
	transport := newTransport(t)
	addr := testbed.Serve(t, "tcp", nativeServer{&uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		_, _ = w.WriteString("hello")
	})}})
	request, err := http.NewRequest(http.MethodGet, "http://"+addr.String(), nil)
	testbed.RequireNoError(t, err)
	allocations := testing.AllocsPerRun(2000, func() {
		response, err := transport.RoundTrip(request)
		testbed.RequireNoError(t, err)
		_, err = io.Copy(io.Discard, response.Body)
		testbed.RequireNoError(t, errors.Join(err, response.Body.Close()))
	})
	if allocations > maxAllocations {
		t.Fatalf("allocations per RoundTrip = %v, expected at most %d", allocations, maxAllocations)
	}
}
