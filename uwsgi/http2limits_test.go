package uwsgi_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestHTTP2MalformedRequestNeverReachesHandler(t *testing.T) {
	addr, log := startHTTP2Server(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
		t.Errorf("the handler received %s %q", r.Method(), r.Path())
	})})
	const reset = "1 reset PROTOCOL_ERROR"
	for _, test := range []struct {
		method, path string
		fields       []string
		expected     string
	}{
		{"GET", "/", []string{"x-a", "b\r\nx-c: d"}, reset},
		{"GET", "/", []string{"x-a\r\nx-b", "c"}, reset},
		{"GET", "/", []string{"X-A", "b"}, reset},
		{"GET", "/", []string{"transfer-encoding", "chunked"}, reset},
		{"GET", "/", []string{"content-length", "5"}, reset},
		{"GET", "/", []string{"host", "other.test"}, reset},
		{"GET", "/", []string{":protocol", "websocket"}, reset},
		{"GET", "/ HTTP/1.1\r\nx-a: b", nil, reset},
		{"GET", "http://other.test/", nil, reset},
		{"GET /admin", "/", nil, reset},
		{"CONNECT", "/", nil, reset},
		{"HEAD", "/a b", nil, "1 :status=400 end"},
		{"GET", "/a b", nil, "1 :status=400"},
		{"GET", "/%zz", nil, "1 :status=400"},
		{"GET", "/", []string{"trailer", "content-length"}, "1 :status=400"},
		{"GET", "/", []string{"expect", "other"}, "1 :status=417"},
		{"GET", "/", []string{"x-a", strings.Repeat("a", 70<<10)}, "1 :status=431"},
		{"GET", "/", []string{"x-a", strings.Repeat("~", 140<<10)}, "goaway 0 ENHANCE_YOUR_CALM"},
	} {
		c := dialFrames(t, addr)
		c.open(test.method, test.path, test.fields...)
		if event := c.readEvent(); event != test.expected {
			t.Errorf("%q %q with %.80q received %q, expected %q", test.method, test.path, test.fields, event, test.expected)
		}
	}
	c := dialFrames(t, addr)
	c.writeFields(1, true, ":method", "GET", ":scheme", "http", ":path", "/")
	c.expect("1 :status=400", "1 data bad HTTP request: the request has 0 Host headers*")
	log.WaitForText(t, `the value of field \"x-a\" contains a control character`)
}

func TestHTTP2BodyMustMatchContentLength(t *testing.T) {
	for _, body := range []string{"a", "abc"} {
		started, readErrors := make(chan struct{}), make(chan error, 1)
		c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
			close(started)
			_, err := r.Body()
			readErrors <- err
		})})
		id := c.open("POST", "/", "content-length", "2")
		c.flush()
		testbed.Receive(t, started, "the handler")
		_ = c.WriteData(id, true, []byte(body))
		c.expect("1 reset PROTOCOL_ERROR")
		if err := testbed.Receive(t, readErrors, "the read"); err == nil || !strings.Contains(err.Error(), "than its content-length") {
			t.Errorf("reading %q returned %v, expected an error about its length", body, err)
		}
	}
}

func TestHTTP2RequestMayEndEarlyAfterResponse(t *testing.T) {
	// The access log delays the end of the request's task, which would discard the rest of the body unchecked.
	latch := testbed.NewLatch(t)
	defer latch.Open()
	c := serveFrames(t, &uwsgi.Server{
		Handler:   uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) { w.SetStatus(http.StatusUnauthorized) }),
		AccessLog: &uwsgi.AccessLog{Logger: slog.New(slog.NewTextHandler(latchedWriter{latch}, nil))},
	})
	id := c.open("POST", "/", "content-length", "2")
	c.expect("1 :status=401 end")
	_ = c.WriteData(id, true, nil)
	c.synchronize()
}

type latchedWriter struct{ latch *testbed.Latch }

func (w latchedWriter) Write(p []byte) (int, error) {
	w.latch.Wait()
	return len(p), nil
}

func TestHTTP2MaxHeaderValueCountAppliesToTrailers(t *testing.T) {
	c := serveFrames(t, uwsgi.NewServerFrom(&http.Server{MaxHeaderValueCount: 1, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
	})}))
	c.writeFields(c.open("POST", "/"), true, "x-a", "1")
	c.expect("1 :status=200 end")
	c.writeFields(c.open("POST", "/"), true, "x-a", "1", "x-a", "2")
	c.expect("3 reset PROTOCOL_ERROR")
}

func TestHTTP2MaxBodySize(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{MaxBodySize: 10, Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) { _, _ = io.Copy(io.Discard, r) })})
	c.writeBody(c.open("POST", "/"), 11)
	c.expect("1 :status=413 end")
}

func TestHTTP2WindowIsEnforced(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: newLatchedHandler(testbed.NewLatch(t))})
	id := c.open("POST", "/block")
	c.writeBody(id, 112<<10)
	c.synchronize()
	c.writeBody(id, 1)
	c.expect("1 reset FLOW_CONTROL_ERROR")
}

func TestHTTP2ResetStreamCountsUntilHandlerReturns(t *testing.T) {
	latch := testbed.NewLatch(t)
	s := &uwsgi.Server{HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 2}, Handler: newLatchedHandler(latch)}
	c := serveFrames(t, s)
	first, second := c.open("GET", "/block"), c.open("GET", "/block")
	c.open("GET", "/")
	c.expect("5 reset REFUSED_STREAM")
	testbed.WaitUntil(t, "both handlers", func() bool { return s.Stats().InFlight == 2 })
	_ = c.WriteRSTStream(first, http2.ErrCodeCancel)
	_ = c.WriteRSTStream(second, http2.ErrCodeCancel)
	_ = c.WriteRSTStream(c.open("GET", "/"), http2.ErrCodeCancel)
	c.open("GET", "/") // it waits
	c.open("GET", "/")
	c.expect("11 reset REFUSED_STREAM")
	c.synchronize()
	if stats := s.Stats(); stats.Requests != 0 || stats.InFlight != 2 {
		t.Fatalf("%d requests have ended and %d are running, expected 0 and 2", stats.Requests, stats.InFlight)
	}
	latch.Open()
	c.expect("9 :status=200", "9 data hello end")
}

func TestHTTP2FloodEndsConnectionAfterItsRequests(t *testing.T) {
	for name, writeFrames := range map[string]func(*frameClient){
		"resets":        func(c *frameClient) { _ = c.WriteRSTStream(c.open("GET", "/"), http2.ErrCodeCancel) },
		"stream errors": func(c *frameClient) { _ = c.WriteWindowUpdate(c.open("GET", "/"), 0) },
		"settings":      func(c *frameClient) { _ = c.WriteSettings() },
	} {
		t.Run(name, func(t *testing.T) {
			latch := testbed.NewLatch(t)
			var errorCount atomic.Int32
			countError := func(errorType string) {
				if errorType == "conn_enhance_your_calm" {
					errorCount.Add(1)
				}
			}
			addr, _ := startHTTP2Server(t, &uwsgi.Server{HTTP2: &http.HTTP2Config{CountError: countError}, Handler: newLatchedHandler(latch)})
			c := dialFrames(t, addr)
			c.open("GET", "/block")
			for range 3000 {
				writeFrames(c)
			}
			if event := c.skipTo("goaway"); !strings.HasSuffix(event, "ENHANCE_YOUR_CALM") {
				t.Fatalf("received %q", event)
			}
			latch.Open()
			c.skipTo("1 data hello end")
			c.skipTo("EOF")
			testbed.WaitUntil(t, "the call of CountError", func() bool { return errorCount.Load() == 1 })
		})
	}
}

func TestHTTP2CancellationsAmongResponsesAreNoFlood(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(*uwsgi.Response, *uwsgi.Request) {})})
	for range 100 {
		for range 50 {
			c.open("GET", "/")
			_ = c.WriteRSTStream(c.open("GET", "/"), http2.ErrCodeCancel)
		}
		for answeredCount := 0; answeredCount < 50; {
			var id int
			event := c.readEvent()
			if _, err := fmt.Sscanf(event, "%d :status=200 end", &id); err != nil {
				t.Fatalf("received %q", event)
			}
			if id%4 == 1 { // a cancelled one may be answered too
				answeredCount++
			}
		}
	}
}

func TestHTTP2UnreadControlFramesEndConnection(t *testing.T) {
	addr, log := startHTTP2Server(t, new(uwsgi.Server))
	c := dialFrames(t, addr)
	for range 20_000 {
		_ = c.WritePing(false, [8]byte{})
	}
	testbed.WaitUntil(t, "the server rejects the input", func() bool {
		_, _ = c.conn.Write(c.output.Bytes()) // it fails once the server has closed
		return strings.Contains(log.String(), "10001 control frames are queued")
	})
}

func TestHTTP2UnreadResponsesBlockHandlers(t *testing.T) {
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		w.AddHeader("X-Large", strings.Repeat("~", 200<<10)) // flow control does not apply to it
	})}
	c := serveFrames(t, s)
	const requestCount = 200
	for range requestCount {
		c.open("GET", "/")
	}
	c.flush()
	var stats uwsgi.Stats
	testbed.WaitUntil(t, "every handler has started", func() bool {
		stats = s.Stats()
		return stats.InFlight+int(stats.Requests) >= requestCount
	})
	if stats.InFlight < requestCount/2 {
		t.Fatalf("only %d of %d handlers are blocked", stats.InFlight, requestCount)
	}
	for range requestCount {
		if event := c.readEvent(); !strings.HasSuffix(event, ":status=200 end") {
			t.Fatalf("received %q", event)
		}
	}
}

func TestHTTP2ClosedWindowTimesOut(t *testing.T) {
	writeErrors := make(chan error, 2)
	addr, _ := startHTTP2Server(t, &uwsgi.Server{WriteTimeout: 100 * time.Millisecond, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		_, err := w.Write(make([]byte, 1<<20))
		writeErrors <- err
	})})
	for _, streamWindow := range []uint32{0, 1 << 20} { // the second exhausts the connection's
		c := dialFrames(t, addr, http2.Setting{ID: http2.SettingInitialWindowSize, Val: streamWindow})
		c.open("GET", "/")
		c.skipTo("1 reset INTERNAL_ERROR")
		if err := testbed.Receive(t, writeErrors, "the write"); !errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(err.Error(), "window stayed closed") {
			t.Fatalf("the write returned %v, expected a timeout that names the window", err)
		}
		c.synchronize()
	}
}

func TestHTTP2IncompleteHeaderBlockTimesOut(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{HeadTimeout: 300 * time.Millisecond})
	_ = c.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}})
	c.expect("EOF")
}

func TestHTTP2HeadTimeoutDoesNotApplyToPartialData(t *testing.T) {
	s := &uwsgi.Server{HeadTimeout: 200 * time.Millisecond, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) { _, _ = io.Copy(w, r) })}
	c := serveFrames(t, s)
	_ = c.WriteData(c.open("POST", "/"), true, []byte("ab"))
	testbed.Send(t, c.conn, c.output.Next(c.output.Len()-1))
	time.Sleep(2 * s.HeadTimeout)
	c.expect("1 :status=200", "1 data ab end")
}

func TestHTTP2ConnectionErrorDoesNotWaitForHandlers(t *testing.T) {
	s := &uwsgi.Server{Handler: newLatchedHandler(testbed.NewLatch(t))}
	c := serveFrames(t, s)
	c.open("GET", "/block")
	c.flush()
	testbed.WaitUntil(t, "the handler runs", func() bool { return s.Stats().InFlight == 1 })
	_ = c.WriteData(0, false, nil)
	c.expect("goaway 1 PROTOCOL_ERROR", "EOF")
}

func TestHTTP2IdleStreamsReserveLittle(t *testing.T) {
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		_, _ = io.CopyN(io.Discard, r, 8<<10)
		_ = w.Flush()
		<-r.Context().Done()
	})}
	c := serveFrames(t, s)
	for range 100 {
		id := c.open("POST", "/")
		c.writeBody(id, 8<<10)
		c.expect(fmt.Sprint(id, " :status=200"))
	}
	if reserved := s.ReservedBytes(); reserved != 0 {
		t.Fatalf("%d bytes are reserved with no unread input", reserved)
	}
}

func TestHTTP2UnreadInputStaysWithinMaxMemory(t *testing.T) {
	const maxMemory, streamCount = 1 << 20, 40
	latch := testbed.NewLatch(t)
	s := &uwsgi.Server{MaxMemory: maxMemory, Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) == "/block" {
			latch.Wait()
		}
		_, _ = io.Copy(io.Discard, r)
	})}
	addr, _ := startHTTP2Server(t, s)
	c := dialFrames(t, addr)
	for range streamCount {
		c.open("POST", "/block")
	}
	for id := uint32(1); id <= c.lastID; id += 2 {
		c.writeBody(id, 100<<10)
		_ = c.WriteData(id, true, nil)
	}
	c.synchronize()
	if reserved := s.ReservedBytes(); reserved < maxMemory/2 || reserved > maxMemory {
		t.Fatalf("%d bytes are reserved, expected nearly %d", reserved, maxMemory)
	}
	// Another client's upload is only slower.
	target := httpTarget{url: "http://" + addr.String(), client: testbed.NewHTTP2Client(t, nil)}
	target.do(t, "POST", "/", strings.NewReader(strings.Repeat("a", 4<<20))).expect(t, http.StatusOK, "")
	latch.Open()
	statusCounts := map[string]int{}
	for range streamCount {
		statusCounts[strings.Fields(c.readEvent())[1]]++
	}
	if statusCounts[":status=200"] == 0 || statusCounts[":status=200"]+statusCounts[":status=503"] != streamCount || statusCounts[":status=503"] < 30 {
		t.Fatalf("the statuses are %v, expected up to 10 of 200 and the rest 503", statusCounts)
	}
	testbed.WaitUntil(t, "the release of all memory", func() bool { return s.ReservedBytes() == 0 })
}

func TestHTTP2ExpandingHeadersStayWithinMaxMemory(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{MaxMemory: 1 << 20, Handler: newLatchedHandler(testbed.NewLatch(t))})
	var fields []string
	for range 15 { // each repetition takes one byte
		fields = append(fields, "x-a", strings.Repeat("a", 4000))
	}
	for range 20 {
		c.open("GET", "/block", fields...)
	}
	c.expect("35 reset REFUSED_STREAM")
}

// sendFrameScript turns script into frames that are often valid, and requires that the server then releases everything.
func sendFrameScript(t *testing.T, s *uwsgi.Server, addr net.Addr, script []byte) {
	c := dialFrames(t, addr)
	c.ReadMetaHeaders = nil // hpack rejects two table size updates in one block, which RFC 7541 allows
	for ; len(script) >= 3; script = script[3:] {
		id, value := c.lastID-min(2*uint32(script[1]%4), c.lastID&^1), uint32(script[2])
		switch operation := script[0] % 32; {
		case operation < 8 || c.lastID == 0:
			c.open([]string{"GET", "POST", "POST", "HEAD"}[value%4], "/")
		case operation < 18:
			_ = c.WriteDataPadded(id, value%4 == 0, make([]byte, value*60), make([]byte, value%3))
		case operation < 21:
			_ = c.WriteRSTStream(id, http2.ErrCodeCancel)
		case operation < 26:
			_ = c.WriteWindowUpdate(id*(value%2), 1+value*value)
		case operation < 28:
			c.writeFields(id, value%8 != 0, "x-trailer", "a")
		case operation < 31:
			_ = c.WriteSettings(http2.Setting{ID: []http2.SettingID{http2.SettingHeaderTableSize, http2.SettingInitialWindowSize}[value%2], Val: value * 16})
		default:
			_ = c.WriteRawFrame(http2.FrameType(script[1]%11), http2.Flags(value), id, script[:min(len(script), int(value%10))])
		}
		if value%5 == 0 {
			c.flush()
		}
	}
	c.flush()
	testbed.RequireNoError(t, c.conn.CloseWrite())
	c.skipTo("EOF")
	testbed.RequireNoError(t, c.conn.Close())
	testbed.WaitUntil(t, "the release of the connection", func() bool { return s.Stats().Conns == 0 })
	if stats := s.Stats(); stats.InFlight != 0 || stats.Panics != 0 || stats.Dispatcher.Panics != 0 || s.ReservedBytes() != 0 {
		t.Fatalf("%d bytes are reserved, and the statistics are %+v", s.ReservedBytes(), stats)
	}
}

func newEchoServer() *uwsgi.Server {
	return &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		_ = w.Flush()
		_, _ = io.Copy(w, r)
	})}
}

func TestHTTP2RandomFramesLeakNothing(t *testing.T) {
	testbed.CheckLeaks(t)
	s, random, script := newEchoServer(), rand.NewChaCha8([32]byte{1}), make([]byte, 150)
	addr, _ := startHTTP2Server(t, s)
	for range 200 {
		_, _ = random.Read(script)
		sendFrameScript(t, s, addr, script)
	}
}

func FuzzHTTP2Connection(f *testing.F) {
	f.Add([]byte{0, 0, 1, 9, 0, 4, 22, 0, 1, 19, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newEchoServer()
		addr, _ := startHTTP2Server(t, s)
		sendFrameScript(t, s, addr, script[:min(len(script), 300)])
	})
}
