package httpclient_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/baton/baton/internal/testbed"
)

func TestNewTransportFromTakesReleasedConnDuringDial(t *testing.T) {
	testbed.CheckLeaks(t)
	server, dialing, dialErrors := startOKServer(t), make(chan struct{}), make(chan error, 1)
	var dialCount atomic.Int32
	c := testClient{t: t, execute: roundTrip}.convertTransport(&http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dialCount.Add(1) == 1 {
			return net.Dial(network, addr)
		}
		close(dialing)
		<-ctx.Done()
		dialErrors <- ctx.Err()
		return nil, ctx.Err()
	}})
	first, err := (&http.Client{Transport: c.Transport}).Get(server.url)
	testbed.RequireNoError(t, err)
	results := make(chan testResult, 1)
	go func() { results <- c.doRequest(testRequest{url: server.url}) }()
	testbed.Receive(t, dialing, "the second dial")
	testbed.Expect(t, first.Body, "ok")
	testbed.RequireNoError(t, testbed.Receive(t, results, "the second request").err)
	c.CloseIdleConnections()
	if err := testbed.Receive(t, dialErrors, "CloseIdleConnections to cancel the dial"); !errors.Is(err, context.Canceled) {
		t.Errorf("the dial's error = %v, expected context.Canceled", err)
	}
}

func TestNewTransportFromPoolsDialOfCancelledRequest(t *testing.T) {
	testbed.CheckLeaks(t)
	server, latch := startOKServer(t), testbed.NewLatch(t)
	ctx, cancel := context.WithCancel(t.Context())
	var dialCount atomic.Int32
	c := testClient{t: t, execute: roundTrip}.convertTransport(&http.Transport{MaxConnsPerHost: 1, DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialCount.Add(1)
		cancel()
		latch.Wait()
		return new(net.Dialer).DialContext(ctx, network, addr)
	}})
	if err := roundTrip(ctx, c.Transport, testRequest{url: server.url}).err; !errors.Is(err, context.Canceled) {
		t.Fatalf("error = %v, expected context.Canceled", err)
	}
	latch.Open()
	c.expectResponse(testRequest{url: server.url}, 200, "ok")
	if n := dialCount.Load(); n != 1 {
		t.Errorf("dial count = %d, expected 1", n)
	}
}

func TestNewTransportFromMatchesResponsesUnderConcurrentCancellation(t *testing.T) {
	for name, dial := range map[string]dialFunc{"no hook": nil, "socket": new(net.Dialer).DialContext, "wrapper": dialWrapped} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			addr, _ := startNetHTTPServer(t, "tcp", nil, echoRequest)
			transport := testClient{t: t}.convertTransport(&http.Transport{
				DialContext: dial, MaxConnsPerHost: 5, MaxIdleConns: 1, ResponseHeaderTimeout: time.Hour, ExpectContinueTimeout: time.Hour,
			}).Transport
			var clients sync.WaitGroup
			for id := range 8 {
				clients.Go(func() {
					for round := range 100 {
						request := testRequest{method: "PUT", url: "http://" + addr.String(), body: string(testbed.NewPayload(id<<8|round, 16))}
						if round%3 == 0 {
							request.header = http.Header{"Expect": {"100-continue"}}
						}
						timeout, execute := testbed.DefaultTimeout, []requestFunc{roundTrip, sendAndWait}[round%2]
						if id%2 == 0 {
							timeout = time.Duration(round*id) * 2 * time.Microsecond
						}
						ctx, cancel := context.WithTimeout(t.Context(), timeout)
						got := execute(ctx, transport, request)
						cancel()
						isCancelled := id%2 == 0 && errors.Is(got.err, context.DeadlineExceeded)
						if !isCancelled && got.body != "PUT "+addr.String()+" / "+request.body {
							t.Errorf("client %d, round %d: %+v", id, round, got)
						}
					}
				})
			}
			clients.Wait()
		})
	}
}

func TestIdleConnDoesNotRetainContextOfItsDial(t *testing.T) {
	type contextKey struct{}
	transport, value := newTransport(t), new([64]byte)
	reference := weak.Make(value)
	testbed.RequireNoError(t, roundTrip(context.WithValue(context.Background(), contextKey{}, value), transport, testRequest{url: startOKServer(t).url}).err)
	testbed.WaitUntil(t, "the context's value is collected", func() bool {
		runtime.GC()
		return reference.Value() == nil
	})
}
