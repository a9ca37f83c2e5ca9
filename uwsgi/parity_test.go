package uwsgi_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A topology is one arrangement of front end, protocol and network between a client and a handler.
type topology struct {
	name  string
	start func(t *testing.T, h uwsgi.Handler) httpTarget
}

func listTopologies() (all []topology) {
	for _, network := range []string{"unix", "tcp"} {
		for _, front := range testbed.FrontEnds() {
			all = append(all, topology{string(front) + " " + network, func(t *testing.T, h uwsgi.Handler) httpTarget {
				t.Helper()
				return startFrontEnd(t, front, serveNative(t, network, h.ServeUWSGI))
			}})
		}
		all = append(all, topology{"proxy_pass " + network, func(t *testing.T, h uwsgi.Handler) httpTarget {
			t.Helper()
			return startNginxProxyPass(t, serveHTTP(t, network, &uwsgi.Server{Handler: h, TrustedProxies: []string{"unix"}}), keepAliveDirectives)
		}})
	}
	return append(all, topology{"HTTP", func(t *testing.T, h uwsgi.Handler) httpTarget {
		t.Helper()
		return newHTTPTarget(t, "http://"+serveHTTP(t, "tcp", &uwsgi.Server{Handler: h}).String())
	}})
}

// transportTopology sends no client address, so it is no part of the comparison with net/http.
var transportTopology = topology{"uwsgi.Transport", func(t *testing.T, h uwsgi.Handler) httpTarget {
	t.Helper()
	return newTransportSite(newTransport(serveNative(t, "unix", h.ServeUWSGI)))
}}

// An http2Mode says whether an HTTP/2 connection uses TLS. Its value is the URL scheme.
type http2Mode string

var http2Modes = []http2Mode{"http", "https"}

// newTarget calls serve with the server's TLS configuration, or nil, and returns a target with an HTTP/2 client.
func (mode http2Mode) newTarget(t *testing.T, serve func(*tls.Config) net.Addr) httpTarget {
	t.Helper()
	var certificate testbed.Certificate
	if mode == "https" {
		certificate = testbed.NewCertificate(t)
	}
	target := newHTTPTarget(t, string(mode)+"://"+serve(certificate.Server).String())
	transport := target.client.Transport.(*http.Transport)
	transport.Protocols, transport.TLSClientConfig = testbed.NewHTTP2Protocols(), certificate.Client
	return target
}

func (mode http2Mode) newTopology() topology {
	return topology{"HTTP2 " + string(mode), func(t *testing.T, h uwsgi.Handler) httpTarget {
		t.Helper()
		return mode.newTarget(t, func(config *tls.Config) net.Addr {
			return serveHTTP(t, "tcp", &uwsgi.Server{Handler: h, Protocols: testbed.NewAllProtocols(), TLSConfig: config})
		})
	}}
}

// runForEachTopologyAndHTTP2 is for tests that do not depend on one connection for each request.
func runForEachTopologyAndHTTP2(t *testing.T, h http.Handler, test func(t *testing.T, s httpTarget)) {
	t.Helper()
	runForEachTopology(t, h, test)
	for _, mode := range http2Modes {
		runForTopologies(t, []topology{mode.newTopology()}, h, test)
	}
}

func runForEachTopology(t *testing.T, h http.Handler, test func(t *testing.T, s httpTarget)) {
	t.Helper()
	runForTopologies(t, append(listTopologies(), transportTopology), h, test)
}

func runForTopologies(t *testing.T, topologies []topology, h http.Handler, test func(t *testing.T, s httpTarget)) {
	t.Helper()
	for _, r := range topologies {
		t.Run(r.name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			test(t, r.start(t, uwsgi.HTTP(h)))
		})
	}
}

type parityCase struct {
	method, path string
	status       int
	body         string
	header       []string
	chunked      bool
	limitation   limitation // the one that this request hits, in a front end that has it
}

func (c parityCase) roundTrip(t *testing.T, s httpTarget) receivedResponse {
	t.Helper()
	var body io.Reader
	if c.body != "" {
		body = strings.NewReader(c.body)
		if c.chunked {
			body = io.MultiReader(body)
		}
	}
	r := s.do(t, c.method, c.path, body, c.header...)
	// These belong to the front end, or are meant for it.
	for _, name := range []string{"Date", "Server", "Connection", "X-Accel-Expires", "X-Accel-Buffering"} {
		r.header.Del(name)
	}
	return r
}

func newMultipartBody(t *testing.T) (body, contentType string) {
	t.Helper()
	var text bytes.Buffer
	form := multipart.NewWriter(&text)
	testbed.RequireNoError(t, form.WriteField("note", "hello"))
	file, err := form.CreateFormFile("file", "data.bin")
	testbed.RequireNoError(t, err)
	testbed.Send(t, file, testbed.NewPayload(3, 3<<20))
	testbed.RequireNoError(t, form.Close())
	return text.String(), form.FormDataContentType()
}

func listParityCases(t *testing.T) []parityCase {
	t.Helper()
	form, formType := newMultipartBody(t)
	large := string(testbed.NewPayload(4, 1<<20))
	const modified = "Sun, 09 Sep 2001 01:46:40 GMT"
	cases := []parityCase{
		{method: "GET", path: "/describe/", status: 200, header: []string{"Cookie", "a=1; b=2", "Authorization", "Basic dTpw", "X-Odd-name", "v"}},
		{method: "GET", path: "/describe/", status: 200, header: []string{"X-Empty", ""}, limitation: dropsEmptyHeader},
		{method: "GET", path: "/describe/%0D%0A", status: 200, limitation: noControlInPath},
		{method: "POST", path: "/describe/", status: 200, body: "q=form+value", header: []string{"Content-Type", "application/x-www-form-urlencoded"}},
		{method: "POST", path: "/describe/", status: 200},
		{method: "PURGE", path: "/describe/", status: 200, limitation: noUnknownMethod},
		{method: "POST", path: "/items/7", status: 405},
		{method: "GET", path: "/chi/users/ann", status: 200, header: []string{"Accept-Encoding", "gzip"}},
		{method: "GET", path: "/files/large.bin", status: 206, header: []string{"Range", "bytes=100000-399999"}},
		{method: "GET", path: "/files/a%20b.html", status: 206, header: []string{"Range", "bytes=-4"}},
		{method: "GET", path: "/files/a%20b.html", status: 416, header: []string{"Range", "bytes=500-"}},
		{method: "GET", path: "/files/a%20b.html", status: 304, header: []string{"If-Modified-Since", modified}},
		{method: "POST", path: "/echo", status: 200, body: "small"},
		{method: "PUT", path: "/echo", status: 200, body: large},
		{method: "PUT", path: "/echo", status: 200, body: large, chunked: true, limitation: noChunkedUpload},
		{method: "PUT", path: "/echo", status: 200, body: large, header: []string{"Expect", "100-continue"}},
		{method: "PUT", path: "/duplex", status: 200, body: strings.Repeat(large, 8)},
		{method: "POST", path: "/upload", status: 200, body: form, header: []string{"Content-Type", formType}},
		{method: "POST", path: "/upload", status: 400, body: "not a form"},
	}
	for path, status := range map[string]int{
		"/describe/a%2Fb/%C3%A9%20(x)!?q=a%26b&r": 200, "/describe/100%25%3F": 200, "/describe/?": 200, "/describe/[a]*": 200,
		"/describe": 307, "/missing": 404, "/items/a%2Fb": 200, "/chi/users/a%2Fb": 200, "/chi/nobody": 404,
		"/files/": 200, "/files/large.bin": 200, "/files/a%20b.html": 200,
		"/status/201": 201, "/status/204": 204, "/status/304": 304, "/status/599": 599, "/status/103": 418,
		"/sniff": 200, "/sniff?pad=100000": 200, "/sniff?as=nothing": 200, "/sniff?as=encoded": 200,
		"/empty": 200, "/string": 200, "/headers": 200, "/declared": 200, "/events": 200,
	} {
		cases = append(cases, parityCase{method: "GET", path: path, status: status}, parityCase{method: "HEAD", path: path, status: status})
	}
	return cases
}

func TestResponsesMatchNetHTTP(t *testing.T) {
	standard := httptest.NewUnstartedServer(newParityApp())
	standard.Config.ErrorLog = log.New(io.Discard, "", 0)
	standard.Start()
	defer standard.Close()
	expectParity(t, newHTTPTarget(t, standard.URL), listTopologies())
}

// newHTTP2Reference returns newParityApp for net/http's HTTP/2 server. That server differs from net/http's
// HTTP/1.1 server in four ways, which this corrects: Baton has the HTTP/1.1 behaviour on every protocol.
func newHTTP2Reference() http.Handler {
	app := newParityApp()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			r.Body = http.NoBody // it has another type for an empty body
		}
		switch r.URL.Path {
		case "/declared": // it accepts a write beyond Content-Length
			w.Header().Set("Content-Length", "5")
			_, _ = io.WriteString(w, "12345")
		case "/status/304": // it keeps Content-Type
			w.WriteHeader(http.StatusNotModified)
		case "/headers": // it drops a field with CR LF, instead of replacing them with spaces
			app.ServeHTTP(w, r)
			w.Header().Set("X-Injected", "a  X-Evil: 1")
		default:
			app.ServeHTTP(w, r)
		}
	})
}

func TestHTTP2ResponsesMatchNetHTTP(t *testing.T) {
	for _, mode := range http2Modes {
		reference := mode.newTarget(t, func(config *tls.Config) net.Addr {
			l := testbed.Listen(t, "tcp")
			if config != nil {
				config.NextProtos = []string{"h2"}
				l = tls.NewListener(l, config)
			}
			return testbed.ServeOn(t, l, &http.Server{Handler: newHTTP2Reference(), Protocols: testbed.NewHTTP2Protocols(), ErrorLog: log.New(io.Discard, "", 0)})
		})
		expectParity(t, reference, []topology{mode.newTopology()})
	}
}

// expectParity requires that each topology gives the responses of reference, which serves newParityApp.
func expectParity(t *testing.T, reference httpTarget, topologies []topology) {
	t.Helper()
	cases := listParityCases(t)
	expectedResponses := make([]receivedResponse, len(cases))
	for i, c := range cases {
		expectedResponses[i] = c.roundTrip(t, reference)
	}
	runForTopologies(t, topologies, withoutLighttpdLength(newParityApp()), func(t *testing.T, s httpTarget) {
		tempDir := t.TempDir()
		t.Setenv("TMPDIR", tempDir)
		for i, c := range cases {
			got, expected := c.roundTrip(t, s), expectedResponses[i]
			if c.limitation.appliesTo(s.front) {
				c.limitation.expectFrontEndBehavior(t, got)
				continue
			}
			if addsResponseLength.appliesTo(s.front) && expected.header["Content-Length"] == nil {
				got.header.Del("Content-Length")
			}
			if c.method == "HEAD" && expected.header["Content-Length"] == nil && got.header.Get("Content-Length") != "0" {
				got.header.Del("Content-Length") // net/http counts only what fits its buffer
			}
			if got.status != c.status || !reflect.DeepEqual(got, expected) {
				t.Errorf("%s %s should give %d:\n     got %d %v %.600q\nexpected %d %v %.600q",
					c.method, c.path, c.status, got.status, got.header, got.body, expected.status, expected.header, expected.body)
			}
		}
		if leftovers, _ := os.ReadDir(tempDir); len(leftovers) > 0 {
			t.Errorf("temporary files are left: %v", leftovers)
		}
		s.expectNoNginxErrors(t)
	})
}

func TestWebSocket(t *testing.T) {
	runForEachTopology(t, newParityApp(), func(t *testing.T, s httpTarget) {
		c, _, err := websocket.Dial(t.Context(), s.url+"/websocket", &websocket.DialOptions{HTTPClient: s.client})
		if noTunnel.appliesTo(s.front) {
			if err == nil || !strings.Contains(err.Error(), "protocol violation") {
				t.Fatalf("the handshake ended with %v; expected a protocol violation", err)
			}
			return
		}
		testbed.RequireNoError(t, err)
		conn := websocket.NetConn(t.Context(), c, websocket.MessageBinary)
		for _, size := range []int{1, 100, 30_000} {
			testbed.Send(t, conn, testbed.NewPayload(size, size))
			testbed.Expect(t, conn, testbed.NewPayload(size, size))
		}
		testbed.RequireNoError(t, conn.Close())
	})
}

func TestFlushDeliversEventsAndDisconnectCancelsContext(t *testing.T) {
	cancelled, more := make(chan struct{}), make(chan struct{})
	runForEachTopologyAndHTTP2(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		startStream(w)
		for {
			select {
			case <-more:
				startStream(w)
			case <-r.Context().Done():
				cancelled <- struct{}{}
				return
			}
		}
	}), func(t *testing.T, s httpTarget) {
		response := s.startRequest(t, "GET", "/", nil)
		testbed.Expect(t, response.Body, "part")
		testbed.RequireNoError(t, response.Body.Close())
		if !missesIdleDisconnect.appliesTo(s.front) {
			testbed.Receive(t, cancelled, "the context to end")
			return
		}
		testbed.WaitUntil(t, "further events end the context", func() bool {
			select {
			case <-cancelled:
				return true
			case more <- struct{}{}:
			default:
			}
			return false
		})
	})
}

func TestEarlyRejectionOfLargeUploadArrives(t *testing.T) {
	runForEachTopologyAndHTTP2(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "who are you?", http.StatusUnauthorized)
	}), func(t *testing.T, s httpTarget) {
		for range 5 {
			s.do(t, "POST", "/", bytes.NewReader(make([]byte, 8<<20))).expect(t, http.StatusUnauthorized, "who")
		}
		s.expectNoNginxErrors(t)
	})
}

func TestWriteBeforeReadDoesNotDeadlock(t *testing.T) {
	runForEachTopologyAndHTTP2(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		startStream(w)
		_, _ = io.Copy(w, r.Body)
	}), func(t *testing.T, s httpTarget) {
		for _, size := range []int{10, 64 << 10, 100_000, 16 << 20} {
			payload := string(testbed.NewPayload(size, size))
			if got := s.do(t, "POST", "/", strings.NewReader(payload)); got.body != "part"+payload {
				t.Fatalf("%d bytes came back as %d, with status %d", size, len(got.body), got.status)
			}
		}
	})
}
