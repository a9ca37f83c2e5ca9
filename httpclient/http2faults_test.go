package httpclient_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/net/http2"

	"github.com/baton/baton/httpclient"
	batonhttp2 "github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/testbed"
)

// A signallingReader reports the start of each Read.
type signallingReader struct {
	io.ReadCloser
	readStarts chan struct{}
}

func (r signallingReader) Read(p []byte) (int, error) {
	r.readStarts <- struct{}{}
	return r.ReadCloser.Read(p)
}

func startRoundTrip(transport *httpclient.Transport, request *http.Request) <-chan testResult {
	results := make(chan testResult, 1)
	go func() { results <- readResult(transport.RoundTrip(request)) }()
	return results
}

func TestHTTP2RoundTripReplaysBodyWhoseSourceAwaitsResponse(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	reader, writer := io.Pipe()
	defer writer.Close()
	body := signallingReader{reader, make(chan struct{}, 3)}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.url, body)
	results := startRoundTrip(transport, request)
	conn := server.acceptConn()
	testbed.Send(t, writer, "message")
	readFrameOfType[*http2.DataFrame](conn)
	for range 2 {
		testbed.Receive(t, body.readStarts, "a read of the request body")
	}
	conn.requireNoError(conn.WriteRSTStream(1, http2.ErrCodeRefusedStream))
	id := conn.readRequestID()
	conn.writeResponse(id, string(readFrameOfType[*http2.DataFrame](conn).Data()))
	expectBody(t, results, "message")
}

// The body of a request that Baton's server has received fails in this way when its client resets it.
func TestHTTP2RoundTripDoesNotAttributeErrorOfRequestBodyToServer(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	bodyErr := &batonhttp2.Error{StreamID: 1, Code: batonhttp2.CodeRefusedStream}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.url, iotest.ErrReader(bodyErr))
	request.GetBody = func() (io.ReadCloser, error) {
		t.Error("the request was retried")
		return nil, io.ErrClosedPipe
	}
	results := startRoundTrip(transport, request)
	server.acceptConn()
	if err := receiveError(t, results); err != bodyErr {
		t.Errorf("error = %v, expected that of the request body", err)
	}
}

// errgroup cancels a context with io.EOF if one of its functions returns that.
func TestResponseBodyReportsTruncationIfCancelCauseIsEOF(t *testing.T) {
	for _, protocol := range []string{"h2", "http/1.1"} {
		t.Run(protocol, func(t *testing.T) {
			transport := newTransport(t)
			server := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				panic(http.ErrAbortHandler)
			}).startTLS(t, transport, protocol)
			ctx, cancel := context.WithCancelCause(t.Context())
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
			response, err := transport.RoundTrip(request)
			cancel(io.EOF)
			testbed.RequireNoError(t, err)
			if err := readResult(response, nil).err; err != io.ErrUnexpectedEOF {
				t.Errorf("error = %v, expected io.ErrUnexpectedEOF", err)
			}
		})
	}
}

func TestHTTP2RequestsThatCloseTheirConnsDialConcurrently(t *testing.T) {
	const requestCount = 4
	setForTest(t, httpclient.MaxDialWait, time.Hour)
	transport, allQueued := newTransport(t), testbed.NewLatch(t)
	server := startFrameServer(t, transport)
	var dialCount atomic.Int32
	allDialing, mayConnect := testbed.NewLatch(t), testbed.NewLatch(t)
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		switch dialCount.Add(1) {
		case 1:
			allQueued.Wait()
		case requestCount:
			allDialing.Open()
			fallthrough
		default:
			mayConnect.Wait()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	var results []<-chan testResult
	for range requestCount {
		results = append(results, startSend(t.Context(), transport, testRequest{url: server.url, header: http.Header{"Connection": {"close"}}}))
	}
	allQueued.Open()
	testbed.Receive(t, allDialing.C, "a dial for each request")
	mayConnect.Open()
	for range requestCount {
		conn := server.acceptConn()
		conn.writeResponse(conn.readRequestID(), "ok")
	}
	for _, result := range results {
		expectBody(t, result, "ok")
	}
}

func TestHTTP2UnusedConnWithoutSettingsDoesNotBlockPool(t *testing.T) {
	c := testClient{newTransport(t), t, roundTrip}
	server := startFrameServer(t, c.Transport)
	c.Addr, c.MaxConnsPerHost, c.IdleTimeout = server.listener.Addr().String(), 1, -1
	var checks []func()
	// The first host's request is cancelled after the timeout for the settings, and the second's before.
	for _, url := range []string{"http://late.test", "http://early.test"} {
		ctx, cancel := context.WithCancel(t.Context())
		unanswered := c.startRequest(ctx, testRequest{url: url})
		testbed.Expect(t, testbed.Accept(t, server.listener), http2.ClientPreface)
		checks = append(checks, func() {
			cancel()
			if err := receiveError(t, unanswered); err != context.Canceled {
				t.Errorf("error = %v, expected context.Canceled", err)
			}
			results := c.startRequest(t.Context(), testRequest{url: url})
			conn := server.acceptConn()
			conn.writeResponse(conn.readRequestID(), "ok")
			expectBody(t, results, "ok")
		})
	}
	for _, check := range slices.Backward(checks) {
		check()
	}
}
