package httpclient_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/roundtrip"
	"github.com/baton/baton/internal/testbed"
)

// runWithFrameServer is runForEachHTTP2API with a frameServer.
func runWithFrameServer(t *testing.T, test func(t *testing.T, c testClient, server *frameServer)) {
	t.Helper()
	runForEachHTTP2API(t, func(t *testing.T, c testClient) { test(t, c, startFrameServer(t, c.Transport)) })
}

func (s *frameServer) newPost(body string) testRequest {
	return testRequest{method: http.MethodPost, url: s.url, body: body}
}

func receiveError(t *testing.T, results <-chan testResult) error {
	t.Helper()
	return testbed.Receive(t, results, "the result").err
}

func TestHTTP2ConfigSetsSettingsAndCountsErrors(t *testing.T) {
	c, errorTypes := testClient{newTransport(t), t, roundTrip}, make(chan string, 1)
	server := startFrameServer(t, c.Transport)
	c.MaxResponseHeaderBytes = 1000
	c.HTTP2 = &http.HTTP2Config{
		MaxDecoderHeaderTableSize: 8000, MaxReadFrameSize: 20_000, MaxReceiveBufferPerStream: 30_000, MaxReceiveBufferPerConnection: 100_000,
		CountError: func(errorType string) { errorTypes <- errorType },
	}
	results := c.startRequest(t.Context(), testRequest{url: server.url})
	conn := server.acceptConn()
	for id, expected := range map[http2.SettingID]uint32{
		http2.SettingHeaderTableSize: 8000, http2.SettingMaxFrameSize: 20_000, http2.SettingInitialWindowSize: 30_000, http2.SettingMaxHeaderListSize: 1320, http2.SettingEnablePush: 0,
	} {
		if value, ok := conn.settings[id]; !ok || value != expected {
			t.Errorf("%v = %d, expected %d", id, value, expected)
		}
	}
	if window := 65_535 + readFrameOfType[*http2.WindowUpdateFrame](conn).Increment; window != 100_000 {
		t.Errorf("the connection's window is %d, expected 100000", window)
	}
	conn.requireNoError(conn.WriteRSTStream(conn.readRequestID(), http2.ErrCodeInternal))
	expectErrorText(t, receiveError(t, results), "stream error: stream ID 1; INTERNAL_ERROR; received from peer")
	if errorType := testbed.Receive(t, errorTypes, "CountError"); errorType != "recv_rststream_internal_error" {
		t.Errorf("CountError got %q", errorType)
	}
}

func TestHTTP2RetriesOnlyUnprocessedStreamsAfterGoAway(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		completed := c.startRequest(t.Context(), server.newPost("first"))
		conn := server.acceptConn()
		conn.readBody()
		interrupted := c.startRequest(t.Context(), server.newPost("second"))
		conn.readBody()
		retried := c.startRequest(t.Context(), server.newPost("third"))
		conn.readBody()
		conn.requireNoError(conn.WriteGoAway(3, http2.ErrCodeNo, []byte("restart")))
		next := server.acceptConn()
		next.writeResponse(next.readRequestID(), next.readBody())
		expectBody(t, retried, "third")
		conn.writeResponse(1, "first")
		expectBody(t, completed, "first")
		conn.requireNoError(conn.socket.Close())
		expectErrorText(t, receiveError(t, interrupted), `server sent GOAWAY and closed the connection; LastStreamID=3, ErrCode=NO_ERROR, debug="restart"`)
	})
}

func TestHTTP2BoundsRetriesOfRefusedStream(t *testing.T) {
	setForTest(t, &roundtrip.MaxRetryDelay, time.Millisecond)
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		body := strings.Repeat("x", 40_000)
		results := c.startRequest(t.Context(), server.newPost(body))
		conn := server.acceptConn()
		for range 11 {
			id := conn.readRequestID()
			if got := conn.readBody(); got != body {
				t.Fatalf("stream %d has a body of %d bytes, expected %d", id, len(got), len(body))
			}
			conn.requireNoError(conn.WriteWindowUpdate(0, uint32(len(body))))
			conn.requireNoError(conn.WriteRSTStream(id, http2.ErrCodeRefusedStream))
		}
		if err, ok := errors.AsType[http2.StreamError](receiveError(t, results)); !ok || err.Code != http2.ErrCodeRefusedStream || err.StreamID != 21 {
			t.Errorf("error = %v, expected x/net's StreamError for stream 21", err)
		}
	})
}

func TestHTTP2RoundTripReplaysStartOfStreamedBody(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	reader, writer := io.Pipe()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.url, reader)
	errs := make(chan error, 1)
	go func() {
		_, err := transport.RoundTrip(request)
		errs <- err
	}()
	conn := server.acceptConn(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20})
	conn.requireNoError(conn.WriteWindowUpdate(0, 1<<20))
	testbed.Send(t, writer, "start")
	readFrameOfType[*http2.DataFrame](conn)
	conn.requireNoError(conn.WriteRSTStream(1, http2.ErrCodeRefusedStream))
	id, rest := conn.readRequestID(), strings.Repeat("x", 100_000)
	go func() {
		_, _ = io.WriteString(writer, rest)
		_ = writer.Close()
	}()
	if body := conn.readBody(); body != "start"+rest {
		t.Fatalf("the retry has %d bytes %.10q, expected %d", len(body), body, len("start"+rest))
	}
	conn.requireNoError(conn.WriteRSTStream(id, http2.ErrCodeRefusedStream))
	expectErrorText(t, testbed.Receive(t, errs, "the result"), "set Request.GetBody")
}

func TestHTTP2FallsBackWhenServerRequiresHTTP1(t *testing.T) {
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		server := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, io.MultiReader(strings.NewReader(r.Proto), r.Body))
		})
		server.Config.Protocols, server.Config.HTTP2 = nil, nil
		server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, socket *tls.Conn, _ http.Handler) {
			framer := http2.NewFramer(socket, socket)
			_, _ = io.ReadFull(socket, make([]byte, len(http2.ClientPreface)))
			_ = framer.WriteSettings()
			for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
				if frame.Header().Type == http2.FrameHeaders {
					_ = framer.WriteRSTStream(frame.Header().StreamID, http2.ErrCodeHTTP11Required)
				}
			}
		}}
		server.startTLS(t, c.Transport, "h2", "http/1.1")
		defer c.CloseIdleConnections()
		c.expectResponse(testRequest{method: http.MethodPost, url: server.URL, body: " body"}, 200, "HTTP/1.1 body")
	})
}

func TestHTTP2ReplaysOnlyIdempotentRequestAfterConnIsLost(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		results := c.startRequest(t.Context(), testRequest{url: server.url})
		conn := server.acceptConn()
		conn.writeResponse(conn.readRequestID(), "first")
		expectBody(t, results, "first")
		get := c.startRequest(t.Context(), testRequest{url: server.url})
		conn.readRequestID()
		post := c.startRequest(t.Context(), server.newPost("body"))
		conn.readBody()
		conn.requireNoError(conn.socket.Close())
		if err := receiveError(t, post); err != io.ErrUnexpectedEOF {
			t.Errorf("error = %v, expected io.ErrUnexpectedEOF", err)
		}
		conn = server.acceptConn()
		conn.writeResponse(conn.readRequestID(), "replayed")
		expectBody(t, get, "replayed")
	})
}

func TestHTTP2MalformedResponseFailsOnlyItsStream(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		c.MaxResponseHeaderBytes = 1000
		var conn *frameConn
		for expected, respond := range map[string]func(id uint32){
			"missing or invalid :status": func(id uint32) { conn.writeHeader(id, true, "a", "b") },
			"not a lower-case token":     func(id uint32) { conn.writeHeader(id, true, ":status", "200", "A", "b") },
			"103 response ends":          func(id uint32) { conn.writeHeader(id, true, ":status", "103") },
			"precedes the header":        func(id uint32) { conn.requireNoError(conn.WriteData(id, true, []byte("a"))) },
			"unexpected EOF":             func(id uint32) { conn.writeHeader(id, true, ":status", "200", "content-length", "1") },
			"exceeded 1000 bytes":        func(id uint32) { conn.writeHeader(id, true, ":status", "200", "a", strings.Repeat("b", 2000)) },
			"MaxResponseHeaderBytes": func(id uint32) {
				for range 40 {
					conn.writeHeader(id, false, ":status", "103")
				}
			},
			"longer than its content-length": func(id uint32) {
				conn.writeHeader(id, false, ":status", "200", "content-length", "1")
				conn.requireNoError(conn.WriteData(id, true, []byte("ab")))
			},
			"does not end the stream": func(id uint32) {
				conn.writeHeader(id, false, ":status", "200")
				conn.writeHeader(id, false, "a", "b")
			},
		} {
			results := c.startRequest(t.Context(), testRequest{url: server.url})
			if conn == nil {
				conn = server.acceptConn()
			}
			respond(conn.readRequestID())
			expectErrorText(t, receiveError(t, results), expected)
		}
	})
}

func TestHTTP2PriorKnowledgeNamesServerWithoutHTTP2(t *testing.T) {
	runForEachHTTP2API(t, func(t *testing.T, c testClient) {
		c.Protocols = testbed.NewHTTP2Protocols()
		server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
			writeString(conn, okResponse)
			_, _ = io.Copy(io.Discard, conn)
			return false
		})
		expectErrorText(t, c.doRequest(testRequest{url: server.url}).err, "did not respond in HTTP/2")
	})
}

func TestHTTP2AppliesHeaderLimitOfServer(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		results := c.startRequest(t.Context(), testRequest{url: server.url})
		conn := server.acceptConn(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000})
		conn.writeResponse(conn.readRequestID(), "ok")
		expectBody(t, results, "ok")
		expectErrorText(t, c.doRequest(testRequest{url: server.url, header: http.Header{"A": {strings.Repeat("b", 1000)}}}).err, "SETTINGS_MAX_HEADER_LIST_SIZE is 1000")
	})
}

func TestHTTP2CancellationResetsStream(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		var conn *frameConn
		for _, sendsHeader := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			results := c.startRequest(ctx, testRequest{url: server.url})
			if conn == nil {
				conn = server.acceptConn()
			}
			id := conn.readRequestID()
			if sendsHeader {
				conn.writeHeader(id, false, ":status", "200")
				conn.expectNoPing(0)
			}
			cancel()
			conn.expectCancel(id)
			if err := receiveError(t, results); err != context.Canceled {
				t.Errorf("error = %v, expected context.Canceled", err)
			}
		}
	})
}

func TestHTTP2ResponseTimeoutCoversHeaderAndClosedWindow(t *testing.T) {
	for _, body := range []string{"", strings.Repeat("x", 100_000)} {
		runForEachHTTP2API(t, func(t *testing.T, c testClient) {
			server := newHTTP2Server(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
			server.Config.HTTP2.MaxReceiveBufferPerStream = 70_000
			server.Start()
			c.Protocols, c.ResponseTimeout = testbed.NewHTTP2Protocols(), 50*time.Millisecond
			err := c.doRequest(testRequest{method: http.MethodPost, url: server.URL, body: body}).err
			if !errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(err.Error(), "ResponseTimeout") {
				t.Errorf("error = %v, expected it to name ResponseTimeout", err)
			}
		})
	}
}

func TestHTTP2ResponseBodyCloseResetsStream(t *testing.T) {
	transport, responses := newTransport(t), make(chan *http.Response, 1)
	server := startFrameServer(t, transport)
	go func() {
		response, _ := (&http.Client{Transport: transport}).Get(server.url)
		responses <- response
	}()
	conn := server.acceptConn()
	conn.writeHeader(conn.readRequestID(), false, ":status", "200")
	body := testbed.Receive(t, responses, "the response").Body
	testbed.RequireNoError(t, body.Close())
	conn.expectCancel(1)
	if _, err := body.Read(make([]byte, 1)); !errors.Is(err, http.ErrBodyReadAfterClose) {
		t.Errorf("error = %v, expected http.ErrBodyReadAfterClose", err)
	}
}

func TestHTTP2EarlyRejectionStopsUpload(t *testing.T) {
	for name, header := range map[string]http.Header{"closed window": nil, "Expect": {"Expect": {"100-continue"}}} {
		t.Run(name, func(t *testing.T) {
			runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
				c.ExpectContinueTimeout = time.Hour
				results := c.startRequest(t.Context(), testRequest{http.MethodPut, server.url, strings.Repeat("x", 100_000), header})
				conn := server.acceptConn()
				conn.writeHeader(conn.readRequestID(), true, ":status", "413")
				if header == nil {
					conn.expectCancel(1)
				} else if frameType := readFrameOnStream(conn).Header().Type; frameType != http2.FrameRSTStream {
					t.Errorf("got a %v frame, expected RST_STREAM", frameType)
				}
				if got := testbed.Receive(t, results, "the response"); got.status != http.StatusRequestEntityTooLarge {
					t.Errorf("got status %d and error %v, expected 413", got.status, got.err)
				}
			})
		})
	}
}

func readFrameOnStream(conn *frameConn) http2.Frame {
	for {
		if frame := readFrameOfType[http2.Frame](conn); frame.Header().StreamID != 0 {
			return frame
		}
	}
}

func TestHTTP2SendAppliesMaxBodySize(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	transport.MaxBodySize = 3
	announced, unannounced := startSend(t.Context(), transport, testRequest{url: server.url}), startSend(t.Context(), transport, testRequest{url: server.url})
	conn := server.acceptConn()
	conn.writeHeader(conn.readRequestID(), false, ":status", "200", "content-length", "4")
	conn.writeResponse(conn.readRequestID(), "four")
	for _, results := range []<-chan testResult{announced, unannounced} {
		if err := receiveError(t, results); err != httpclient.ErrBodyTooLarge {
			t.Errorf("error = %v, expected ErrBodyTooLarge", err)
		}
	}
}

func TestHTTP2DefaultHealthCheckPingsSparingly(t *testing.T) {
	const interval = 10 * time.Millisecond
	setForTest(t, httpclient.DefaultPingInterval, interval)
	c := testClient{newTransport(t), t, sendAndWait}
	server := startFrameServer(t, c.Transport)
	results := c.startRequest(t.Context(), testRequest{url: server.url})
	conn := server.acceptConn()
	id := conn.readRequestID()
	conn.requireNoError(conn.WritePing(true, readFrameOfType[*http2.PingFrame](conn).Data))
	conn.expectNoPing(10 * interval) // grpc-go would count it against the client
	conn.writeHeader(id, false, ":status", "200")
	conn.requireNoError(conn.WritePing(true, readFrameOfType[*http2.PingFrame](conn).Data))
	conn.requireNoError(conn.WriteData(id, true, []byte("ok")))
	expectBody(t, results, "ok")
	conn.expectNoPing(10 * interval) // the connection is idle
}

func TestHTTP2DefaultHealthCheckDetectsDeadConn(t *testing.T) {
	setForTest(t, httpclient.DefaultPingInterval, 10*time.Millisecond)
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		c.HTTP2 = &http.HTTP2Config{PingTimeout: 10 * time.Millisecond}
		expectErrorText(t, c.doRequest(testRequest{url: server.url}).err, "PING got no answer")
	})
}

func TestHTTP2SendPingTimeoutAlsoChecksIdleConn(t *testing.T) {
	c := testClient{newTransport(t), t, roundTrip}
	server := startFrameServer(t, c.Transport)
	c.HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Millisecond}
	results := c.startRequest(t.Context(), testRequest{url: server.url})
	conn := server.acceptConn()
	conn.writeResponse(conn.readRequestID(), "ok")
	expectBody(t, results, "ok")
	for range 3 {
		conn.requireNoError(conn.WritePing(true, readFrameOfType[*http2.PingFrame](conn).Data))
	}
}

func TestHTTP2ConfigLimitsEncoderTable(t *testing.T) {
	c := testClient{newTransport(t), t, roundTrip}
	server := startFrameServer(t, c.Transport)
	c.HTTP2 = &http.HTTP2Config{MaxEncoderHeaderTableSize: 1}
	results := c.startRequest(t.Context(), testRequest{url: server.url})
	conn := server.acceptConn()
	conn.ReadMetaHeaders = nil
	const tableSizeUpdate = 0x20
	if first := readFrameOfType[*http2.HeadersFrame](conn).HeaderBlockFragment()[0]; first != tableSizeUpdate|1 {
		t.Errorf("the header block starts with 0x%x, expected a table size of 1", first)
	}
	conn.writeResponse(1, "ok")
	expectBody(t, results, "ok")
}

func TestHTTP2WriteByteTimeoutClosesConnThatIsNotRead(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		c.HTTP2 = &http.HTTP2Config{WriteByteTimeout: 50 * time.Millisecond}
		results := c.startRequest(t.Context(), server.newPost(strings.Repeat("x", 32<<20)))
		conn := server.acceptConn(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
		conn.requireNoError(conn.WriteWindowUpdate(0, 1<<30))
		if err := receiveError(t, results); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("error = %v, expected a timeout", err)
		}
	})
}

func TestNewTransportFromAppliesResponseHeaderTimeoutToHTTP2(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		c = c.convertTransport(&http.Transport{Protocols: c.Protocols, ResponseHeaderTimeout: 20 * time.Millisecond})
		results := c.startRequest(t.Context(), testRequest{url: server.url})
		server.acceptConn().expectCancel(1)
		expectErrorText(t, receiveError(t, results), "timeout awaiting response headers")
	})
}

func TestHTTP2FinishesAcceptedUploadOfKnownLength(t *testing.T) {
	runWithFrameServer(t, func(t *testing.T, c testClient, server *frameServer) {
		body := strings.Repeat("x", 100_000)
		results := c.startRequest(t.Context(), server.newPost(body))
		conn := server.acceptConn()
		id := conn.readRequestID()
		firstBytes := len(readFrameOfType[*http2.DataFrame](conn).Data())
		conn.writeResponse(id, "ok")
		conn.requireNoError(errors.Join(conn.WriteWindowUpdate(0, 1<<20), conn.WriteWindowUpdate(id, 1<<20)))
		if totalBytes := firstBytes + len(conn.readBody()); totalBytes != len(body) {
			t.Errorf("the server received %d bytes, expected %d", totalBytes, len(body))
		}
		expectBody(t, results, "ok")
	})
}

func TestHTTP2SendCallsHandlersAfterTraceHookPanics(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	transport.Logger = new(testbed.Log).Logger()
	first := startSend(t.Context(), transport, testRequest{url: server.url})
	conn := server.acceptConn()
	conn.writeResponse(conn.readRequestID(), "ok")
	expectBody(t, first, "ok")
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotFirstResponseByte: func() { panic("hook") }})
	traced, other := startSend(ctx, transport, server.newPost("a")), startSend(t.Context(), transport, server.newPost("b"))
	conn.writeHeader(conn.readRequestID(), false, ":status", "200")
	for _, results := range []<-chan testResult{traced, other} {
		if receiveError(t, results) == nil {
			t.Error("the request succeeded, expected the error of the aborted connection")
		}
	}
}

func TestHTTP2SendCallsHandlerAfterWaitingRequestsHookPanics(t *testing.T) {
	transport := newTransport(t)
	server := startFrameServer(t, transport)
	transport.Logger, transport.MaxConnsPerHost = new(testbed.Log).Logger(), 1
	first := startSend(t.Context(), transport, server.newPost("a"))
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { panic("hook") }})
	startSend(ctx, transport, server.newPost("b")) // the server's settings start it
	testbed.RequireNoError(t, http2.NewFramer(testbed.Accept(t, server.listener), nil).WriteSettings())
	if receiveError(t, first) == nil {
		t.Error("the request succeeded, expected the error of the aborted connection")
	}
}
