package load

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/baton/baton/internal/testbed"
)

func newTestExchange() *HTTP2Exchange {
	return &HTTP2Exchange{
		Request:     &http.Request{URL: &url.URL{Scheme: "http", Host: "example.com", Path: "/items"}, Header: http.Header{"Token": {"secret"}}},
		StreamCount: 4, Expected: HTTPExpectation{Body: []byte("valid")},
	}
}

// startHTTP2Server starts net/http's server, and counts the connections that it accepts.
func startHTTP2Server(t *testing.T, useTLS bool, config *http.HTTP2Config, h http.HandlerFunc) (Target, *atomic.Int64) {
	t.Helper()
	server, connCount := httptest.NewUnstartedServer(h), new(atomic.Int64)
	server.EnableHTTP2, server.Config.HTTP2 = true, config
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		connCount.Add(1)
		return ctx
	}
	if !useTLS {
		server.Config.Protocols = testbed.NewHTTP2Protocols()
	}
	target := startTestServer(t, server, useTLS)
	target.HTTP2 = newTestExchange()
	return target, connCount
}

// runRequests sends exactly requestCount requests, with at most inFlight at once.
func runRequests(t *testing.T, target Target, requestCount, inFlight int) Result {
	t.Helper()
	result, err := Workload{InFlight: inFlight, Rate: float64(requestCount) * 512, Duration: time.Second / 512, Timeout: time.Minute}.Run(t.Context(), target)
	testbed.RequireNoError(t, err)
	return result
}

func TestHTTP2BodiesLargerThanWindowsAreFlowControlled(t *testing.T) {
	t.Parallel()
	for _, useTLS := range []bool{false, true} {
		upload, download := testbed.NewPayload(1, 300_000), testbed.NewPayload(2, streamReceiveWindow+1)
		// The server resets a stream that exceeds these limits.
		config := &http.HTTP2Config{MaxConcurrentStreams: 2, MaxReceiveBufferPerStream: 20_000, MaxReceiveBufferPerConnection: 64 << 10}
		target, connCount := startHTTP2Server(t, useTLS, config, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); bytes.Equal(body, upload) {
				_, _ = w.Write(download)
			}
		})
		target.HTTP2.Request.Method, target.HTTP2.Body, target.HTTP2.Expected.Body = http.MethodPost, upload, download
		if r := runRequests(t, target, 4, 4); r.Valid != 4 || connCount.Load() != 1 {
			t.Errorf("TLS %t: Run = %+v on %d connections; expected 4 valid responses on 1", useTLS, r, connCount.Load())
		}
	}
}

func TestHTTP2RequestsShareConnectionsByStreamCount(t *testing.T) {
	t.Parallel()
	var arrivedCount atomic.Int64
	allArrived := make(chan struct{})
	target, connCount := startHTTP2Server(t, false, nil, func(w http.ResponseWriter, _ *http.Request) {
		if arrivedCount.Add(1) == 12 {
			close(allArrived)
		}
		<-allArrived
		_, _ = io.WriteString(w, "valid")
	})
	if r := runRequests(t, target, 100, 12); r.Valid != 100 || connCount.Load() != 3 {
		t.Errorf("Run = %+v on %d connections; expected 100 valid responses on 3", r, connCount.Load())
	}
}

func TestHTTP2HeadersSurviveDynamicTableEviction(t *testing.T) {
	t.Parallel()
	// The second size overflows the dynamic table, and the third requires CONTINUATION frames.
	for _, size := range []int{10, 3000, 40_000} {
		value := strings.Repeat("v", size)
		target, _ := startHTTP2Server(t, false, nil, func(w http.ResponseWriter, r *http.Request) {
			if r.Host == "example.com" && r.URL.Path == "/items" && r.Header.Get("First") == value && r.Header.Get("Second") == value {
				w.Header().Set("Echo", value)
				_, _ = io.WriteString(w, "valid")
			}
		})
		target.HTTP2.Request.Header = http.Header{"First": {value}, "Second": {value}}
		if r := runRequests(t, target, 8, 4); r.Valid != 8 {
			t.Errorf("values of %d bytes: Run = %+v; expected 8 valid responses", size, r)
		}
	}
}

func TestHTTP2CountsUnexpectedAndFailedSeparately(t *testing.T) {
	t.Parallel()
	var requestCount atomic.Int64
	target, _ := startHTTP2Server(t, false, nil, func(w http.ResponseWriter, _ *http.Request) {
		body, result := "valid", "ok"
		switch requestCount.Add(1) % 6 {
		case 0:
			w.WriteHeader(http.StatusBadGateway)
		case 1:
			body = "other"
		case 2:
			body = "vali"
		case 3:
			result = "error"
		case 4:
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(http.StatusEarlyHints)
		}
		_, _ = io.WriteString(w, body)
		w.Header().Set(http.TrailerPrefix+"Result", result)
	})
	target.HTTP2.ExpectedTrailer = [2]string{"result", "ok"}
	if r := runRequests(t, target, 60, 4); r.Valid != 10 || r.Unexpected != 40 || r.Failed != 10 {
		t.Errorf("Run = %+v; expected 10 valid, 40 unexpected and 10 failed", r)
	}
}

func TestHTTP2RequestsMoveToNewConnectionAfterGoAway(t *testing.T) {
	t.Parallel()
	target, connCount := startHTTP2Server(t, false, &http.HTTP2Config{MaxConcurrentStreams: 2}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // net/http sends GOAWAY
		_, _ = io.WriteString(w, "valid")
	})
	if r := runRequests(t, target, 40, 4); r.Valid != 40 || connCount.Load() < 2 {
		t.Errorf("Run = %+v on %d connections; expected 40 valid responses on several", r, connCount.Load())
	}
}

func TestHTTP2TimesOutUnresponsiveServer(t *testing.T) {
	t.Parallel()
	target, _ := startHTTP2Server(t, false, nil, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	r, err := Workload{InFlight: 2, Timeout: 30 * time.Millisecond}.Run(t.Context(), target)
	if err != nil || r.Failed != 2 || !errors.Is(r.Err(), errRequestTimeout) {
		t.Errorf("Run = %+v, %v; expected 2 requests that timed out", r, err)
	}
}

func TestHTTP2ReportsServerWithoutHTTP2(t *testing.T) {
	t.Parallel()
	for useTLS, expected := range map[bool]string{false: `first bytes are "HTTP/1.1 "`, true: `ALPN protocol "http/1.1"`} {
		target := startHTTPServer(t, useTLS, http.NotFound)
		target.HTTP2 = newTestExchange()
		if err := runRequests(t, target, 1, 1).Err(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("TLS %t: error = %v; expected %s", useTLS, err, expected)
		}
	}
}

func TestHTTP2ClientChecksContentLengthInFragmentedInput(t *testing.T) {
	for _, contentLength := range []string{"5", "6"} {
		var block, input bytes.Buffer
		encoder, framer := hpack.NewEncoder(&block), http2.NewFramer(&input, nil)
		testbed.RequireNoError(t, errors.Join(
			encoder.WriteField(hpack.HeaderField{Name: ":status", Value: "200"}), encoder.WriteField(hpack.HeaderField{Name: "content-length", Value: contentLength}),
			framer.WriteSettings()))
		var outcomes []error
		client := newHTTP2Client(newTestExchange(), func(_ requestTimes, err error) { outcomes = append(outcomes, err) })
		client.queueRequest(requestTimes{})
		testbed.RequireNoError(t, client.consume(input.Next(input.Len())))
		client.takeOutput()
		testbed.RequireNoError(t, errors.Join(
			framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Next(2), PadLength: 3, Priority: http2.PriorityParam{Weight: 1}}),
			framer.WriteContinuation(1, true, block.Bytes()), framer.WriteDataPadded(1, false, []byte("va"), make([]byte, 4)), framer.WriteData(1, true, []byte("lid"))))
		for input.Len() > 0 {
			testbed.RequireNoError(t, client.consume(input.Next(1)))
		}
		if len(outcomes) != 1 || (outcomes[0] == nil) != (contentLength == "5") {
			t.Errorf("content-length %s for a body of 5 bytes: outcomes = %v", contentLength, outcomes)
		}
	}
}
