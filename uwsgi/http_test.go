package uwsgi_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// An httpClientConn is one HTTP connection, on which a test writes raw bytes.
type httpClientConn struct {
	testbed.Conn
	input *bufio.Reader
}

func dialHTTP(t *testing.T, addr net.Addr, text string) httpClientConn {
	t.Helper()
	c := dialAndSend(t, addr, text)
	return httpClientConn{c, bufio.NewReader(c)}
}

// readResponse reads a response, whose Close must equal closes.
func (conn httpClientConn) readResponse(t *testing.T, closes bool) receivedResponse {
	t.Helper()
	response, err := http.ReadResponse(conn.input, nil)
	testbed.RequireNoError(t, err)
	r := collectResponse(t, response)
	if response.Close != closes {
		t.Fatalf("close is %t in the response %v", response.Close, r)
	}
	if closes {
		testbed.ExpectEOF(t, conn.input)
	}
	return r
}

func formatRequest(method, target, rest string) string {
	return method + " " + target + " HTTP/1.1\r\nHost: example.test\r\n" + rest
}

// echoPath responds with the path and, except for /ignore, the body.
func echoPath(w *uwsgi.Response, r *uwsgi.Request) {
	_, _ = w.Write(r.Path())
	switch string(r.Path()) {
	case "/ignore":
		return
	case "/flush":
		_ = w.Flush()
	case "/close":
		w.AddHeader("Connection", "close")
	}
	if body, err := r.Body(); err == nil {
		_, _ = w.Write(body)
	}
}

func serveEcho(t *testing.T, network string) net.Addr {
	t.Helper()
	return serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(echoPath)})
}

const chunkedBody = "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1;x\r\nc\r\n0\r\n\r\n"

func TestPipelinedRequestsSplitAtEveryByte(t *testing.T) {
	input := formatRequest("GET", "/1", "\r\n") + formatRequest("POST", "/2", "Content-Length: 3\r\n\r\nabc\r\n") +
		formatRequest("POST", "/flush", chunkedBody) + formatRequest("GET", "/4", "Connection: close\r\n\r\n")
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr := serveEcho(t, network)
		for splitIndex := range len(input) {
			conn := dialHTTP(t, addr, input[:splitIndex])
			dialHTTP(t, addr, "GET /other HTTP/1.0\r\n\r\n").readResponse(t, true) // by now the first part has been seen
			testbed.Send(t, conn, input[splitIndex:])
			for i, expected := range []string{"/1", "/2abc", "/flushabc", "/4"} {
				if got := conn.readResponse(t, i == 3); got.body != expected {
					t.Fatalf("split at %d: response %d is %v", splitIndex, i, got)
				}
			}
			testbed.RequireNoError(t, conn.Close())
		}
	})
}

func TestKeepAliveConditions(t *testing.T) {
	addr := serveEcho(t, "tcp")
	const old = "GET /%s HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
	for input, closes := range map[string]bool{
		formatRequest("POST", "/ignore", "Content-Length: 3\r\n\r\nabc"):                      false,
		formatRequest("POST", "/ignore", chunkedBody):                                         false,
		formatRequest("POST", "/ignore", "Content-Length: 9\r\n\r\nabc"):                      true,
		formatRequest("POST", "/ignore", "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"): true,
		formatRequest("GET", "/close", "\r\n"):                                                true,
		fmt.Sprintf(old, "x"):                                                                 false,
		fmt.Sprintf(old, "flush"):                                                             true,
		"GET / HTTP/1.0\r\n\r\n":                                                              true,
	} {
		conn := dialHTTP(t, addr, input)
		if got := conn.readResponse(t, closes); got.status != http.StatusOK || len(got.header["Date"]) != 1 {
			t.Fatalf("%q gave %v", input, got)
		}
		if !closes {
			testbed.Send(t, conn, formatRequest("GET", "/again", "\r\n"))
			conn.readResponse(t, false).expect(t, http.StatusOK, "/again")
		}
	}
}

func Test100ContinueIsSentOnBodyReadOrFlush(t *testing.T) {
	addr := serveEcho(t, "tcp")
	for _, path := range []string{"/read", "/flush"} {
		conn := dialHTTP(t, addr, formatRequest("POST", path, "Content-Length: 3\r\nExpect: 100-continue\r\n\r\n"))
		testbed.Expect(t, conn.input, "HTTP/1.1 100 Continue\r\n\r\n")
		testbed.Send(t, conn, "abc")
		conn.readResponse(t, false).expect(t, http.StatusOK, path+"abc")
	}
}

func TestMalformedRequestIsRejectedAndClosesConn(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
			if string(r.Path()) == "/smuggled" {
				t.Error("the smuggled request was served")
			}
			_, _ = r.Body()
		}), MaxBodySize: 100})
		for input, status := range map[string]int{
			formatRequest("POST", "/", "Content-Length: 4\r\n"+chunkedBody):                                  400,
			formatRequest("POST", "/", "Content-Length: 0\r\nContent-Length: 0\r\n\r\n"):                     400,
			formatRequest("POST", "/", "A: 1\nContent-Length: 0\r\n\r\n"):                                    400,
			formatRequest("POST", "/", "A: 1\r\n Content-Length: 0\r\n\r\n"):                                 400,
			formatRequest("POST", "/", "Content-Length : 0\r\n\r\n"):                                         400,
			formatRequest("POST", "/", "Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n"):                400,
			formatRequest("POST", "/", "Transfer-Encoding: chunked\r\n\r\nfff\r\n"+strings.Repeat("x", 200)): 413,
			formatRequest("GET", "/", "Expect: unsupported\r\n\r\n"):                                         417,
			formatRequest("GET", "/", "A: "+strings.Repeat("x", 64<<10)+"\r\n\r\n"):                          431,
			"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                                               505,
			newGetPacket("/smuggled", "REMOTE_USER", "root"):                                                 400,
		} {
			dialHTTP(t, addr, input+formatRequest("GET", "/smuggled", "\r\n")).readResponse(t, true).expect(t, status, "")
		}
		short := dialHTTP(t, addr, formatRequest("POST", "/", "Content-Length: 9\r\n\r\nabc"))
		testbed.RequireNoError(t, short.CloseWrite())
		short.readResponse(t, true).expect(t, http.StatusBadRequest, "")
		dialHTTP(t, addr, newGetPacket("/")).readResponse(t, true).expect(t, http.StatusBadRequest, "not uwsgi_pass")
	})
}

func TestVarsMatchAcrossProtocols(t *testing.T) {
	names := strings.Fields(`REQUEST_METHOD REQUEST_URI PATH_INFO QUERY_STRING CONTENT_TYPE CONTENT_LENGTH SERVER_PROTOCOL
		REQUEST_SCHEME HTTPS REMOTE_ADDR SERVER_NAME HTTP_HOST HTTP_X_A HTTP_COOKIE HTTP_PROXY HTTP_CONTENT_TYPE REMOTE_USER`)
	h := func(w *uwsgi.Response, r *uwsgi.Request) {
		fmt.Fprintf(w, "%s %q %s [%s] [%s] [%s]\n", r.Method(), r.Path(), r.Query(), r.Header("x-a"), r.Header("Proxy"), r.Header("COOKIE"))
		uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
			for _, name := range names {
				fmt.Fprintf(w, "%s=%q,%q\n", name, r.Var(name), uwsgi.Var(q, name))
			}
			fmt.Fprintln(w, uwsgi.Var(q, "REMOTE_PORT") != "", uwsgi.Var(q, "SERVER_PORT") != "")
		})).ServeUWSGI(w, r)
	}
	direct := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(h)})
	nginx := startNginxUWSGIPass(t, serveNative(t, "tcp", h), "server_name example.test;").nginx.Addr
	for _, input := range []string{
		formatRequest("GET", "/plain?q=%20", "X-A: 1\r\nX_A: forged\r\nProxy: evil\r\nCookie: a=1\r\nCookie: b=2\r\n\r\n"),
		formatRequest("POST", "/a//b/./../%2e%2e/c%20%0A%2525/", "Content-Type: a/b\r\nContent-Length: 1\r\nX_A: forged\r\n\r\nx"),
		formatRequest("GET", "/a/b/..", "\r\n"),
	} {
		if got, expected := dialHTTP(t, direct, input).readResponse(t, false).body, dialHTTP(t, nginx, input).readResponse(t, false).body; got != expected {
			t.Errorf("over HTTP:\n%s\nover uwsgi:\n%s", got, expected)
		}
	}
}

func TestForwardedHeadersRequireTrustedProxies(t *testing.T) {
	h := uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintf(w, "<%s %t %s %s>", host, r.TLS != nil, uwsgi.Var(r, "REMOTE_ADDR"), uwsgi.Var(r, "REQUEST_SCHEME"))
	}))
	for _, c := range []struct{ network, trusted, forwarded, expected string }{
		{"tcp", "", "192.0.2.1", "<127.0.0.1 false 127.0.0.1 http>"},
		{"tcp", "unix 10.0.0.0/8", "192.0.2.1", "<127.0.0.1 false 127.0.0.1 http>"},
		{"unix", "127.0.0.1", "192.0.2.1", "< false unix: http>"},
		{"unix", "unix", "2001:db8::1", "<2001:db8::1 true 2001:db8::1 https>"},
		{"tcp", "127.0.0.1", "198.51.100.9, 192.0.2.1", "<192.0.2.1 true 192.0.2.1 https>"},
		{"tcp", "127.0.0.0/8 10.0.0.0/8", "10.9.9.9,192.0.2.1\r\nX-Forwarded-For: 10.0.0.1", "<192.0.2.1 true 192.0.2.1 https>"},
		{"tcp", "127.0.0.1", "192.0.2.1, <script>", "<127.0.0.1 true 127.0.0.1 https>"},
	} {
		addr := serveHTTP(t, c.network, &uwsgi.Server{Handler: h, TrustedProxies: strings.Fields(c.trusted)})
		input := formatRequest("GET", "/", "X-Forwarded-For: "+c.forwarded+"\r\nX-Forwarded-Proto: https\r\n\r\n")
		dialHTTP(t, addr, input).readResponse(t, false).expect(t, http.StatusOK, c.expected)
	}
	err := (&uwsgi.Server{TrustedProxies: []string{"localhost"}}).ListenAndServeHTTP("tcp", "127.0.0.1:0")
	if err == nil || !strings.Contains(err.Error(), `TrustedProxies has "localhost"`) {
		t.Fatalf("a bad entry gave %v", err)
	}
}

func TestPlainHTTPOnTLSListenerGets400(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr := serveHTTP(t, network, &uwsgi.Server{TLSConfig: testbed.NewCertificate(t).Server})
		if got := roundTrip(t, addr, formatRequest("GET", "/", "\r\n")); got.status != http.StatusBadRequest || !strings.Contains(got.body, "use https://") {
			t.Fatalf("the response is %d %q", got.status, got.body)
		}
	})
}

func TestHTTPS(t *testing.T) {
	testbed.CheckLeaks(t)
	cert := testbed.NewCertificate(t)
	s := newHTTPTarget(t, "https://"+serveHTTP(t, "tcp", &uwsgi.Server{TLSConfig: cert.Server, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.TLS.NegotiatedProtocol, uwsgi.Var(r, "HTTPS"))
			_, _ = io.Copy(w, r.Body)
		}))}).String())
	for protocol, protocols := range map[string]*http.Protocols{"http/1.1": newProtocols(true, false, false), "h2": newProtocols(false, true, false)} {
		s := newHTTPTarget(t, s.url)
		transport := s.client.Transport.(*http.Transport)
		transport.TLSClientConfig, transport.Protocols = cert.Client.Clone(), protocols
		transport.TLSClientConfig.NextProtos = []string{protocol}
		for _, size := range []int{0, 10, 3 << 20} {
			payload := string(testbed.NewPayload(size, size))
			s.do(t, "POST", "/", strings.NewReader(payload)).expect(t, http.StatusOK, protocol+"on"+payload)
		}
	}
}

func TestRequestAndResponseTrailers(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "x-echo")
		_, _ = io.Copy(w, r.Body)
		w.Header().Set("X-Echo", r.Trailer.Get("X-Sum"))
		w.Header().Set(http.TrailerPrefix+"X-Late", "a\r\nb")
	}))})
	conn := dialHTTP(t, addr, formatRequest("POST", "/", "Trailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n"))
	response, err := http.ReadResponse(conn.input, nil)
	testbed.RequireNoError(t, err)
	collectResponse(t, response).expect(t, http.StatusOK, "hi")
	if fmt.Sprint(response.Trailer) != "map[X-Echo:[7] X-Late:[a  b]]" {
		t.Fatalf("the trailers are %v", response.Trailer)
	}
}

func TestEnableFullDuplexInterleavesChunks(t *testing.T) {
	conn := dialHTTP(t, serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		for err := control.EnableFullDuplex(); err == nil; _, err = io.CopyN(w, r.Body, 4) {
			_ = control.Flush()
		}
	}))}), formatRequest("POST", "/", "Transfer-Encoding: chunked\r\n\r\n"))
	response, err := http.ReadResponse(conn.input, nil)
	testbed.RequireNoError(t, err)
	for range 3 {
		testbed.Send(t, conn, "4\r\nping\r\n")
		testbed.Expect(t, response.Body, "ping")
	}
	testbed.Send(t, conn, "0\r\n\r\n")
	testbed.ExpectEOF(t, response.Body)
}

func TestRequestStateDoesNotLeakToNextRequest(t *testing.T) {
	kept := make(chan *http.Request, 1)
	conn := dialHTTP(t, serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_ = r.Context().Done()
			_ = http.NewResponseController(w).SetReadDeadline(expiredDeadline)
			w.Header().Set("X-First", "1")
			kept <- r
			return
		}
		fmt.Fprint(w, r.Context().Err())
		_, _ = io.Copy(w, r.Body)
	}))}), formatRequest("GET", "/first", "X-A: kept\r\n\r\n"))
	conn.readResponse(t, false)
	payload := strings.Repeat("x", 1<<20)
	testbed.Send(t, conn, formatRequest("POST", "/", fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(payload), payload)))
	second, first := conn.readResponse(t, false), <-kept
	second.expect(t, http.StatusOK, "<nil>"+payload)
	if second.header["X-First"] != nil ||
		first.URL.Path+first.Header.Get("X-A")+uwsgi.Var(first, "HTTP_X_A") != "/firstkeptkept" {
		t.Fatalf("the second response has %v, and the first request is now %v", second.header, first)
	}
}

func TestHTTPTimeouts(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		const timeout = 50 * time.Millisecond
		idle := dialHTTP(t, serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), IdleTimeout: timeout}), formatRequest("GET", "/", "\r\n"))
		idle.readResponse(t, false)
		testbed.ExpectEOF(t, idle.input)

		addr := serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(echoPath), HeadTimeout: timeout, BodyTimeout: timeout})
		for _, start := range []string{formatRequest("GET", "/", "A: "), formatRequest("POST", "/", "Transfer-Encoding: chunked\r\n\r\n1;")} {
			slowClient := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")+start)
			slowClient.readResponse(t, false)
			go func() {
				for err := error(nil); err == nil; time.Sleep(5 * time.Millisecond) { // the behaviour under test: a slow client
					_, err = slowClient.Write([]byte("x"))
				}
			}()
			testbed.ExpectClosed(t, slowClient.input)
		}
	})
}

func TestShutdownOverHTTP(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		latch, entered := testbed.NewLatch(t), testbed.NewLatch(t)
		s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			if string(r.Path()) == "/blocked" {
				entered.Open()
				latch.Wait()
			}
			writeHello(w, r)
		})}
		addr := serveHTTP(t, network, s)
		idle, busy := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")), dialHTTP(t, addr, formatRequest("GET", "/blocked", "\r\n"))
		idle.readResponse(t, false)
		testbed.Receive(t, entered.C, "the handler")
		done := make(chan error)
		go func() { done <- s.Shutdown(context.Background()) }()
		testbed.ExpectEOF(t, idle.input)
		latch.Open()
		busy.readResponse(t, true).expect(t, http.StatusOK, "hello")
		testbed.RequireNoError(t, busy.Close())
		testbed.RequireNoError(t, testbed.Receive(t, done, "Shutdown"))
	})
}

func TestTruncatedResponseFailsBehindProxyPass(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		proceed := make(chan struct{})
		addr := serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			startStream(w)
			<-proceed
			panic("boom")
		}))})
		// HTTP/1.0, the default of older nginx, has no chunks to show the truncation.
		for _, directives := range []string{keepAliveDirectives, "proxy_http_version 1.0;"} {
			expectTruncation(t, startNginxProxyPass(t, addr, directives), "/", 0, func() { proceed <- struct{}{} })
		}
	})
}

func TestNginxKeepsItsConnectionAlive(t *testing.T) {
	var ports sync.Map
	s := startNginxProxyPass(t, serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if _, known := ports.LoadOrStore(string(r.Var("REMOTE_PORT")), true); known {
			writeHello(w, r)
		}
	})}), keepAliveDirectives)
	s.do(t, "GET", "/", nil)
	for range 20 {
		s.do(t, "GET", "/", nil).expect(t, http.StatusOK, "hello")
	}
}

func TestKeepAliveNeedsNoAllocationOrIdleGoroutine(t *testing.T) {
	testbed.SkipUnderRace(t)
	d := testbed.NewDispatcher(t, nil)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Dispatcher: d, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		w.AddHeader("Date", "today")
		_, _ = w.Write(r.Header("x-a"))
		_, _ = w.Write(r.Var("REMOTE_ADDR"))
		echoPath(w, r)
	})})
	const expected = "HTTP/1.1 200 OK\r\nDate: today\r\nContent-Length: 15\r\n\r\n1127.0.0.1/pabc"
	input, got := []byte(formatRequest("POST", "/p?q", "X-A: 1\r\nContent-Length: 3\r\n\r\nabc")), make([]byte, len(expected))
	sendRequest := func(c net.Conn) {
		_, _ = c.Write(input)
		if _, err := io.ReadFull(c, got); err != nil || string(got) != expected {
			t.Fatalf("the response is %q, %v", got, err)
		}
	}
	c := testbed.Dial(t, addr)
	if allocations := testing.AllocsPerRun(1000, func() { sendRequest(c) }); allocations > 0 {
		t.Errorf("a request allocates %v times", allocations)
	}
	before := runtime.NumGoroutine()
	for range 200 {
		sendRequest(testbed.Dial(t, addr))
	}
	testbed.WaitUntil(t, "no connection has a goroutine", func() bool {
		stats := d.Stats()
		return stats.Running == 0 && runtime.NumGoroutine() <= before+3*stats.Loops
	})
}

func TestConnectIsLastRequestOfConn(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Date"] = nil
		switch r.Host {
		case "rejected.test:443":
			w.WriteHeader(http.StatusForbidden)
		case "flushed.test:443":
			w.(http.Flusher).Flush()
			fallthrough
		default:
			_, _ = io.WriteString(w, "raw")
		}
	}))})
	for target, expected := range map[string]string{
		"rejected.test:443": "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
		"flushed.test:443":  "HTTP/1.1 200 OK\r\n\r\nraw",
		"whole.test:443":    "HTTP/1.1 200 OK\r\n\r\nraw",
	} {
		c := dialAndSend(t, addr, formatRequest("CONNECT", target, "\r\n")+formatRequest("GET", "/smuggled", "\r\n"))
		testbed.Expect(t, c, expected)
		testbed.ExpectEOF(t, c)
	}
}

func TestConnectRejectionUpgradeAndOptionsMatchNetHTTP(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Date"] = nil
		switch r.Method {
		case http.MethodConnect:
			w.WriteHeader(http.StatusOK)
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "raw")
		case http.MethodPost:
			w.WriteHeader(http.StatusUnauthorized)
			startStream(w)
		default:
			w.Header().Set("Connection", "Upgrade")
			w.WriteHeader(http.StatusUpgradeRequired)
		}
	}))})
	testbed.Expect(t, dialHTTP(t, addr, formatRequest("CONNECT", "a.test:443", "\r\n")), "HTTP/1.1 200 OK\r\n\r\nraw")
	// A rejection neither waits for the upload nor sends 100 Continue.
	for _, rest := range []string{"\r\nab", "Expect: 100-continue\r\n\r\n"} {
		dialHTTP(t, addr, formatRequest("POST", "/", "Content-Length: 500000000\r\n"+rest)).readResponse(t, true).expect(t, http.StatusUnauthorized, "part")
	}
	client := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")+formatRequest("OPTIONS", "*", "\r\n"))
	client.readResponse(t, false).expect(t, http.StatusUpgradeRequired, "")
	client.readResponse(t, false).expect(t, http.StatusOK, "")
}
