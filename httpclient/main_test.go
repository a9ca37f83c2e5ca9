package httpclient_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// A testRequest is a request that both RoundTrip and Send can send.
type testRequest struct {
	method, url, body string
	header            http.Header
}

type testResult struct {
	status int
	body   string
	nonce  string // the X-Nonce header
	err    error
}

// A requestFunc executes a request through either RoundTrip or Send.
type requestFunc func(ctx context.Context, t *httpclient.Transport, spec testRequest) testResult

func roundTrip(ctx context.Context, t *httpclient.Transport, spec testRequest) testResult {
	request, err := http.NewRequestWithContext(ctx, spec.method, spec.url, bytes.NewReader([]byte(spec.body)))
	if err != nil {
		return testResult{err: err}
	}
	request.Header = spec.header
	return readResult(t.RoundTrip(request))
}

// readResult takes the results of RoundTrip.
func readResult(response *http.Response, err error) testResult {
	if err != nil {
		return testResult{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return testResult{response.StatusCode, string(body), response.Header.Get("X-Nonce"), err}
}

func sendAndWait(ctx context.Context, t *httpclient.Transport, spec testRequest) testResult {
	return <-startSend(ctx, t, spec)
}

func startSend(ctx context.Context, t *httpclient.Transport, spec testRequest) <-chan testResult {
	results := make(chan testResult, 1)
	u, _ := url.Parse(spec.url)
	t.Send(ctx, &httpclient.Request{Method: spec.method, URL: u, Header: spec.header, Body: []byte(spec.body)},
		httpclient.ResponseHandlerFunc(func(r *httpclient.Response, err error) {
			defer close(results) // a second call panics
			if err != nil {
				results <- testResult{err: err}
			} else {
				results <- testResult{r.StatusCode, string(r.Body), string(r.Header("x-nonce")), nil}
			}
		}))
	return results
}

// A testClient is a Transport and the API through which a test uses it.
type testClient struct {
	*httpclient.Transport
	t       *testing.T
	execute requestFunc
}

func (c testClient) doRequest(spec testRequest) testResult {
	ctx, cancel := context.WithTimeout(c.t.Context(), testbed.DefaultTimeout)
	defer cancel()
	return c.execute(ctx, c.Transport, spec)
}

func (c testClient) expectResponse(spec testRequest, status int, body string) {
	c.t.Helper()
	if got := c.doRequest(spec); got.err != nil || got.status != status || got.body != body {
		c.t.Fatalf("%s %s: got status %d, %d bytes %.80q, error %v; expected %d %.80q", spec.method, spec.url, got.status, len(got.body), got.body, got.err, status, body)
	}
}

func newTransport(t *testing.T) *httpclient.Transport {
	t.Helper()
	testbed.CheckLeaks(t)
	transport := new(httpclient.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// runForEachAPI runs test with a new Transport for RoundTrip and for Send, with GOMAXPROCS 1 and 2.
func runForEachAPI(t *testing.T, test func(t *testing.T, c testClient)) {
	t.Helper()
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		for name, f := range map[string]requestFunc{"RoundTrip": roundTrip, "Send": sendAndWait} {
			t.Run(name, func(t *testing.T) { test(t, testClient{newTransport(t), t, f}) })
		}
	})
}

// A stubServer passes each request to a function of the test.
type stubServer struct {
	url             string
	connectionCount atomic.Int32
}

// startStubServer calls respond for each request, with the request's index on its connection.
// It closes the connection when respond returns false.
func startStubServer(t *testing.T, respond func(c testbed.Conn, r *http.Request, requestIndex int) bool) *stubServer {
	t.Helper()
	server := new(stubServer)
	server.url = "http://" + testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
		server.connectionCount.Add(1)
		for requestIndex, input := 0, bufio.NewReader(c); ; requestIndex++ {
			if r, err := http.ReadRequest(input); err != nil || !respond(c, r, requestIndex) {
				return
			}
		}
	}).String()
	return server
}

func writeString(c net.Conn, text string) bool {
	_, err := io.WriteString(c, text)
	return err == nil
}

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
