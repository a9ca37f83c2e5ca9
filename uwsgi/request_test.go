package uwsgi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/internal/uwsgiwire"
	"github.com/baton/baton/uwsgi"
)

func TestNativeVariables(t *testing.T) {
	addr := serveNative(t, "unix", func(w *uwsgi.Response, r *uwsgi.Request) {
		fmt.Fprintf(w, "%s|%s|%s|%s|%s|%s|%t|%t|", r.Method(), r.Query(), r.Var("A"), r.Header("cookie"), r.Header("X-List"),
			r.Header("Content-Type"), r.Var("HTTP_PROXY") == nil, r.Var("EMPTY") == nil)
		for name := range r.Vars() {
			fmt.Fprintf(w, "%s ", name)
		}
	})
	roundTrip(t, addr, encodePacket("A", "1", "HTTP_COOKIE", "a=1", "HTTP_X_LIST", "x", "A", "2", "HTTP_COOKIE", "b=2", "HTTP_X_LIST", "y",
		"HTTP_PROXY", "evil", "CONTENT_TYPE", "a/b", "HTTP_CONTENT_TYPE", "a/b", "QUERY_STRING", "q=%20", "EMPTY", "")).
		expect(t, http.StatusOK, "|q=%20|2|a=1; b=2|x, y|a/b|true|false|A HTTP_COOKIE HTTP_X_LIST A HTTP_COOKIE HTTP_X_LIST CONTENT_TYPE QUERY_STRING EMPTY ")
	roundTrip(t, addr, encodePacket()).expect(t, http.StatusOK, "||||||true|true|")
}

func TestPathIsSameBehindEveryFrontEnd(t *testing.T) {
	addr := serveNative(t, "unix", func(w *uwsgi.Response, r *uwsgi.Request) {
		fmt.Fprintf(w, "[%s]", r.Path())
		uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "[%s]", r.URL.Path) })).ServeUWSGI(w, r)
	})
	const cgi = "GATEWAY_INTERFACE"
	for request, expected := range map[string]string{
		newGetPacket("/app/x", "SCRIPT_NAME", "/app"):                                     "/app/x", // nginx
		newGetPacket("/x", "SCRIPT_NAME", "/app", cgi, "CGI/1.1"):                         "/app/x", // Apache and lighttpd
		newGetPacket("/", "SCRIPT_NAME", "/app/", cgi, "CGI/1.1"):                         "/app/",  // Apache, at the mount's root
		newGetPacket("/app/app", "SCRIPT_NAME", "/app", cgi, "CGI/1.1"):                   "/app/app/app",
		encodePacket("REQUEST_METHOD", "GET", "SCRIPT_NAME", "/app", cgi, "CGI/1.1"):      "/app", // lighttpd
		"\x1e" + newGetPacket("/app/x", "SCRIPT_NAME", "/app", cgi, "CGI/1.1")[1:]:        "/app/x",
		newGetPacket("/", "SCRIPT_NAME", "/app", cgi, "CGI/1.1", "REQUEST_URI", "/app?q"): "/app",  // Apache, with no slash
		newGetPacket("/", "SCRIPT_NAME", "/app", cgi, "CGI/1.1", "REQUEST_URI", "/app/"):  "/app/", // lighttpd
	} {
		roundTrip(t, addr, request).expect(t, http.StatusOK, "["+expected+"]["+expected+"]")
	}
}

func TestHostSchemeAndAddress(t *testing.T) {
	addr := serveHandler(t, "unix", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<%s %t %s %s %v>", r.Host, r.TLS != nil, r.RemoteAddr, r.Proto, r.Header)
	})
	for expected, vars := range map[string][]string{
		"<h:81 false 192.0.2.1:5 HTTP/2.0 map[]>": {"HTTP_HOST", "h:81", "SERVER_NAME", "s", "REMOTE_ADDR", "192.0.2.1", "REMOTE_PORT", "5", "SERVER_PROTOCOL", "HTTP/2.0"},
		"<s true [::1]:0 HTTP/3.0 map[]>":         {"SERVER_NAME", "s", "SERVER_PORT", "443", "REQUEST_SCHEME", "http", "REQUEST_SCHEME", "https", "REMOTE_ADDR", "::1", "SERVER_PROTOCOL", "HTTP/3"},
		"<s:443 false  HTTP/1.1 map[]>":           {"SERVER_NAME", "s", "SERVER_PORT", "443"},
		"< true @ HTTP/1.1 map[]>":                {"UWSGI_SCHEME", "https", "REQUEST_SCHEME", "http", "REMOTE_ADDR", "unix:", "UWSGI_CHDIR", "/"},
		"< false  HTTP/1.1 map[]>":                {"HTTPS", "off", "HTTP_TRANSFER_ENCODING", "chunked", "HTTP_CONTENT_LENGTH", "9", "HTTP_", "x"},
	} {
		roundTrip(t, addr, newGetPacket("/", vars...)).expect(t, http.StatusOK, expected)
	}
}

func TestFullBlockOfManyVariables(t *testing.T) {
	var vars []string
	for i := range 4000 {
		vars = append(vars, fmt.Sprintf("HTTP_X%04d", i), "")
	}
	vars = append(vars, "HTTP_PAD", "")
	vars[len(vars)-1] = strings.Repeat("x", uwsgiwire.HeaderSize+uwsgiwire.MaxBlockBytes-len(newGetPacket("/", vars...)))
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(r.Header)) })
		roundTrip(t, addr, newGetPacket("/", vars...)).expect(t, http.StatusOK, "4001")
	})
}

func TestRequestSplitAtEveryByte(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr := serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			body, err := r.Body()
			fmt.Fprintf(w, "%s %s %v", r.Path(), body, err)
		})
		request := newPostPacket("/path", 8) + "the body"
		var conns []testbed.Conn
		for splitIndex := range len(request) {
			conns = append(conns, dialAndSend(t, addr, request[:splitIndex]))
		}
		// When this response has arrived, the server has seen the first parts.
		roundTrip(t, addr, request)
		for splitIndex, c := range conns {
			testbed.Send(t, c, request[splitIndex:])
			readResponse(t, c).expect(t, http.StatusOK, "/path the body <nil>")
		}
	})
}

func TestMalformedPacketGets400AndAffectsNoOtherConn(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr, log := startServer(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)})
		otherConn := dialAndSend(t, addr, newGetPacket("/")[:9])
		for range 5 {
			for input, expected := range map[string]string{
				"GET / HTTP/1.1\r\nHost: x\r\n\r\n":        "expects uwsgi",
				"\x00\x03\x00\x00\x09\x00K":                "extends beyond the end",
				newGetPacket("/", "CONTENT_LENGTH", "1e3"): "CONTENT_LENGTH",
			} {
				roundTrip(t, addr, input).expect(t, http.StatusBadRequest, expected)
			}
		}
		truncated := dialAndSend(t, addr, newGetPacket("/")[:9])
		testbed.RequireNoError(t, truncated.CloseWrite())
		readResponse(t, truncated).expect(t, http.StatusBadRequest, "ended 9 bytes into")
		testbed.Send(t, otherConn, newGetPacket("/")[9:])
		readResponse(t, otherConn).expect(t, http.StatusOK, "hello")
		if lines := strings.Count(log.String(), "\n"); lines == 0 || lines > 10 {
			t.Fatalf("16 bad packets made %d log lines", lines)
		}
	})
}

func TestResponseSurvivesTrailingInputAndHalfClose(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr := serveNative(t, network, writeHello)
		roundTrip(t, addr, newGetPacket("/")+"trailing").expect(t, http.StatusOK, "hello")
		c := dialAndSend(t, addr, newGetPacket("/"))
		testbed.RequireNoError(t, c.CloseWrite())
		readResponse(t, c).expect(t, http.StatusOK, "hello")
		pinger := dialAndSend(t, addr, "\x64\x00\x00\x00")
		testbed.Expect(t, pinger, "\x64\x00\x00\x01")
		testbed.ExpectEOF(t, pinger)
	})
}

func TestHeadTimeoutClosesSlowClientWithoutWorker(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		d := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1})
		longTimeoutAddr, _ := startServer(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), Dispatcher: d, HeadTimeout: time.Hour})
		dialAndSend(t, longTimeoutAddr, "\x00\xff")
		roundTrip(t, longTimeoutAddr, newGetPacket("/")).expect(t, http.StatusOK, "hello")

		shortTimeoutAddr, _ := startServer(t, network, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), HeadTimeout: 30 * time.Millisecond})
		silent, slowClient := testbed.Dial(t, shortTimeoutAddr), dialAndSend(t, shortTimeoutAddr, "\x00\xff\xff\x00")
		testbed.WaitUntil(t, "the slow client is disconnected", func() bool { _, err := slowClient.Write([]byte{0}); return err != nil })
		testbed.ExpectClosed(t, silent)
	})
}

func TestHTTPHandlerMayRetainArguments(t *testing.T) {
	type arguments struct {
		w http.ResponseWriter
		r *http.Request
	}
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		all := make(chan arguments, 1000)
		addr := serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			r.ContentLength = 0 // what the handler changes must not matter
			all <- arguments{w, r}
			_, _ = io.WriteString(w, "hello")
		})
		for i := range cap(all) {
			n := strconv.Itoa(i)
			got := roundTrip(t, addr, newGetPacket("/"+n, "HTTP_X_N", n, "REMOTE_USER", n, "REMOTE_ADDR", n, "CONTENT_LENGTH", "1")+"x")
			got.expect(t, http.StatusOK, "hello")
		}
		for i := range cap(all) {
			retained, n := <-all, strconv.Itoa(i)
			if got := fmt.Sprint(retained.r.URL.Path, retained.r.Header["X-N"], uwsgi.Var(retained.r, "REMOTE_USER"), retained.r.RemoteAddr); got != "/"+n+"["+n+"]"+n+n+":0" {
				t.Fatalf("request %d now reads %s", i, got)
			}
			control := http.NewResponseController(retained.w)
			if _, err := retained.r.Body.Read(make([]byte, 1)); !errors.Is(err, http.ErrBodyReadAfterClose) {
				t.Fatalf("a kept body gives %v", err)
			}
			_, writeErr := retained.w.Write([]byte("late"))
			_, _, hijackErr := control.Hijack()
			for j, err := range []error{writeErr, hijackErr, control.Flush(), control.SetWriteDeadline(expiredDeadline), retained.r.Context().Err()} {
				if err == nil {
					t.Fatalf("call %d succeeds after the handler has returned", j)
				}
			}
		}
	})
}

type testKey struct{}

func TestContextIsCancelledByBaseContextAndClientClose(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		base, cancelBase := context.WithCancelCause(context.WithValue(t.Context(), testKey{}, "from the base"))
		defer cancelBase(nil)
		contexts, proceed := make(chan context.Context), make(chan struct{})
		var log testbed.Log
		// This request is complete before it is accepted, so the poller never sees it.
		l := testbed.Listen(t, network)
		addr, disconnected := l.Addr(), dialAndSend(t, l.Addr(), newGetPacket("/"))
		testbed.ServeOn(t, l, &uwsgi.Server{Logger: log.Logger(), BaseContext: base, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			contexts <- r.Context()
			<-proceed
			fmt.Fprint(w, r.Context().Value(testKey{}))
		})})

		// The first call of Err detects a client that has already disconnected.
		ctx := testbed.Receive(t, contexts, "the handler")
		testbed.RequireNoError(t, disconnected.CloseWrite())
		if runtime.GOOS == "linux" && !errors.Is(ctx.Err(), context.Canceled) {
			t.Fatal("the context of a disconnected client is not cancelled")
		}
		proceed <- struct{}{}
		readResponse(t, disconnected).expect(t, http.StatusOK, "from the base")

		// Watching reads nothing, and derived contexts start no goroutine.
		disconnecting := dialAndSend(t, addr, newPostPacket("/", 100))
		ctx = testbed.Receive(t, contexts, "the handler")
		before := runtime.NumGoroutine()
		for range 100 {
			derived, cancel := context.WithTimeout(context.WithValue(ctx, testKey{}, ""), time.Hour)
			t.Cleanup(cancel)
			defer testbed.Receive(t, derived.Done(), "a derived context")
		}
		testbed.Send(t, disconnecting, "part of a body")
		if started := runtime.NumGoroutine() - before; started > 10 || ctx.Err() != nil {
			t.Fatalf("%d goroutines were started, and the context says %v", started, ctx.Err())
		}
		testbed.RequireNoError(t, disconnecting.Close())
		testbed.Receive(t, ctx.Done(), "the disconnect")
		proceed <- struct{}{}

		dialAndSend(t, addr, newGetPacket("/"))
		ctx = testbed.Receive(t, contexts, "the handler")
		cancelBase(io.ErrNoProgress)
		if cause := context.Cause(ctx); !errors.Is(cause, io.ErrNoProgress) || log.String() != "" {
			t.Fatalf("the cause is %v, and the log has %q", cause, &log)
		}
		proceed <- struct{}{}
	})
}
