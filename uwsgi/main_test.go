package uwsgi_test

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/internal/uwsgiwire"
	"github.com/baton/baton/uwsgi"
)

func TestMain(m *testing.M) {
	testbed.Main(m, map[string]func(net.Listener) error{
		"endless stream": func(l net.Listener) error {
			return uwsgi.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Accel-Buffering", "no") // a long echo is sent before the flush
				_, _ = io.Copy(w, r.Body)
				startStream(w)
				<-r.Context().Done()
			}))
		},
		"exit after flush": func(l net.Listener) error {
			return uwsgi.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				flushFiveParts(w)
				os.Exit(0)
			}))
		},
		"bulk": func(l net.Listener) error { return uwsgi.Serve(l, newBulkHandler()) },
	})
}

func startStream(w http.ResponseWriter) {
	_, _ = io.WriteString(w, "part")
	w.(http.Flusher).Flush()
}

func writeHello(w *uwsgi.Response, _ *uwsgi.Request) { _, _ = w.WriteString("hello") }

// startServer runs s until the test ends, and returns its address and its log.
func startServer(t *testing.T, network string, s *uwsgi.Server) (net.Addr, *testbed.Log) {
	t.Helper()
	log := new(testbed.Log)
	s.Logger = log.Logger()
	return testbed.Serve(t, network, s), log
}

func serveNative(t *testing.T, network string, h uwsgi.HandlerFunc) net.Addr {
	t.Helper()
	addr, _ := startServer(t, network, &uwsgi.Server{Handler: h})
	return addr
}

func serveHandler(t *testing.T, network string, h http.HandlerFunc) net.Addr {
	t.Helper()
	return serveNative(t, network, uwsgi.HTTP(h).ServeUWSGI)
}

func encodePacket(vars ...string) string {
	p := uwsgiwire.AppendHeader(nil, uwsgiwire.Request)
	for pair := range slices.Chunk(vars, 2) {
		p = uwsgiwire.AppendVar(p, pair[0], pair[1])
	}
	if err := uwsgiwire.SetBlockSize(p); err != nil {
		panic(err)
	}
	return string(p)
}

// newGetPacket returns a request for path. Later variables replace earlier ones.
func newGetPacket(path string, vars ...string) string {
	return encodePacket(append([]string{"REQUEST_METHOD", "GET", "PATH_INFO", path}, vars...)...)
}

// newPostPacket returns the packet of a request with a body of length bytes.
func newPostPacket(path string, length int) string {
	return newGetPacket(path, "REQUEST_METHOD", "POST", "CONTENT_LENGTH", strconv.Itoa(length))
}

// dialAndSend opens a connection and sends data on it.
func dialAndSend(t *testing.T, addr net.Addr, data string) testbed.Conn {
	t.Helper()
	c := testbed.Dial(t, addr)
	testbed.Send(t, c, data)
	return c
}

type receivedResponse struct {
	status int
	header http.Header
	body   string
}

// readResponse reads a response, after which the connection must end cleanly.
func readResponse(t *testing.T, c net.Conn) receivedResponse {
	t.Helper()
	input := bufio.NewReader(c)
	response, err := http.ReadResponse(input, nil)
	testbed.RequireNoError(t, err)
	r := collectResponse(t, response)
	testbed.ExpectEOF(t, input)
	testbed.RequireNoError(t, c.Close())
	return r
}

func collectResponse(t *testing.T, response *http.Response) receivedResponse {
	t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.RequireNoError(t, err)
	return receivedResponse{response.StatusCode, response.Header, string(body)}
}

func roundTrip(t *testing.T, addr net.Addr, request string) receivedResponse {
	t.Helper()
	return readResponse(t, dialAndSend(t, addr, request))
}

// expect requires a status, and text somewhere in the body.
func (r receivedResponse) expect(t *testing.T, status int, text string) {
	t.Helper()
	if r.status != status || !strings.Contains(r.body, text) {
		t.Fatalf("the response is %d %.300q; expected %d with %.300q", r.status, r.body, status, text)
	}
}

// An httpTarget is the URL of a server that accepts HTTP, and a client for it.
type httpTarget struct {
	url    string
	client *http.Client
	nginx  *testbed.Nginx   // nil if there is none in front
	front  testbed.FrontEnd // empty unless it runs from examples/frontends
}

func newHTTPTarget(t *testing.T, url string) httpTarget {
	t.Helper()
	transport := &http.Transport{DisableCompression: true, ExpectContinueTimeout: testbed.DefaultTimeout}
	t.Cleanup(transport.CloseIdleConnections)
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return httpTarget{url: url, client: &http.Client{Transport: transport, CheckRedirect: noRedirect, Timeout: testbed.DefaultTimeout}}
}

// startNginxUWSGIPass starts a real nginx in front of addr. In directives, PASS stands for the
// uwsgi_pass line. By default every request is forwarded.
func startNginxUWSGIPass(t *testing.T, addr net.Addr, directives string) httpTarget {
	t.Helper()
	if !strings.Contains(directives, "location / ") {
		directives += "location / { PASS }"
	}
	nginx := testbed.StartNginx(t, testbed.NginxConfig{
		Server: testbed.UWSGIParams + strings.ReplaceAll(directives, "PASS", "uwsgi_pass "+testbed.FormatUpstream(addr)+";"),
	})
	s := newHTTPTarget(t, nginx.URL)
	s.nginx = nginx
	return s
}

// httpServer makes testbed.Serve use the HTTP listener.
type httpServer struct{ *uwsgi.Server }

func (s httpServer) Serve(l net.Listener) error { return s.ServeHTTPListener(l) }

func serveHTTP(t *testing.T, network string, s *uwsgi.Server) net.Addr {
	t.Helper()
	if s.Logger == nil {
		s.Logger = slog.New(slog.DiscardHandler)
	}
	return testbed.Serve(t, network, httpServer{s})
}

// keepAliveDirectives are those of examples/hello/nginx.conf.
const keepAliveDirectives = `
	proxy_http_version 1.1;
	proxy_set_header Host $host;
	proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
	proxy_set_header Upgrade $http_upgrade;
	proxy_set_header Connection $connection_upgrade;`

// startNginxProxyPass starts a real nginx in front of an HTTP listener.
func startNginxProxyPass(t *testing.T, addr net.Addr, directives string) httpTarget {
	t.Helper()
	nginx := testbed.StartNginx(t, testbed.NginxConfig{
		HTTP:   `map $http_upgrade $connection_upgrade { "" ""; default upgrade; } upstream app { server ` + testbed.FormatUpstream(addr) + "; keepalive 8; }",
		Server: "location / { proxy_pass http://app; " + directives + " }",
	})
	s := newHTTPTarget(t, nginx.URL)
	s.nginx = nginx
	return s
}

// startRequest sends a request and returns when the response's header section has arrived.
func (s httpTarget) startRequest(t *testing.T, method, path string, body io.Reader, header ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, body)
	testbed.RequireNoError(t, err)
	request.Host = "example.test"
	for pair := range slices.Chunk(header, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := s.client.Do(request)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (s httpTarget) do(t *testing.T, method, path string, body io.Reader, header ...string) receivedResponse {
	t.Helper()
	return collectResponse(t, s.startRequest(t, method, path, body, header...))
}

// expectNoNginxErrors fails if nginx has logged an error.
func (s httpTarget) expectNoNginxErrors(t *testing.T) {
	t.Helper()
	if s.nginx != nil && strings.Contains(s.nginx.Output.String(), "[error]") {
		t.Fatalf("nginx logged an error:\n%s", &s.nginx.Output)
	}
}
