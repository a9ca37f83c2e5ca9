package uwsgi_test

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

var (
	expiredDeadline = time.Unix(1, 0)
	discardLog      = log.New(io.Discard, "", 0)
)

func TestResponseWireFormat(t *testing.T) {
	for expected, h := range map[string]func(w *uwsgi.Response){
		"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n": func(*uwsgi.Response) {},
		"HTTP/1.1 404 Not Found\r\nA: 1\r\nContent-Length: 2\r\n\r\nno": func(w *uwsgi.Response) {
			_, _ = w.WriteString("no")
			w.SetStatus(http.StatusNotFound)
			w.SetStatus(http.StatusEarlyHints)
			w.AddHeader("A", "1")
		},
		"HTTP/1.1 204 No Content\r\n\r\n": func(w *uwsgi.Response) {
			_, _ = w.WriteString("dropped")
			w.AddHeader("Content-Length", "7")
			w.SetStatus(http.StatusNoContent)
		},
		"HTTP/1.1 200 OK\r\nA: x  B: y z\r\nContent-Length: 0\r\n\r\n": func(w *uwsgi.Response) {
			w.AddHeader("A", "x\r\nB: y\x00z")
			w.AddHeader("B: y\r\nC", "z")
			w.AddHeader("", "z")
			w.AddHeader("transfer-encoding", "a b")
			w.AddHeader("Content-Length", "-1")
		},
		"HTTP/1.1 200 OK\r\nX-Accel-Buffering: yes\r\n\r\nab": func(w *uwsgi.Response) {
			w.AddHeader("X-Accel-Buffering", "yes")
			_, _ = w.WriteString("a")
			_ = w.Flush()
			w.AddHeader("Late", "1")
			w.SetStatus(http.StatusTeapot)
			_, _ = w.WriteString("b")
		},
	} {
		c := dialAndSend(t, serveNative(t, "unix", func(w *uwsgi.Response, _ *uwsgi.Request) { h(w) }), newGetPacket("/"))
		testbed.Expect(t, c, expected)
		testbed.ExpectEOF(t, c)
	}
	c := dialAndSend(t, serveNative(t, "unix", writeHello), newGetPacket("/", "REQUEST_METHOD", "HEAD"))
	testbed.Expect(t, c, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
	testbed.ExpectEOF(t, c)
}

func TestPanicAndGoexitGet500AndLeakNoWorker(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		d := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 2})
		// A request is in flight until shortly after its response is sent, so the default of 1 could shed the next.
		addr, _ := startServer(t, network, &uwsgi.Server{Dispatcher: d, MaxInFlight: -1, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			writeHello(w, r)
			switch string(r.Path()) {
			case "/panic":
				panic(errors.New("boom"))
			case "/goexit":
				runtime.Goexit()
			case "/status":
				w.SetStatus(42)
			}
		})})
		for range 5 {
			for _, path := range []string{"/panic", "/goexit", "/status"} {
				roundTrip(t, addr, newGetPacket(path)).expect(t, http.StatusInternalServerError, "Internal Server Error")
			}
		}
		roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "hello")
	})
}

func TestErrAbortHandlerIsNotLogged(t *testing.T) {
	addr, log := startServer(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(*uwsgi.Response, *uwsgi.Request) { panic(http.ErrAbortHandler) })})
	testbed.ExpectReset(t, dialAndSend(t, addr, newGetPacket("/")))
	if log.String() != "" {
		t.Fatalf("it logged %s", log)
	}
}

func TestWriteTimeoutResetsConn(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		results := make(chan error, 1)
		addr, _ := startServer(t, network, &uwsgi.Server{WriteTimeout: 30 * time.Millisecond, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
			_, err := w.Write(make([]byte, 32<<20))
			results <- err
		})})
		c := dialAndSend(t, addr, newGetPacket("/"))
		expectError(t, results, os.ErrDeadlineExceeded)
		testbed.ExpectReset(t, c)
	})
}

func TestHijackedConnectionOutlivesItsHandler(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		conns := make(chan net.Conn, 1)
		addr := serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			path := r.Path()
			w.SetStatus(http.StatusSwitchingProtocols)
			conn, err := w.Hijack()
			if _, timedOut := w.WriteString("x"); err != nil || !errors.Is(timedOut, http.ErrHijacked) {
				t.Errorf("Hijack gave %v, and a later write %v", err, timedOut)
			}
			_, _ = io.CopyN(conn, conn, int64(len("early, later")))
			_, _ = conn.Write(path)
			conns <- conn
		})
		c := dialAndSend(t, addr, newGetPacket("/kept")+"early, ")
		testbed.Expect(t, c, "HTTP/1.1 101 Switching Protocols\r\n\r\nearly, ")
		testbed.Send(t, c, "later")
		testbed.Expect(t, c, "later/kept")
		conn := testbed.Receive(t, conns, "the handler")
		testbed.Send(t, c, "after")
		testbed.Expect(t, conn, "after")
		testbed.RequireNoError(t, conn.Close())
		testbed.ExpectEOF(t, c)
	})
}

func flushFiveParts(w http.ResponseWriter) {
	for range 5 {
		startStream(w)
	}
}

func TestFlushedBytesSurviveAbortAndExit(t *testing.T) {
	expectFiveParts := func(t *testing.T, c net.Conn) {
		t.Helper()
		received, _ := io.ReadAll(c) // it ends with a reset
		if count := strings.Count(string(received), "part"); count != 5 {
			t.Fatalf("%d parts arrived, expected 5: %q", count, received)
		}
	}
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, _ := p.serve(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			flushFiveParts(w)
			panic(http.ErrAbortHandler)
		}))})
		for range 3 {
			expectFiveParts(t, dialAndSend(t, addr, p.formatHeader("/", 0)))
		}
	})
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		_, addr := testbed.StartChild(t, "exit after flush", network)
		expectFiveParts(t, dialAndSend(t, addr, newGetPacket("/")))
	})
}

func TestAbortWaitsUntilPeerHasReadOutput(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports unread output")
	}
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		server := &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(abortAfterFlush))}
		addr, _ := startServer(t, network, server)
		lateReader := dialAndSend(t, addr, newGetPacket("/"))
		testbed.Expect(t, lateReader, "HTTP/1.1 200")
		for range 2 { // each takes as long as the delay of a reset
			testbed.ExpectReset(t, dialAndSend(t, addr, newGetPacket("/")))
		}
		testbed.Send(t, lateReader, "x") // it fails after a reset
		testbed.ExpectReset(t, lateReader)
	})
}

func TestManyTrailersAreAllSent(t *testing.T) {
	const count = 40_000
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for i := range count {
			w.Header().Add("Trailer", "X-"+strconv.Itoa(i))
		}
		w.WriteHeader(http.StatusOK)
		for i := range count {
			w.Header().Set("X-"+strconv.Itoa(i), "value")
		}
	}))})
	received, err := io.ReadAll(dialAndSend(t, addr, formatRequest("GET", "/", "Connection: close\r\n\r\n")))
	if got := strings.Count(string(received), ": value\r\n"); got != count || err != nil {
		t.Fatalf("%d trailers arrived with error %v, expected %d", got, err, count)
	}
}
