package httpclient_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// A wrappedConn is not a kernel socket for the transport.
type wrappedConn struct{ net.Conn }

func dialWrapped(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &wrappedConn{conn}, nil
}

func TestDialContextConnIsUsedAndReused(t *testing.T) {
	cert := testbed.NewCertificate(t)
	for name, dial := range map[string]dialFunc{"socket": new(net.Dialer).DialContext, "wrapper": dialWrapped} {
		for scheme, config := range map[string]*tls.Config{"http": nil, "https": cert.Server} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				runForEachAPI(t, func(t *testing.T, c testClient) {
					addr, _ := startNetHTTPServer(t, "unix", config, echoRequest)
					targets := make(chan string, 3)
					c.TLSConfig, c.DialContext = cert.Client, func(ctx context.Context, network, target string) (net.Conn, error) {
						targets <- network + " " + target
						return dial(ctx, "unix", addr.String())
					}
					for _, size := range []int{0, 1, 1 << 20} {
						payload := string(testbed.NewPayload(size, size))
						c.expectResponse(testRequest{method: "PUT", url: scheme + "://localhost", body: payload}, 200, "PUT localhost / "+payload)
					}
					expected := map[string]string{"http": "tcp localhost:80", "https": "tcp localhost:443"}[scheme]
					if got := <-targets; got != expected || len(targets) > 0 {
						t.Errorf("dialed %q and %d more, expected only %q", got, len(targets), expected)
					}
				})
			})
		}
	}
}

func TestDialContextSocketNeedsNoGoroutine(t *testing.T) {
	transport := newTransport(t)
	var dialCount atomic.Int32
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		defer dialCount.Add(1)
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	connectionCount := testbed.ClampToBacklog(100)
	unresponsiveURL, initialGoroutineCount := "http://"+testbed.Listen(t, "tcp").Addr().String(), runtime.NumGoroutine()
	ctx, cancel := context.WithCancel(t.Context())
	var results []<-chan testResult
	for range connectionCount {
		results = append(results, startSend(ctx, transport, testRequest{url: unresponsiveURL}))
	}
	testbed.WaitUntil(t, "the connections are open, and have no goroutines", func() bool {
		return int(dialCount.Load()) == connectionCount && runtime.NumGoroutine() < initialGoroutineCount+20
	})
	cancel()
	for _, result := range results {
		testbed.Receive(t, result, "a result")
	}
}

func TestDialContextReceivesValuesAndOutlivesRequest(t *testing.T) {
	type contextKey struct{}
	runForEachAPI(t, func(t *testing.T, c testClient) {
		contexts := make(chan context.Context, 1)
		c.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			contexts <- ctx
			return dialWrapped(ctx, network, addr)
		}
		var tracedConn net.Conn
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), contextKey{}, "value"))
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { tracedConn = info.Conn }})
		testbed.RequireNoError(t, c.execute(ctx, c.Transport, testRequest{url: startOKServer(t).url}).err)
		cancel()
		if hookCtx := <-contexts; hookCtx.Value(contextKey{}) != "value" || hookCtx.Err() != nil {
			t.Errorf("the hook's context has value %v and error %v, expected the request's value and no error", hookCtx.Value(contextKey{}), hookCtx.Err())
		}
		if _, ok := tracedConn.(*wrappedConn); !ok {
			t.Errorf("GotConnInfo.Conn is a %T, expected the hook's connection", tracedConn)
		}
	})
}

func TestCancelledRequestDoesNotWaitForDialHook(t *testing.T) {
	cause := errors.New("injected cause")
	runForEachAPI(t, func(t *testing.T, c testClient) {
		ctx, cancel := context.WithCancelCause(t.Context())
		latch := testbed.NewLatch(t)
		lateConn, peer := net.Pipe()
		c.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			cancel(cause)
			<-ctx.Done()
			latch.Wait()
			return lateConn, nil
		}
		if err := c.execute(ctx, c.Transport, testRequest{url: "http://localhost"}).err; err != cause {
			t.Errorf("error = %v, expected the context's cause", err)
		}
		latch.Open()
		testbed.ExpectEOF(t, peer)
	})
}

func TestDialHookFailuresAreReported(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		c.DialTimeout = 10 * time.Millisecond
		c.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		if err := c.doRequest(testRequest{url: "http://localhost"}).err; !os.IsTimeout(err) || !errors.As(err, new(*net.OpError)) {
			t.Errorf("blocked hook: error = %v, expected DialTimeout to expire", err)
		}
		c = c.convertTransport(&http.Transport{DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return nil, nil }})
		if err := c.doRequest(testRequest{url: "https://localhost"}).err; err == nil || !strings.Contains(err.Error(), "DialTLSContext hook returned (nil, nil)") {
			t.Errorf("nil connection: error = %v, expected it to name the hook", err)
		}
	})
}

func TestDialTLSContextReplacesFirstHandshake(t *testing.T) {
	cert := testbed.NewCertificate(t)
	serverConfig := cert.Server.Clone()
	serverConfig.NextProtos = []string{"h2", "http/1.1"}
	newHook := func(protocol string) dialFunc {
		config := cert.Client.Clone()
		config.ServerName, config.NextProtos = "localhost", []string{protocol}
		return func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return tls.Client(conn, config), err // before its handshake
		}
	}
	runForEachAPI(t, func(t *testing.T, c testClient) {
		origin, _ := startNetHTTPServer(t, "tcp", serverConfig, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
		request := testRequest{url: "https://" + origin.String()}
		c.DialTLSContext = newHook("http/1.1")
		c.expectResponse(request, 200, "ok")
		response, err := (&http.Client{Transport: c.Transport}).Head(request.url)
		if err != nil || response.TLS == nil || !response.TLS.HandshakeComplete {
			t.Errorf("response = %+v, error = %v; expected the TLS state of the hook's connection", response, err)
		}

		proxy, _ := startNetHTTPServer(t, "tcp", cert.Server, serveProxy)
		c.convertTransport(&http.Transport{
			DialTLSContext: newHook("http/1.1"), TLSClientConfig: cert.Client, ProxyConnectHeader: http.Header{"X-Connect": {"1"}},
			Proxy: http.ProxyURL(&url.URL{Scheme: "https", Host: proxy.String(), User: url.UserPassword("u", "p")}),
		}).expectResponse(request, 200, "ok")

		err = c.convertTransport(&http.Transport{DialTLSContext: newHook("h2")}).doRequest(request).err
		if err == nil || !strings.Contains(err.Error(), `DialTLSContext negotiated "h2"`) {
			t.Errorf("error = %v, expected it to name the hook and h2", err)
		}
	})
}

func TestResponseThatPrecedesRequestOnNewConnIsRead(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		written := make(chan struct{})
		addr := testbed.StartStubServer(t, "unix", func(conn testbed.Conn) {
			writeString(conn, okResponse)
			close(written)
			_, _ = io.Copy(io.Discard, conn)
		})
		c.DialContext = func(context.Context, string, string) (net.Conn, error) {
			defer func() { <-written }()
			return net.Dial("unix", addr.String())
		}
		c.expectResponse(testRequest{url: "http://localhost"}, 200, "ok")
		c.CloseIdleConnections()
	})
}
