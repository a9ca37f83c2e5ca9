package uwsgi_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// runForEachDeadline runs test with a deadline that extends a limit, and with one that clears it.
func runForEachDeadline(t *testing.T, test func(t *testing.T, p wireProtocol, deadline time.Time)) {
	for name, deadline := range map[string]time.Time{"extended": time.Now().Add(time.Hour), "cleared": {}} {
		t.Run(name, func(t *testing.T) { runForEachProtocol(t, func(t *testing.T, p wireProtocol) { test(t, p, deadline) }) })
	}
}

// In these tests a second request, which keeps the server's limit, shows that the limit has expired.

func TestSetReadDeadlineReplacesBodyTimeout(t *testing.T) {
	runForEachDeadline(t, func(t *testing.T, p wireProtocol, deadline time.Time) {
		server := &uwsgi.Server{BodyTimeout: shortTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/deadline" {
				_ = http.NewResponseController(w).SetReadDeadline(deadline)
			}
			if body, err := io.ReadAll(r.Body); err == nil {
				_, _ = w.Write(body)
			}
		}))}
		addr, _ := p.serve(t, server)
		c := dialAndSend(t, addr, p.formatHeader("/deadline", 2)+"a")
		waitForInFlight(t, server, 1)
		for range 2 {
			roundTrip(t, addr, p.formatHeader("/", 2)+"a").expect(t, http.StatusRequestTimeout, "")
		}
		testbed.Send(t, c, "b")
		readResponse(t, c).expect(t, http.StatusOK, "ab")
	})
}

func TestSetWriteDeadlineReplacesWriteTimeout(t *testing.T) {
	payload := string(testbed.NewPayload(1, overSocketBuffers))
	runForEachDeadline(t, func(t *testing.T, p wireProtocol, deadline time.Time) {
		failures := make(chan error, 4)
		addr, _ := p.serve(t, &uwsgi.Server{WriteTimeout: shortTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/deadline" {
				_ = http.NewResponseController(w).SetWriteDeadline(deadline)
			}
			if _, err := io.WriteString(w, payload); err != nil {
				failures <- err
			}
		}))})
		withoutBody, withUnreadBody := dialAndSend(t, addr, p.formatHeader("/deadline", 0)), dialAndSend(t, addr, p.formatHeader("/deadline", 1<<20))
		for range 2 {
			c := dialAndSend(t, addr, p.formatHeader("/", 1<<20))
			expectError(t, failures, os.ErrDeadlineExceeded)
			testbed.RequireNoError(t, c.Close())
		}
		readResponse(t, withoutBody).expect(t, http.StatusOK, payload)
		readResponse(t, withUnreadBody).expect(t, http.StatusOK, payload)
	})
}

func TestSetWriteDeadlineReplacesRequestTimeout(t *testing.T) {
	runForEachDeadline(t, func(t *testing.T, p wireProtocol, deadline time.Time) {
		latch := testbed.NewLatch(t)
		server := &uwsgi.Server{RequestTimeout: longTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = r.Context().Done()
			if r.URL.Path == "/deadline" {
				_ = http.NewResponseController(w).SetWriteDeadline(deadline)
			}
			latch.Wait()
			fmt.Fprint(w, "context error ", r.Context().Err())
		}))}
		addr, _ := p.serve(t, server)
		c := dialAndSend(t, addr, p.formatHeader("/deadline", 0))
		waitForInFlight(t, server, 1)
		roundTrip(t, addr, p.formatHeader("/", 0)).expect(t, http.StatusGatewayTimeout, "")
		latch.Open()
		readResponse(t, c).expect(t, http.StatusOK, "context error <nil>")
	})
}

func TestPprofProfileOutlastsRequestTimeout(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{RequestTimeout: 900 * time.Millisecond, Handler: uwsgi.HTTP(http.HandlerFunc(pprof.Profile))})
	const gzipMagic = "\x1f\x8b"
	dialHTTP(t, addr, formatRequest("GET", "/?seconds=1", "\r\n")).readResponse(t, false).expect(t, http.StatusOK, gzipMagic)
}

func TestExplicitDeadlinesDoNotReachNextRequest(t *testing.T) {
	results := make(chan error, 1)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{BodyTimeout: shortTimeout, WriteTimeout: shortTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			var err error
			switch r.URL.Path {
			case "/clear":
				control := http.NewResponseController(w)
				_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
				return
			case "/write":
				_, err = io.WriteString(w, strings.Repeat("x", overSocketBuffers))
			default:
				_, err = io.ReadAll(r.Body)
			}
			results <- err
		}))})
	for _, next := range []string{formatRequest("GET", "/write", "\r\n"), newPostHeader(1, "")} {
		dialHTTP(t, addr, formatRequest("GET", "/clear", "\r\n")+next).readResponse(t, false)
		expectError(t, results, os.ErrDeadlineExceeded)
	}
}
