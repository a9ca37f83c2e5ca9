package httpclient_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// startLoopbackResolver returns a resolver whose name server, a stub, maps every name to 127.0.0.1.
func startLoopbackResolver(t *testing.T) *net.Resolver {
	t.Helper()
	addr := testbed.StartStubServer(t, "tcp", func(conn testbed.Conn) {
		var size uint16
		_ = binary.Read(conn, binary.BigEndian, &size)
		query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
		var message dnsmessage.Message
		if message.Unpack(query) != nil {
			return
		}
		message.Response, message.Authoritative = true, true
		if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
			message.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
			}}
		}
		answer, _ := message.Pack()
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	})
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	}}
}

// An eventLog records the calls of every httptrace hook.
type eventLog struct {
	mu     sync.Mutex
	events []string
}

func (l *eventLog) record(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, fmt.Sprintf(format, args...))
}

func (l *eventLog) getEvents() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

// newContext returns a context that records into l. onWroteRequest and onWait are called after those hooks.
func (l *eventLog) newContext(ctx context.Context, onWroteRequest, onWait func()) context.Context {
	// After a 100 Continue, Got1xxResponse and WroteRequest are concurrent. These order them.
	hasWaited, interimReported := false, make(chan struct{})
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(addr string) { l.record("GetConn %s", addr) },
		GotConn: func(info httptrace.GotConnInfo) {
			l.record("GotConn %s %t %t %t", info.Conn.RemoteAddr(), info.Reused, info.WasIdle, info.IdleTime > 0)
		},
		PutIdleConn:          func(err error) { l.record("PutIdleConn %v", err) },
		GotFirstResponseByte: func() { l.record("GotFirstResponseByte") },
		Got100Continue:       func() { l.record("Got100Continue") },
		Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
			l.record("Got1xxResponse %d %v", code, header)
			close(interimReported)
			return nil
		},
		DNSStart:          func(info httptrace.DNSStartInfo) { l.record("DNSStart %v", info) },
		DNSDone:           func(info httptrace.DNSDoneInfo) { l.record("DNSDone %v", info) },
		ConnectStart:      func(network, addr string) { l.record("ConnectStart %s %s", network, addr) },
		ConnectDone:       func(network, addr string, err error) { l.record("ConnectDone %s %s %v", network, addr, err) },
		TLSHandshakeStart: func() { l.record("TLSHandshakeStart") },
		TLSHandshakeDone: func(state tls.ConnectionState, err error) {
			l.record("TLSHandshakeDone %t %s %q %v", state.HandshakeComplete, state.ServerName, state.NegotiatedProtocol, err)
		},
		WroteHeaderField: func(name string, values []string) { l.record("WroteHeaderField %s %q", name, values) },
		WroteHeaders:     func() { l.record("WroteHeaders") },
		Wait100Continue: func() {
			l.record("Wait100Continue")
			hasWaited = true
			onWait()
		},
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			if hasWaited {
				<-interimReported
			}
			l.record("WroteRequest %v", info.Err)
			onWroteRequest()
		},
	})
}

// A traceScenario is a request that is sent twice, so that the second can reuse the connection.
type traceScenario struct {
	testRequest
	source *http.Transport
	// modify makes a request that Send cannot express.
	modify func(*http.Request)
}

// A traceFixture has servers that respond only after the client has reported its write. That fixes the
// order of the writer's and the reader's events.
type traceFixture struct {
	scenarios      map[string]traceScenario
	resolver       *net.Resolver
	written, waits chan struct{}
}

func newTraceFixture(t *testing.T) *traceFixture {
	t.Helper()
	f := &traceFixture{resolver: startLoopbackResolver(t), written: make(chan struct{}, 1), waits: make(chan struct{}, 1)}
	handler := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Expect") != "" {
			<-f.waits
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-f.written
		if r.URL.Path == "/hints" {
			w.Header().Set("Link", "</a>")
			w.WriteHeader(http.StatusEarlyHints)
		}
		_, _ = io.WriteString(w, "ok")
	}
	cert := testbed.NewCertificate(t)
	clientConfig := cert.Client.Clone()
	clientConfig.ServerName = "localhost"
	plain, _ := startNetHTTPServer(t, "tcp", nil, handler)
	secure, _ := startNetHTTPServer(t, "tcp", cert.Server, handler)
	proxy, _ := startNetHTTPServer(t, "tcp", cert.Server, serveProxy)
	plainURL, secureURL, user := "http://"+plain.String(), "https://"+secure.String(), url.UserPassword("u", "p")
	namedURL := fmt.Sprint("https://app.test:", secure.(*net.TCPAddr).Port)
	f.scenarios = map[string]traceScenario{
		"GET":          {testRequest: testRequest{url: plainURL, header: http.Header{"X-B": {"1", " 2 "}, "Accept": {"*/*"}, "X-A": {""}, "User-Agent": {"a"}}}},
		"HEAD":         {testRequest: testRequest{method: "HEAD", url: plainURL}},
		"POST":         {testRequest: testRequest{method: "POST", url: plainURL, body: "x"}},
		"1xx":          {testRequest: testRequest{url: plainURL + "/hints"}},
		"DNS and TLS":  {testRequest: testRequest{url: namedURL}, source: &http.Transport{TLSClientConfig: clientConfig}},
		"TLS error":    {testRequest: testRequest{url: secureURL}, source: &http.Transport{TLSClientConfig: new(tls.Config)}},
		"dial error":   {testRequest: testRequest{url: "http://" + testbed.ReserveRefusingAddr(t).String()}},
		"no keepalive": {testRequest: testRequest{url: plainURL, header: http.Header{"X-A": {"1"}}}, source: &http.Transport{DisableKeepAlives: true}},
		"Expect":       {testRequest: newExpectRequest(plainURL), source: &http.Transport{ExpectContinueTimeout: time.Hour}},
		"forwarded":    {testRequest: testRequest{url: "http://a.test"}, source: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: plain.String(), User: user})}},
		"tunnel": {testRequest: testRequest{url: secureURL}, source: &http.Transport{
			Proxy: http.ProxyURL(&url.URL{Scheme: "https", Host: proxy.String(), User: user}), TLSClientConfig: clientConfig, ProxyConnectHeader: http.Header{"X-Connect": {"1"}},
		}},
		"TLS hook": {testRequest: testRequest{url: secureURL}, source: &http.Transport{DialTLSContext: (&tls.Dialer{Config: clientConfig}).DialContext}},
		"chunked": {testRequest: testRequest{method: "POST", url: plainURL, body: "x"}, modify: func(r *http.Request) {
			r.ContentLength, r.Close, r.Trailer = -1, true, http.Header{"X-B": {"1"}, "X-A": {"2"}}
		}},
	}
	return f
}

// newRequest returns scenario's request, whose events are recorded in log.
func (f *traceFixture) newRequest(ctx context.Context, scenario traceScenario, log *eventLog) *http.Request {
	ctx = log.newContext(ctx, func() { f.written <- struct{}{} }, func() { f.waits <- struct{}{} })
	request, _ := http.NewRequestWithContext(ctx, scenario.method, scenario.url, strings.NewReader(scenario.body))
	maps.Copy(request.Header, scenario.header)
	if scenario.modify != nil {
		scenario.modify(request)
	}
	return request
}

// sendAndDiscard ignores errors, because they are part of what its callers compare.
func sendAndDiscard(transport http.RoundTripper, request *http.Request) {
	response, err := transport.RoundTrip(request)
	if err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
}

func TestTraceEventsMatchNetHTTP(t *testing.T) {
	testbed.CheckLeaks(t)
	fixture := newTraceFixture(t)
	for name, scenario := range fixture.scenarios {
		for _, api := range []string{"RoundTrip", "Send"} {
			if api == "Send" && scenario.modify != nil {
				continue
			}
			t.Run(name+"/"+api, func(t *testing.T) {
				standard, converted := newTransportPair(t, cmp.Or(scenario.source, new(http.Transport)), fixture.resolver)
				standard.DisableCompression = api == "Send"
				var expected, got eventLog
				for range 2 {
					sendAndDiscard(standard, fixture.newRequest(t.Context(), scenario, &expected))
					if request := fixture.newRequest(t.Context(), scenario, &got); api == "Send" {
						sendAndWait(request.Context(), converted, scenario.testRequest)
					} else {
						sendAndDiscard(converted, request)
					}
				}
				if !slices.Equal(got.getEvents(), expected.getEvents()) {
					t.Errorf("events:\n%s\n\nnet/http's:\n%s", strings.Join(got.getEvents(), "\n"), strings.Join(expected.getEvents(), "\n"))
				}
			})
		}
	}
}

func TestGot1xxResponseResetsHeaderLimitAndCanFailRequest(t *testing.T) {
	const interimCount = 100
	runForEachAPI(t, func(t *testing.T, c testClient) {
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			return writeString(conn, strings.Repeat("HTTP/1.1 102 Processing\r\n\r\n", interimCount)+okResponse)
		})
		c.MaxResponseHeaderBytes = 100
		for _, hookErr := range []error{nil, errInjected} {
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error { return hookErr }})
			if err := c.execute(ctx, c.Transport, testRequest{url: server.url}).err; !errors.Is(err, hookErr) {
				t.Errorf("error = %v, expected %v", err, hookErr)
			}
		}
		if c.doRequest(testRequest{url: server.url}).err == nil {
			t.Errorf("%d 1xx responses were accepted without a hook, expected MaxResponseHeaderBytes to apply", interimCount)
		}
	})
}

func TestPutIdleConnReportsWhyConnIsClosed(t *testing.T) {
	for expected, closeIdle := range map[string]func(*httpclient.Transport){
		"too many idle connections":       func(*httpclient.Transport) {},
		"CloseIdleConnections was called": (*httpclient.Transport).CloseIdleConnections,
	} {
		transport, server := newTransport(t), startOKServer(t)
		transport.MaxIdleConnsPerHost = 1
		var info httptrace.GotConnInfo
		var putErr error
		request, _ := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn: func(i httptrace.GotConnInfo) { info = i }, PutIdleConn: func(err error) { putErr = err },
		}), http.MethodGet, server.url, nil)
		response, err := transport.RoundTrip(request)
		testbed.RequireNoError(t, err)
		testClient{transport, t, roundTrip}.expectResponse(testRequest{url: server.url}, 200, "ok")
		closeIdle(transport)
		testbed.Expect(t, response.Body, "ok")
		if putErr == nil || !strings.Contains(putErr.Error(), expected) {
			t.Errorf("PutIdleConn's error = %v, expected %q", putErr, expected)
		}
		if got := "http://" + info.Conn.RemoteAddr().String(); got != server.url {
			t.Errorf("the closed connection's remote address = %s, expected %s", got, server.url)
		}
	}
}
