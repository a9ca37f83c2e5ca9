package uwsgi_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestPanicReplacesResponseWith500(t *testing.T) {
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		addr, log := startServer(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Secret", "1")
			_, _ = io.WriteString(w, "half")
			panic("boom")
		}))})
		s := startFrontEnd(t, front, addr)
		path, logged := "/a%0D%0Alevel=INFO", `"/a\r\nlevel=INFO"`
		if noControlInPath.appliesTo(front) {
			path, logged = "/a%20level=INFO", `"/a level=INFO"`
		}
		got := s.do(t, "POST", path, strings.NewReader(strings.Repeat("x", 1<<20)))
		got.expect(t, http.StatusInternalServerError, "Internal Server Error")
		if got.header["X-Secret"] != nil || strings.Contains(got.body, "half") {
			t.Fatalf("the 500 contains part of the failed response: %v", got)
		}
		log.WaitForText(t, `panic=boom method=POST path=`+logged)
		log.WaitForText(t, "TestPanicReplacesResponseWith500")
		s.expectNoNginxErrors(t)
	})
}

func skipUnlessResets(t *testing.T, network string) {
	t.Helper()
	if network == "unix" && runtime.GOOS != "linux" {
		t.Skip("only Linux resets a unix socket")
	}
}

// expectTruncation reads the start of a response, calls truncate, and requires that the client's read fails.
func expectTruncation(t *testing.T, s httpTarget, path string, bodySize int, truncate func()) {
	t.Helper()
	response := s.startRequest(t, "POST", path, strings.NewReader(strings.Repeat("x", bodySize)))
	testbed.Expect(t, response.Body, strings.Repeat("x", bodySize)+"part")
	truncate()
	if rest, err := io.ReadAll(response.Body); err != io.ErrUnexpectedEOF {
		t.Fatalf("%s with %d bytes ended with %q, %v; expected io.ErrUnexpectedEOF", path, bodySize, rest, err)
	}
}

func TestTruncatedResponseFailsAtClient(t *testing.T) {
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		skipUnlessResets(t, network)
		proceed := make(chan struct{})
		s := startFrontEnd(t, front, serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/short" {
				w.Header().Set("Content-Length", "9999999")
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("X-Accel-Buffering", "no") // a long echo is sent before the flush
			_, _ = w.Write(body)
			startStream(w)
			<-proceed
			switch r.URL.Path {
			case "/panic":
				panic("boom")
			case "/abort":
				panic(http.ErrAbortHandler)
			case "/goexit":
				runtime.Goexit()
			case "/deadline":
				_ = http.NewResponseController(w).SetWriteDeadline(expiredDeadline)
				_, _ = io.WriteString(w, "lost")
			}
		}))
		for _, path := range []string{"/panic", "/abort", "/goexit", "/deadline", "/short"} {
			for _, bodySize := range []int{0, 10, 300_000} {
				expectTruncation(t, s, path, bodySize, func() { proceed <- struct{}{} })
			}
		}
	})
}

func TestTruncatedResponseFailsThroughBuffering(t *testing.T) {
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		skipUnlessResets(t, network)
		s := startFrontEnd(t, front, serveHandler(t, network, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, 100_000))
			panic(http.ErrAbortHandler)
		}))
		for range 5 {
			response, err := s.client.Get(s.url)
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
				testbed.RequireNoError(t, response.Body.Close())
			}
			if err == nil && response.StatusCode == http.StatusOK {
				t.Fatal("the client got a complete 200")
			}
		}
	})
}

func TestKilledProcessTruncatesResponse(t *testing.T) {
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		skipUnlessResets(t, network)
		for _, bodySize := range []int{0, 300_000} {
			child, addr := testbed.StartChild(t, "endless stream", network)
			expectTruncation(t, startFrontEnd(t, front, addr), "/", bodySize, func() { testbed.RequireNoError(t, child.Kill()) })
		}
	})
}

func TestReverseProxyPropagatesTruncation(t *testing.T) {
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		skipUnlessResets(t, network)
		truncate := testbed.NewLatch(t)
		origin := testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
			_, _ = http.ReadRequest(bufio.NewReader(c))
			_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
			truncate.Wait()
		})
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin.String()})
		proxy.ErrorLog = discardLog
		expectTruncation(t, startFrontEnd(t, front, serveHandler(t, network, proxy.ServeHTTP)), "/", 0, truncate.Open)
	})
}
