package httpclient_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func setForTest[T any](t *testing.T, variable *T, value T) {
	previous := *variable
	*variable = value
	t.Cleanup(func() { *variable = previous })
}

// newBarrierHandler returns a handler that responds only when requestCount requests have arrived.
func newBarrierHandler(t *testing.T, requestCount int32) http.HandlerFunc {
	var arrivalCount atomic.Int32
	latch := testbed.NewLatch(t)
	return func(w http.ResponseWriter, r *http.Request) {
		if arrivalCount.Add(1) == requestCount {
			latch.Open()
		}
		select {
		case <-latch.C:
			writeProto(w, r)
		case <-r.Context().Done():
		}
	}
}

func (c testClient) expectConcurrentResponses(requestCount int, url, expected string) {
	c.t.Helper()
	var results []<-chan testResult
	for range requestCount {
		results = append(results, c.startRequest(c.t.Context(), testRequest{url: url}))
	}
	for _, result := range results {
		expectBody(c.t, result, expected)
	}
}

func TestHTTP2OpensConnsAsStreamLimitRequires(t *testing.T) {
	setForTest(t, httpclient.MaxDialWait, time.Hour)
	for name, test := range map[string]struct {
		maxStreams, maxConns          int
		isStrict                      bool
		barrierCount, connectionCount int32
	}{
		"shared dial":     {maxStreams: 100, barrierCount: 20, connectionCount: 1},
		"stream limit":    {maxStreams: 5, barrierCount: 20, connectionCount: 4},
		"MaxConnsPerHost": {maxStreams: 5, maxConns: 2, barrierCount: 10, connectionCount: 2},
		"strict":          {maxStreams: 5, isStrict: true, barrierCount: 5, connectionCount: 1},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachHTTP2API(t, func(t *testing.T, c testClient) {
				server := newHTTP2Server(t, newBarrierHandler(t, test.barrierCount))
				server.Config.HTTP2.MaxConcurrentStreams = test.maxStreams
				server.startTLS(t, c.Transport, "h2")
				c.MaxConnsPerHost, c.HTTP2 = test.maxConns, &http.HTTP2Config{StrictMaxConcurrentRequests: test.isStrict}
				c.expectConcurrentResponses(20, server.URL, "HTTP/2.0")
				server.expectConnectionCount(t, test.connectionCount)
			})
		})
	}
}

func TestKnownHTTP1HostIsDialedConcurrently(t *testing.T) {
	const requestCount = 4
	setForTest(t, httpclient.MaxDialWait, time.Hour)
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		server := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			writeProto(w, r)
		}).startTLS(t, c.Transport, "http/1.1")
		var dialCount atomic.Int32
		allDialing := testbed.NewLatch(t)
		c.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			switch count := dialCount.Add(1); {
			case count == 1+requestCount:
				allDialing.Open()
			case count > 1:
				allDialing.Wait()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		c.expectResponse(testRequest{url: server.URL}, 200, "HTTP/1.1")
		c.expectConcurrentResponses(requestCount, server.URL, "HTTP/1.1")
	})
}

func TestRequestDoesNotDependOnAnothersStalledDial(t *testing.T) {
	setForTest(t, httpclient.MaxDialWait, time.Millisecond)
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		server, stalled := startHTTP2Server(t, c.Transport, writeProto), make(chan struct{})
		var dialCount atomic.Int32
		c.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dialCount.Add(1) == 1 {
				close(stalled)
				<-ctx.Done()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		ctx, cancel := context.WithCancel(t.Context())
		first := c.startRequest(ctx, testRequest{url: server.URL})
		testbed.Receive(t, stalled, "the first dial")
		c.expectResponse(testRequest{url: server.URL}, 200, "HTTP/2.0")
		cancel()
		if err := testbed.Receive(t, first, "the first request").err; !errors.Is(err, context.Canceled) {
			t.Errorf("error = %v, expected context.Canceled", err)
		}
	})
}

func TestHTTP2ConnIsClosedByPoolSettings(t *testing.T) {
	for name, configure := range map[string]func(*httpclient.Transport, *testRequest){
		"IdleTimeout":       func(transport *httpclient.Transport, _ *testRequest) { transport.IdleTimeout = time.Millisecond },
		"DisableKeepAlives": func(transport *httpclient.Transport, _ *testRequest) { transport.DisableKeepAlives = true },
		"Connection":        func(_ *httpclient.Transport, r *testRequest) { r.header = http.Header{"Connection": {"close"}} },
	} {
		t.Run(name, func(t *testing.T) {
			runForEachHTTP2API(t, func(t *testing.T, c testClient) {
				server := startHTTP2Server(t, c.Transport, writeProto)
				request := testRequest{url: server.URL}
				configure(c.Transport, &request)
				for requestIndex := range int32(2) {
					c.expectResponse(request, 200, "HTTP/2.0")
					testbed.WaitUntil(t, "the close", func() bool { return server.closeCount.Load() > requestIndex })
				}
			})
		})
	}
}

func TestCloseIdleConnectionsWaitsForHTTP2StreamButNotForItsReader(t *testing.T) {
	transport, latch := newTransport(t), testbed.NewLatch(t)
	server := startHTTP2Server(t, transport, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		latch.Wait()
		writeProto(w, r)
	})
	response, err := (&http.Client{Transport: transport}).Get(server.URL)
	testbed.RequireNoError(t, err)
	transport.CloseIdleConnections()
	latch.Open()
	testbed.WaitUntil(t, "the close", func() bool { return server.closeCount.Load() == 1 })
	testbed.Expect(t, response.Body, "HTTP/2.0")
	testbed.ExpectEOF(t, response.Body)
}

func roundTripWithoutGetBody(ctx context.Context, transport *httpclient.Transport, spec testRequest) testResult {
	request, _ := http.NewRequestWithContext(ctx, spec.method, spec.url, io.NopCloser(strings.NewReader(spec.body)))
	return readResult(transport.RoundTrip(request))
}

// net/http's server sends only one GOAWAY, so each restart leaves requests in transit unprocessed.
func TestHTTP2LosesAndRepeatsNoRequestInRestarts(t *testing.T) {
	const restartCount, clientCount = 20, 12
	transport := newTransport(t)
	var handledCount, sentCount atomic.Int64
	var currentAddr atomic.Value
	startServer := func() *http2Server {
		server := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
			handledCount.Add(1)
			_, _ = io.Copy(w, r.Body)
		})
		server.Start()
		currentAddr.Store(server.Listener.Addr().String())
		return server
	}
	transport.Protocols = testbed.NewHTTP2Protocols()
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, currentAddr.Load().(string))
	}
	setForTest(t, httpclient.MaxDialWait, time.Hour)
	server := startServer()
	var group sync.WaitGroup
	var isDone atomic.Bool
	for i := range clientCount {
		c := testClient{transport, t, []requestFunc{roundTrip, sendAndWait, roundTripWithoutGetBody}[i%3]}
		group.Go(func() {
			for !isDone.Load() {
				body := strconv.FormatInt(sentCount.Add(1), 10)
				if got := c.doRequest(testRequest{method: http.MethodPost, url: "http://service", body: body}); got.err != nil || got.body != body {
					t.Errorf("got body %q and error %v, expected %q", got.body, got.err, body)
				}
			}
		})
	}
	for range restartCount {
		previous, targetCount := server, handledCount.Load()+5*clientCount
		testbed.WaitUntil(t, "load on the server", func() bool { return previous.connectionCount.Load() > 0 && handledCount.Load() > targetCount })
		server = startServer()
		testbed.RequireNoError(t, previous.Config.Shutdown(t.Context()))
	}
	isDone.Store(true)
	group.Wait()
	if handledCount.Load() != sentCount.Load() {
		t.Errorf("the servers handled %d requests, expected %d", handledCount.Load(), sentCount.Load())
	}
}

func TestIdleHTTP2ConnHoldsNoGoroutine(t *testing.T) {
	const connCount = 50
	c := testClient{newTransport(t), t, roundTrip}
	server := startFrameServer(t, c.Transport)
	c.Addr = server.listener.Addr().String()
	goroutineCount := runtime.NumGoroutine()
	for i := range connCount {
		results := c.startRequest(t.Context(), testRequest{url: "http://host" + strconv.Itoa(i)})
		conn := server.acceptConn()
		conn.writeResponse(conn.readRequestID(), "ok")
		expectBody(t, results, "ok")
	}
	if addedCount := runtime.NumGoroutine() - goroutineCount; addedCount > connCount/2 {
		t.Errorf("%d idle connections added %d goroutines", connCount, addedCount)
	}
}

func TestHTTP2KeepsResponsesApartUnderCancellation(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		addr := testbed.ServeHTTP(t, "tcp", uwsgi.NewServerFrom(&http.Server{
			Protocols: testbed.NewHTTP2Protocols(), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 6},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }),
		}))
		defer c.CloseIdleConnections()
		c.Protocols, c.MaxConnsPerHost = testbed.NewHTTP2Protocols(), 2
		var group sync.WaitGroup
		for clientIndex := range 16 {
			group.Go(func() {
				for i := range 40 {
					timeout := []time.Duration{testbed.DefaultTimeout, rand.N(2 * time.Millisecond)}[i%2]
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					body := string(testbed.NewPayload(clientIndex, 1<<rand.N(18)))
					got := c.execute(ctx, c.Transport, testRequest{method: http.MethodPost, url: "http://" + addr.String(), body: body})
					cancel()
					isCancelled := i%2 == 1 && errors.Is(got.err, context.DeadlineExceeded)
					if !isCancelled && (got.err != nil || got.body != body) {
						t.Errorf("got %d bytes and error %v, expected the %d that were sent", len(got.body), got.err, len(body))
					}
				}
			})
		}
		group.Wait()
	})
}
