package httpclient_test

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

func TestProtocolsSelectsVersion(t *testing.T) {
	var onlyHTTP1 http.Protocols
	onlyHTTP1.SetHTTP1(true)
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		secure, cleartext := startHTTP2Server(t, c.Transport, writeProto), newHTTP2Server(t, writeProto)
		cleartext.Start()
		for _, test := range []struct {
			protocols *http.Protocols
			request   testRequest
			expected  string
		}{
			{nil, testRequest{url: secure.URL}, "HTTP/2.0"},
			{nil, testRequest{url: secure.URL, header: upgrade}, "HTTP/1.1"},
			{nil, testRequest{url: secure.URL, method: http.MethodConnect}, ""},
			{nil, testRequest{url: cleartext.URL}, "HTTP/1.1"},
			{&onlyHTTP1, testRequest{url: secure.URL}, "HTTP/1.1"},
			{new(http.Protocols), testRequest{url: secure.URL}, "HTTP/1.1"},
			{testbed.NewAllProtocols(), testRequest{url: cleartext.URL}, "HTTP/1.1"},
			{testbed.NewHTTP2Protocols(), testRequest{url: cleartext.URL}, "HTTP/2.0"},
			{testbed.NewHTTP2Protocols(), testRequest{url: cleartext.URL, header: upgrade}, "HTTP/1.1"},
		} {
			transport := &httpclient.Transport{TLSConfig: c.TLSConfig, Protocols: test.protocols}
			t.Cleanup(transport.CloseIdleConnections)
			if test.request.method != http.MethodConnect {
				testClient{transport, t, c.execute}.expectResponse(test.request, 200, test.expected)
				continue
			}
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodConnect, test.request.url, nil)
			response, err := transport.RoundTrip(request)
			testbed.RequireNoError(t, err)
			if _, isWritable := response.Body.(io.Writer); !isWritable {
				t.Errorf("a CONNECT without a body got %s and a body that is not writable", response.Proto)
			}
			testbed.RequireNoError(t, response.Body.Close())
		}
	})
}

func TestHTTP2WorksThroughDialHooksAndProxies(t *testing.T) {
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		server := startHTTP2Server(t, c.Transport, writeProto)
		hookConfig := c.TLSConfig.Clone()
		hookConfig.NextProtos = []string{"h2"}
		proxy := newHTTP2Server(t, serveProxy) // it would negotiate h2 if that were offered
		proxy.TLS = server.TLS
		proxy.StartTLS()
		proxyURL := &url.URL{Scheme: "https", Host: proxy.Listener.Addr().String(), User: url.UserPassword("u", "p")}
		for _, transport := range []*httpclient.Transport{
			{DialTLSContext: (&tls.Dialer{Config: hookConfig}).DialContext},
			{DialContext: new(net.Dialer).DialContext, TLSConfig: c.TLSConfig},
			{Proxy: http.ProxyURL(proxyURL), ProxyConnectHeader: http.Header{"X-Connect": {"1"}}, TLSConfig: c.TLSConfig},
		} {
			t.Cleanup(transport.CloseIdleConnections)
			for range 2 {
				testClient{transport, t, c.execute}.expectResponse(testRequest{url: server.URL}, 200, "HTTP/2.0")
			}
		}
		server.expectConnectionCount(t, 3)
	})
}

func TestHTTP2RejectsProhibitedCipherSuiteUnlessPermitted(t *testing.T) {
	c := testClient{newTransport(t), t, roundTrip}
	server := newHTTP2Server(t, writeProto)
	server.Config.HTTP2.PermitProhibitedCipherSuites = true
	server.startTLS(t, c.Transport, "h2", "http/1.1")
	c.TLSConfig.MaxVersion, c.TLSConfig.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
	request := testRequest{url: server.URL}
	c.expectResponse(request, 200, "HTTP/1.1")
	c.CloseIdleConnections()

	c.Transport = &httpclient.Transport{TLSConfig: c.TLSConfig, Protocols: testbed.NewHTTP2Protocols()}
	expectErrorText(t, c.doRequest(request).err, "PermitProhibitedCipherSuites")
	c.CloseIdleConnections()

	c.Transport = &httpclient.Transport{TLSConfig: c.TLSConfig, HTTP2: &http.HTTP2Config{PermitProhibitedCipherSuites: true}}
	c.expectResponse(request, 200, "HTTP/2.0")
	c.CloseIdleConnections()
}

func expectErrorText(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("error = %v, expected it to contain %q", err, expected)
	}
}

func TestNewTransportFromEnablesHTTP2AsNetHTTPDoes(t *testing.T) {
	trusting := newTransport(t)
	server := startHTTP2Server(t, trusting, writeProto)
	newSources := func() []*http.Transport {
		return []*http.Transport{
			{},
			{TLSClientConfig: new(tls.Config)},
			{DialContext: new(net.Dialer).DialContext},
			{DialContext: new(net.Dialer).DialContext, ForceAttemptHTTP2: true},
			{ForceAttemptHTTP2: true, TLSNextProto: map[string]func(string, *tls.Conn) http.RoundTripper{}},
			{TLSClientConfig: new(tls.Config), Protocols: testbed.NewAllProtocols()},
		}
	}
	for godebug, versions := range map[string]string{"": "211212", "http2client=0": "111111"} {
		t.Setenv("GODEBUG", godebug)
		for i, source := range newSources() {
			c := testClient{t: t, execute: roundTrip}.convertTransport(source)
			if c.TLSConfig == nil {
				c.TLSConfig = new(tls.Config)
			}
			c.TLSConfig.RootCAs = trusting.TLSConfig.RootCAs
			if got := c.doRequest(testRequest{url: server.URL}); !strings.HasPrefix(got.body, "HTTP/"+versions[i:i+1]) {
				t.Errorf("source %d with GODEBUG=%s: got %q and error %v, expected HTTP/%c", i, godebug, got.body, got.err, versions[i])
			}
		}
	}
}

// serveParityCase describes the request in the response, whose form the path selects.
func serveParityCase(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	description := fmt.Sprint([]any{r.Method, r.Host, r.RequestURI, r.Header, r.ContentLength, len(body), r.Trailer, err})
	w.Header()["Date"], w.Header()["X-Request"] = nil, []string{description, "second"}
	switch r.URL.Path {
	case "/204":
		w.WriteHeader(http.StatusNoContent)
	case "/304":
		w.WriteHeader(http.StatusNotModified)
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		compressor := gzip.NewWriter(w)
		_, _ = io.WriteString(compressor, "compressed")
		_ = compressor.Close()
	case "/trailers":
		w.Header().Set("Trailer", "X-Declared, X-Missing")
		_, _ = io.WriteString(w, "body")
		w.Header()["X-Declared"], w.Header()[http.TrailerPrefix+"X-Late"] = []string{"1", "2"}, []string{"3"}
	case "/short":
		w.Header().Set("Content-Length", "10")
		_, _ = io.WriteString(w, "short")
	case "/hints":
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusTeapot)
	default:
		_, _ = io.WriteString(w, "body")
	}
}

func TestHTTP2RoundTripMatchesNetHTTP(t *testing.T) {
	trusting := newTransport(t)
	server := startHTTP2Server(t, trusting, serveParityCase)
	reference := &http.Transport{TLSClientConfig: trusting.TLSConfig, ForceAttemptHTTP2: true, ExpectContinueTimeout: testbed.DefaultTimeout}
	t.Cleanup(reference.CloseIdleConnections)
	converted := testClient{t: t}.convertTransport(reference).Transport
	setBody := func(r *http.Request, size int, length int64) {
		r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(strings.Repeat("x", size))), length
	}
	cases := map[string]func(r *http.Request){
		"HEAD":           func(r *http.Request) { r.Method = http.MethodHead },
		"empty POST":     func(r *http.Request) { r.Method = http.MethodPost },
		"OPTIONS":        func(r *http.Request) { r.Method, r.URL.Path = http.MethodOptions, "*" },
		"CONNECT":        func(r *http.Request) { r.Method, r.Host = http.MethodConnect, "example.com:443" },
		"opaque":         func(r *http.Request) { r.URL.Opaque = "//" + r.Host + "/a%2Fb" },
		"query":          func(r *http.Request) { r.URL.RawQuery, r.Host = "a=b", "bücher.example" },
		"known length":   func(r *http.Request) { setBody(r, 3<<20, 3<<20) },
		"unknown length": func(r *http.Request) { setBody(r, 100_000, -1) },
		"trailer":        func(r *http.Request) { setBody(r, 5, 5); r.Trailer = http.Header{"X-Sum": {"1"}} },
		"continue":       func(r *http.Request) { setBody(r, 5, 5); r.Header.Set("Expect", "100-continue") },
		"headers": func(r *http.Request) {
			r.Header = http.Header{"Connection": {"keep-alive"}, "Keep-Alive": {"5"}, "Te": {"trailers"}, "Cookie": {"a=1; b=2"}, "User-Agent": {"a"}, "x-list": {"1", "2"}, "X-Empty": {""}}
		},
	}
	for _, path := range strings.Fields("/ /204 /304 /gzip /trailers /short /hints") {
		cases[path] = func(r *http.Request) { r.URL.Path = path }
	}
	for name, modify := range cases {
		describe := func(transport http.RoundTripper) string {
			var events eventRecorder
			request, _ := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), events.newResponseTrace()), http.MethodGet, server.URL, nil)
			modify(request)
			r, err := transport.RoundTrip(request)
			testbed.RequireNoError(t, err)
			defer r.Body.Close()
			declared := fmt.Sprint(r.Trailer)
			body, err := io.ReadAll(r.Body)
			return fmt.Sprintln(r.Status, r.StatusCode, r.Proto, r.ProtoMajor, r.ProtoMinor, r.Header, r.ContentLength, r.TransferEncoding, r.Close, r.Uncompressed,
				r.TLS.NegotiatedProtocol, r.Request.URL, declared, string(body), err, r.Trailer, events.String())
		}
		if got, expected := describe(converted), describe(reference); got != expected {
			t.Errorf("%s:\n     got %sexpected %s", name, got, expected)
		}
	}
}

type eventRecorder struct{ testbed.Log }

func (r *eventRecorder) newResponseTrace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GotFirstResponseByte: func() { fmt.Fprint(r, "first;") },
		Got100Continue:       func() { fmt.Fprint(r, "continue;") },
		Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
			fmt.Fprint(r, code, len(header["X-Request"]), ";")
			return nil
		},
	}
}

func TestHTTP2TraceReportsEventsInOrder(t *testing.T) {
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		server := startHTTP2Server(t, c.Transport, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		c.ExpectContinueTimeout, c.DisableCompression = testbed.DefaultTimeout, true
		for _, isReused := range []bool{false, true} {
			var events eventRecorder
			trace := events.newResponseTrace()
			trace.GetConn = func(string) { fmt.Fprint(&events, "get;") }
			trace.GotConn = func(info httptrace.GotConnInfo) { fmt.Fprint(&events, info.Reused, info.WasIdle, ";") }
			trace.WroteHeaderField = func(name string, _ []string) { fmt.Fprint(&events, name, ";") }
			trace.WroteHeaders = func() { fmt.Fprint(&events, "headers;") }
			request := testRequest{method: http.MethodPut, url: server.URL, body: "body", header: http.Header{"Expect": {"100-continue"}}}
			expectBody(t, c.startRequest(httptrace.WithClientTrace(t.Context(), trace), request), "body")
			expected := fmt.Sprintf("get;%v %[1]v;:authority;:method;:path;:scheme;expect;user-agent;content-length;headers;first;100 0;continue;", isReused)
			if events.String() != expected {
				t.Errorf("events = %s, expected %s", events.String(), expected)
			}
		}
	})
}

func TestHTTP2CarriesConcurrentBodiesOfAllSizes(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		server.Config.HTTP2.MaxReceiveBufferPerStream = 20_000 // some inline bodies exceed it
		server.Start()
		c.Protocols, c.HTTP2 = testbed.NewHTTP2Protocols(), &http.HTTP2Config{MaxReceiveBufferPerStream: 50_000}
		c.expectResponse(testRequest{url: server.URL}, 200, "") // net/http enforces its window before the client can know it
		var group sync.WaitGroup
		for i := range 21 {
			group.Go(func() {
				body := string(testbed.NewPayload(i, 1<<i-1))
				if got := c.doRequest(testRequest{method: http.MethodPost, url: server.URL, body: body}); got.err != nil || got.body != body {
					t.Errorf("got %d bytes and error %v, expected the %d that were sent", len(got.body), got.err, len(body))
				}
			})
		}
		group.Wait()
	})
}

func TestHTTP2RoundTripStreamsBothBodiesAtOnce(t *testing.T) {
	transport := newTransport(t)
	server := startHTTP2Server(t, transport, func(w http.ResponseWriter, r *http.Request) {
		for message, err := make([]byte, 4), error(nil); err == nil && string(message) != "stop"; {
			w.(http.Flusher).Flush()
			_, err = io.ReadFull(io.TeeReader(r.Body, w), message)
		}
	})
	for _, method := range []string{http.MethodPost, http.MethodConnect} {
		reader, writer := io.Pipe()
		request, _ := http.NewRequestWithContext(t.Context(), method, server.URL, reader)
		response, err := transport.RoundTrip(request)
		testbed.RequireNoError(t, err)
		for _, message := range []string{"ping", "pong", "stop"} {
			testbed.Send(t, writer, message)
			testbed.Expect(t, response.Body, message)
		}
		testbed.ExpectEOF(t, response.Body)
		testbed.WaitUntil(t, "the close of the request body", func() bool {
			_, err := writer.Write(nil)
			return err == io.ErrClosedPipe
		})
	}
	server.expectConnectionCount(t, 1)
}

type closeRecorder struct{ isClosed atomic.Bool }

func (r *closeRecorder) Close() error {
	r.isClosed.Store(true)
	return nil
}

func TestHTTP2RoundTripResetsStreamAfterInvalidBody(t *testing.T) {
	transport, readErrors := newTransport(t), make(chan error, 1)
	server := startHTTP2Server(t, transport, func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		readErrors <- err
	})
	for expected, body := range map[string]io.Reader{
		"has 3 bytes":  strings.NewReader("abc"),
		"is longer":    strings.NewReader("abcde"),
		"disk failure": iotest.ErrReader(errors.New("disk failure")),
	} {
		closer := new(closeRecorder)
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, struct {
			io.Reader
			io.Closer
		}{body, closer})
		request.ContentLength = 4
		_, err := transport.RoundTrip(request)
		expectErrorText(t, err, expected)
		if !closer.isClosed.Load() {
			t.Errorf("%s: the request body is still open", expected)
		}
		if testbed.Receive(t, readErrors, "the handler") == nil {
			t.Errorf("%s: the handler read a complete body", expected)
		}
	}
	server.expectConnectionCount(t, 1)
}

func TestHTTP2SendReceivesHeadersAndTrailers(t *testing.T) {
	transport, descriptions := newTransport(t), make(chan string)
	target, _ := url.Parse(startHTTP2Server(t, transport, serveParityCase).URL + "/trailers")
	transport.Send(t.Context(), &httpclient.Request{URL: target}, httpclient.ResponseHandlerFunc(func(r *httpclient.Response, err error) {
		if err != nil {
			descriptions <- err.Error()
			return
		}
		descriptions <- fmt.Sprintf("%s %s %v", r.Header("Content-Type"), r.Body, r.Trailer)
	}))
	if got, expected := testbed.Receive(t, descriptions, "the response"), "text/plain; charset=utf-8 body map[X-Declared:[1 2] X-Late:[3]]"; got != expected {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestHTTP2SendWaitsWithoutGoroutine(t *testing.T) {
	const requestCount = 200
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	goroutineCount := runtime.NumGoroutine()
	var results []<-chan testResult
	for range requestCount {
		results = append(results, startSend(t.Context(), transport, testRequest{url: server.url}))
	}
	conn := server.acceptConn()
	for range requestCount {
		conn.readRequestID()
	}
	if addedCount := runtime.NumGoroutine() - goroutineCount; addedCount > requestCount/10 {
		t.Errorf("%d waiting requests added %d goroutines", requestCount, addedCount)
	}
	for i := range uint32(requestCount) {
		conn.writeResponse(2*i+1, "ok")
	}
	for _, result := range results {
		expectBody(t, result, "ok")
	}
}

func TestHTTP2SendDoesNotAllocate(t *testing.T) {
	testbed.SkipUnderRace(t)
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	target, _ := url.Parse(server.url + "/path?query")
	request := &httpclient.Request{URL: target, Header: http.Header{"Accept": {"text/plain"}, "X-Token": {"secret"}}}
	results := make(chan error, 1)
	handler := httpclient.ResponseHandlerFunc(func(_ *httpclient.Response, err error) { results <- err })
	transport.Send(context.Background(), request, handler)
	conn := server.acceptConn()
	conn.writeResponse(conn.readRequestID(), "ok")
	testbed.RequireNoError(t, <-results)
	frame := make([]byte, 1<<10)
	testbed.RequireNoError(t, conn.socket.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	allocationCount := testing.AllocsPerRun(2000, func() {
		transport.Send(context.Background(), request, handler)
		const headersType, endFlags, status200 = 1, 0x5, 0x88
		for frame[3] = 0; frame[3] != headersType; { // a Framer would allocate
			_, err := io.ReadFull(conn.socket, frame[:9])
			testbed.RequireNoError(t, err)
			_, _ = io.ReadFull(conn.socket, frame[9:9+frame[2]])
		}
		frame[2], frame[4], frame[9] = 1, endFlags, status200
		_, _ = conn.socket.Write(frame[:10])
		testbed.RequireNoError(t, <-results)
	})
	if allocationCount != 0 {
		t.Errorf("Send made %v allocations, expected none", allocationCount)
	}
}
