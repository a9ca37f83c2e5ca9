package uwsgi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func newHTTP2Target(t *testing.T, s *uwsgi.Server) httpTarget {
	t.Helper()
	addr, _ := startHTTP2Server(t, s)
	return httpTarget{url: "http://" + addr.String(), client: testbed.NewHTTP2Client(t, nil)}
}

// newLatchedHandler answers "hello", after waiting for latch if the path is /block.
func newLatchedHandler(latch *testbed.Latch) uwsgi.HandlerFunc {
	return func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) == "/block" {
			latch.Wait()
		}
		writeHello(w, r)
	}
}

func TestHTTP2NativeRequestHasVariables(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		fmt.Fprintf(w, "%s %s %s|%s|%s|%s|%s", r.Method(), r.Path(), r.Query(), r.Header("Cookie"), r.Var("HTTP_HOST"), r.Var("SERVER_PROTOCOL"), r.Var("REMOTE_ADDR"))
	})})
	c.open("GET", "/a/../b%20c?d", "cookie", "x=1", "x-between", "1", "cookie", "y=2")
	c.expect("1 :status=200", "1 data GET /b c d|x=1; y=2|example.test|HTTP/2.0|127.0.0.1 end")
}

func TestHTTP2SharesPortWithHTTP1(t *testing.T) {
	addr, _ := startHTTP2Server(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)})
	for _, request := range []string{"POST / HTTP/1.0\r\n\r\n", http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"} {
		conn := testbed.Dial(t, addr)
		for i := range len(request) { // the first byte does not tell the protocol
			testbed.Send(t, conn, request[i:i+1])
			runtime.Gosched()
		}
		var start [4]byte
		_, err := io.ReadFull(conn, start[:])
		testbed.RequireNoError(t, err)
		if isHTTP1 := string(start[:]) == "HTTP"; isHTTP1 != strings.HasPrefix(request, "POST") {
			t.Errorf("the response to %q starts with %q", request, start)
		}
	}
}

func TestHTTP2ConcurrentBodiesStayIntact(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		testbed.CheckLeaks(t)
		s := &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))}
		target := newHTTP2Target(t, s)
		target.client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerConnection: 100 << 10, MaxReceiveBufferPerStream: 70 << 10}
		target.do(t, "GET", "/", nil)
		var group sync.WaitGroup
		for i := range 40 {
			group.Go(func() {
				payload := string(testbed.NewPayload(i, i*i*i*30))
				response, err := target.client.Post(target.url, "", strings.NewReader(payload))
				if err != nil {
					t.Error(err)
					return
				}
				defer response.Body.Close()
				if body, err := io.ReadAll(response.Body); err != nil || string(body) != payload {
					t.Errorf("received %d bytes and %v, expected the request's %d", len(body), err, len(payload))
				}
			})
		}
		group.Wait()
		testbed.WaitUntil(t, "the release of all memory", func() bool { return s.ReservedBytes() == 0 })
		if stats := s.Stats(); stats.Accepted != 1 {
			t.Errorf("%d connections were accepted, expected 1", stats.Accepted)
		}
	})
}

func TestHTTP2BlockedStreamDelaysNoOther(t *testing.T) {
	latch := testbed.NewLatch(t)
	c := serveFrames(t, &uwsgi.Server{Handler: newLatchedHandler(latch)})
	for range 20 { // none reads its body
		c.writeBody(c.open("POST", "/block"), 112<<10)
	}
	id := c.open("POST", "/")
	_ = c.WriteData(id, true, []byte("body"))
	c.expect("41 :status=200", "41 data hello end")
}

func TestHTTP2FramesAreHandledAtWorkerLimit(t *testing.T) {
	d := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1})
	started := make(chan struct{}, 1)
	c := serveFrames(t, &uwsgi.Server{Dispatcher: d, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Method()) == "POST" {
			started <- struct{}{}
			body, _ := r.Body()
			_, _ = w.Write(body)
			_ = w.Flush()
			<-r.Context().Done()
		}
	})}, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 2})
	c.open("GET", "/")
	id := c.open("POST", "/")
	c.open("GET", "/")
	c.expect("1 :status=200 end")
	testbed.Receive(t, started, "the second handler")
	c.synchronize()
	_ = c.WriteData(id, true, []byte("abcd"))
	c.expect("3 :status=200", "3 data ab")
	_ = c.WriteWindowUpdate(id, 2)
	c.expect("3 data cd")
	_ = c.WriteRSTStream(id, http2.ErrCodeCancel)
	c.expect("5 :status=200 end")
}

func TestHTTP2ResponsesOfOneReadShareOneWrite(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(*uwsgi.Response, *uwsgi.Request) {})})
	// A preemption or a garbage collection may split a batch, so one round is enough.
	const streamCount, roundCount = 32, 20
	for range roundCount {
		for range streamCount {
			c.open("GET", "/")
		}
		c.flush()
		readCount := 0
		for frameCount, buffer := 0, make([]byte, 64<<10); frameCount < streamCount; readCount++ {
			n, err := c.conn.Read(buffer)
			testbed.RequireNoError(t, err)
			for frames := buffer[:n]; len(frames) > 0; frames = frames[9+int(frames[2]):] {
				frameCount++
			}
		}
		if readCount == 1 {
			return
		}
	}
	t.Fatalf("none of %d rounds of %d responses arrived in one read", roundCount, streamCount)
}

func TestHTTP2ResetCancelsContextAndIsLogged(t *testing.T) {
	started, readErrors := make(chan struct{}), make(chan error, 1)
	s := &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(started)
		<-r.Context().Done()
		_, err := io.ReadAll(r.Body)
		readErrors <- err
	}))}
	c := serveFrames(t, s)
	id := c.open("POST", "/")
	c.flush()
	testbed.Receive(t, started, "the handler")
	_ = c.WriteRSTStream(id, http2.ErrCodeCancel)
	_ = c.WriteRSTStream(c.open("GET", "/"), http2.ErrCodeCancel) // its handler would close started again
	c.flush()
	if err := testbed.Receive(t, readErrors, "the read"); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the read returned %v, expected io.ErrUnexpectedEOF", err)
	}
	testbed.WaitUntil(t, "both outcomes", func() bool { return s.Stats().Left == 2 })
	c.synchronize()
}

func TestHTTP2AccessLogAndStats(t *testing.T) {
	s := &uwsgi.Server{AccessLog: new(uwsgi.AccessLog), Handler: uwsgi.HandlerFunc(writeHello)}
	addr, log := startHTTP2Server(t, s)
	c := dialFrames(t, addr)
	c.open("GET", "/logged")
	c.expect("1 :status=200", "1 data hello end")
	log.WaitForText(t, "method=GET path=/logged remote=127.0.0.1 status=200 bytes=5")
	if stats := s.Stats(); stats.ByClass[2] != 1 || stats.BytesOut != 5 || stats.Conns != 1 {
		t.Fatalf("the statistics are %+v", stats)
	}
}

func TestHTTP2InformationalResponsesAndTrailers(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		_, _ = io.Copy(w, r.Body)
		w.Header().Set(http.TrailerPrefix+"X-Echo", r.Trailer.Get("X-Sum")+"\r\n")
	}))})
	id := c.open("POST", "/", "expect", "100-continue", "trailer", "x-sum")
	c.expect("1 :status=103", "1 :status=100")
	_ = c.WriteData(id, false, []byte("hi"))
	c.writeFields(id, true, "x-sum", "7")
	c.expect("1 :status=200", "1 data hi", "1 x-echo=7 end")

	id = c.open("POST", "/", "x-forwarded-for", "192.0.2.1") // nginx fails on a 1xx
	_ = c.WriteData(id, true, nil)
	c.expect("3 :status=200")
}

func TestHTTP2EarlyResponseEndsUpload(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)})
	id := c.open("POST", "/", "expect", "100-continue")
	c.expect("1 :status=200", "1 data hello end", "1 reset NO_ERROR")
	c.writeBody(id, 100) // it was in transit
	c.writeFields(id, true, "x-sum", "7")
	c.synchronize()
}

func TestHTTP2FailedHandlerEndsOnlyItsStream(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/streamed":
			startStream(w)
		case "/short":
			w.Header().Set("Content-Length", "9")
			_, _ = io.WriteString(w, "part")
			return
		case "/upgrade":
			if _, _, err := http.NewResponseController(w).Hijack(); errors.Is(err, http.ErrNotSupported) {
				w.WriteHeader(http.StatusSwitchingProtocols)
			}
			return
		case "/goexit":
			runtime.Goexit()
		}
		panic("expected")
	}))})
	for _, test := range [][]string{
		{"/", "1 :status=500", "1 data Internal Server Error\n end"},
		{"/goexit", "3 :status=500", "3 data Internal Server Error\n end"},
		{"/streamed", "5 :status=200", "5 data part", "5 reset INTERNAL_ERROR"},
		{"/short", "7 :status=200", "7 data part", "7 reset INTERNAL_ERROR"},
		{"/upgrade", "9 reset HTTP_1_1_REQUIRED"},
	} {
		c.open("GET", test[0])
		c.expect(test[1:]...)
	}
}

func TestHTTP2RequestTimeout(t *testing.T) {
	latch := testbed.NewLatch(t)
	c := serveFrames(t, &uwsgi.Server{RequestTimeout: 200 * time.Millisecond, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/streamed" {
			startStream(w)
		}
		latch.Wait()
	}))})
	c.open("POST", "/")
	c.expect("1 :status=504", "1 data Gateway Timeout\n end", "1 reset NO_ERROR")
	c.open("GET", "/streamed")
	c.expect("3 :status=200", "3 data part", "3 reset INTERNAL_ERROR")
}

func TestHTTP2BodyTimeoutExemptsDuplexStream(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{BodyTimeout: 50 * time.Millisecond, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) == "/duplex" {
			_ = w.Flush()
		}
		body, _ := r.Body()
		_, _ = w.Write(body)
	})})
	duplexID := c.open("POST", "/duplex")
	c.expect("1 :status=200")
	c.open("POST", "/")
	c.expect("3 :status=408 end", "3 reset NO_ERROR")
	_ = c.WriteData(duplexID, true, []byte("late"))
	c.expect("1 data late end")
}

func TestHTTP2DeadlinesInterruptBlockedCalls(t *testing.T) {
	results := make(chan error, 2)
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		time.AfterFunc(10*time.Millisecond, func() { _ = controller.SetReadDeadline(time.Now()) })
		_, _ = io.ReadAll(r.Body)
		_ = controller.SetReadDeadline(time.Time{}) // the error is permanent
		_, err := io.ReadAll(r.Body)
		results <- err
		time.AfterFunc(10*time.Millisecond, func() { _ = controller.SetWriteDeadline(time.Now()) })
		_, err = w.Write(make([]byte, 1<<20))
		results <- err
	}))})
	c.open("POST", "/")
	c.skipTo("1 reset INTERNAL_ERROR")
	for _, call := range []string{"the read", "the write"} {
		if err := testbed.Receive(t, results, call); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s returned %v, expected os.ErrDeadlineExceeded", call, err)
		}
	}
}

func TestHTTP2ReadDeadlineKeepsCompleteBody(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now())
		_, _ = io.Copy(w, r.Body)
	}))})
	_ = c.WriteData(c.open("POST", "/"), true, []byte("body"))
	c.expect("1 :status=200", "1 data body end")
}

// httputil.ReverseProxy and grpc-go's ServeHTTP depend on this.
func TestHTTP2BodyCloseInterruptsRead(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		readErrors := make(chan error)
		go func() {
			_, err := r.Body.Read(make([]byte, 1))
			readErrors <- err
		}()
		for !uwsgi.IsReadingBody(r) {
			runtime.Gosched()
		}
		_ = r.Body.Close()
		fmt.Fprint(w, <-readErrors)
	}))})
	c.open("POST", "/")
	c.expect("1 :status=200", "1 data "+http.ErrBodyReadAfterClose.Error()+" end")
}

func TestHTTP2StreamsTakeTurnsOnConnectionWindow(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		_, _ = w.Write(make([]byte, 1<<20))
	})}, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	c.open("GET", "/")
	c.open("GET", "/")
	for receivedBytes, headerCount := 0, 0; receivedBytes < 65535 || headerCount < 2; { // the whole window
		if _, data, isData := strings.Cut(c.readEvent(), " data "); isData {
			receivedBytes += len(data)
		} else {
			headerCount++
		}
	}
	turnCounts := map[byte]int{}
	for range 20 {
		_ = c.WriteWindowUpdate(0, 1)
		turnCounts[c.readEvent()[0]]++
	}
	if turnCounts['1'] < 5 || turnCounts['3'] < 5 {
		t.Fatalf("the streams had %d and %d of 20 turns", turnCounts['1'], turnCounts['3'])
	}
}

func TestHTTP2ShutdownWaitsForDelivery(t *testing.T) {
	t.Parallel()
	const size = 1 << 20 // it fits the server's socket buffer, and not the client's
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) { _, _ = w.Write(make([]byte, size)) })}
	c := serveFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize, Val: size})
	_ = c.WriteWindowUpdate(0, size)
	c.open("GET", "/")
	c.expect("1 :status=200")
	go func() { _ = s.Shutdown(t.Context()) }()
	time.Sleep(2500 * time.Millisecond) // longer than the GOAWAY frames and an idle linger take
	_ = c.WriteWindowUpdate(0, 1)
	c.skipTo("1 data  end")
}

func TestHTTP2ShutdownLosesNoRequest(t *testing.T) {
	testbed.CheckLeaks(t)
	latch := testbed.NewLatch(t)
	s := &uwsgi.Server{Handler: newLatchedHandler(latch)}
	c := serveFrames(t, s)
	c.open("GET", "/block")
	c.synchronize()
	shutdownErr := make(chan error, 1)
	go func() { shutdownErr <- s.Shutdown(t.Context()) }()
	c.expect("goaway 2147483647 NO_ERROR")
	c.open("GET", "/block") // it was in transit
	c.expect("goaway 3 NO_ERROR")
	c.open("GET", "/")
	c.expect("5 reset REFUSED_STREAM")
	latch.Open()
	events := []string{c.readEvent(), c.readEvent(), c.readEvent(), c.readEvent()}
	if !slices.Contains(events, "1 data hello end") || !slices.Contains(events, "3 data hello end") {
		t.Fatalf("received %q, expected both responses", events)
	}
	c.expect("EOF")
	testbed.RequireNoError(t, c.conn.Close())
	testbed.RequireNoError(t, testbed.Receive(t, shutdownErr, "Shutdown"))
}

func TestHTTP2ShutdownWaitsForHandlerOfClosedConnection(t *testing.T) {
	latch, disconnected := testbed.NewLatch(t), make(chan struct{})
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
		<-r.Context().Done()
		close(disconnected)
		latch.Wait()
	})}
	c := serveFrames(t, s)
	c.open("GET", "/")
	c.flush()
	testbed.RequireNoError(t, c.conn.Close())
	testbed.Receive(t, disconnected, "the cancellation")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := s.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Shutdown returned %v while the handler ran", err)
	}
	latch.Open()
	testbed.RequireNoError(t, s.Shutdown(t.Context()))
}

func TestHTTP2CloseCancelsHandlers(t *testing.T) {
	cancelled := make(chan struct{})
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		_ = w.Flush()
		<-r.Context().Done()
		close(cancelled)
	})}
	c := serveFrames(t, s)
	c.open("GET", "/")
	c.expect("1 :status=200")
	testbed.RequireNoError(t, s.Close())
	testbed.Receive(t, cancelled, "the cancellation")
	testbed.ExpectClosed(t, c.conn)
}

func TestHTTP2ConnectionEndsGracefully(t *testing.T) {
	latch := testbed.NewLatch(t)
	closingHandler := uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) { w.AddHeader("Connection", "close") })
	for name, s := range map[string]*uwsgi.Server{
		"IdleTimeout":          {IdleTimeout: 300 * time.Millisecond, Handler: newLatchedHandler(latch)},
		"Connection: close":    {Handler: closingHandler},
		"SetKeepAlivesEnabled": {Handler: uwsgi.HandlerFunc(writeHello)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := serveFrames(t, s)
			c.open("GET", "/block")
			switch name {
			case "IdleTimeout": // it does not apply to a connection with a handler
				c.flush()
				time.AfterFunc(2*s.IdleTimeout, latch.Open)
				c.expect("1 :status=200")
			case "SetKeepAlivesEnabled":
				c.expect("1 :status=200")
				s.SetKeepAlivesEnabled(false)
			}
			c.skipTo("goaway 2147483647 NO_ERROR")
			c.skipTo("goaway 1 NO_ERROR")
			c.expect("EOF")
		})
	}
}

func TestHTTP2PingClosesDeadConnection(t *testing.T) {
	c := serveFrames(t, &uwsgi.Server{HTTP2: &http.HTTP2Config{SendPingTimeout: 100 * time.Millisecond, PingTimeout: 500 * time.Millisecond}})
	c.expect("ping liveness")
	_ = c.WritePing(true, [8]byte([]byte("liveness")))
	c.expect("ping liveness", "EOF")
}

func TestHTTP2ConnStateAndConnContext(t *testing.T) {
	type contextKey struct{}
	states := make(chan http.ConnState, 8)
	c := serveFrames(t, &uwsgi.Server{
		ConnState: func(_ net.Conn, state http.ConnState) { states <- state },
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, contextKey{}, "value")
		},
		Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) { fmt.Fprint(w, r.Context().Value(contextKey{})) }),
	})
	c.open("GET", "/")
	c.expect("1 :status=200", "1 data value end")
	testbed.RequireNoError(t, c.conn.Close())
	for _, expected := range []http.ConnState{http.StateNew, http.StateActive, http.StateIdle, http.StateActive, http.StateIdle, http.StateClosed} {
		if state := testbed.Receive(t, states, "a state"); state != expected {
			t.Fatalf("the state is %v, expected %v", state, expected)
		}
	}
}

func TestHTTP2IdleConnectionsHoldNoGoroutine(t *testing.T) {
	addr, _ := startHTTP2Server(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)})
	const connCount = 200
	before := runtime.NumGoroutine()
	for range connCount {
		c := dialFrames(t, addr)
		c.open("GET", "/")
		c.expect("1 :status=200", "1 data hello end")
	}
	if added := runtime.NumGoroutine() - before; added > connCount/10 {
		t.Fatalf("%d idle connections added %d goroutines", connCount, added)
	}
}

func TestHTTP2NativeRequestAllocatesNothing(t *testing.T) {
	testbed.SkipUnderRace(t)
	c := serveFrames(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		w.AddHeader("Content-Type", "text/plain")
		writeHello(w, r)
	})})
	c.open("GET", "/path")
	c.expect("1 :status=200", "1 data hello end")
	c.open("GET", "/path") // its fields are in the table now
	request, response := c.output.Bytes(), make([]byte, 256)
	if allocations := testing.AllocsPerRun(100, func() {
		testbed.Send(t, c.conn, request)
		_, err := c.conn.Read(response)
		testbed.RequireNoError(t, err)
		request[8] += 2 // the stream ID
	}); allocations > 0 {
		t.Fatalf("a request made %v allocations, expected none", allocations)
	}
}
