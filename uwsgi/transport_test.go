package uwsgi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func newTransport(addr net.Addr) *uwsgi.Transport {
	return &uwsgi.Transport{Network: addr.Network(), Addr: addr.String()}
}

func newTransportSite(transport *uwsgi.Transport) httpTarget {
	skipRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return httpTarget{url: "http://example.test", client: &http.Client{Transport: transport, CheckRedirect: skipRedirect}}
}

const cgiScript = `#!/bin/sh
body=$(head -c "${CONTENT_LENGTH:-0}")
printf 'Status: 201 Created\r\nX-Method: %s\r\n\r\n' "$REQUEST_METHOD"
printf '%s|%s|%s|%s|%s|%s|%s' "$REQUEST_URI" "$QUERY_STRING" "$HTTP_HOST" "$HTTP_COOKIE" "$CONTENT_TYPE" "$REMOTE_USER" "$body"
`

func TestTransportInteroperatesWithUWSGI(t *testing.T) {
	program := testbed.RequireProgram(t, "uwsgi", "uwsgi-core")
	script := filepath.Join(testbed.NewShortTempDir(t), "app.sh")
	testbed.RequireNoError(t, os.WriteFile(script, []byte(cgiScript), 0o700))
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := testbed.FindFreeAddr(t, network)
		testbed.StartProcess(t, exec.Command(program, "--plugin", "0:cgi,ping", "--socket", addr.String(), "--cgi", script))
		testbed.WaitForListener(t, addr)
		transport := newTransport(addr)
		transport.Vars = map[string]string{"REMOTE_USER": "ann"}
		testbed.RequireNoError(t, transport.Ping(t.Context()))

		target, payload := newTransportSite(transport), strings.Repeat("0123456789", 20_000)
		target.do(t, "GET", "/a%20b?q=1", nil, "Cookie", "a=1", "Cookie", "b=2").expect(t, http.StatusCreated, "/a%20b?q=1|q=1|example.test|a=1; b=2||ann|")
		for _, body := range []io.Reader{strings.NewReader(payload), io.MultiReader(strings.NewReader(payload))} {
			got := target.do(t, "PUT", "/", body, "Content-Type", "a/b")
			got.expect(t, http.StatusCreated, "|a/b|ann|"+payload)
			if got.header.Get("X-Method") != "PUT" {
				t.Fatalf("header = %v, expected X-Method: PUT", got.header)
			}
		}
	})
}

func TestTransportRejectsInvalidRequest(t *testing.T) {
	transport := newTransport(serveNative(t, "unix", func(*uwsgi.Response, *uwsgi.Request) { t.Error("a request arrived") }))
	transport.MaxSpoolSize = 10
	for expected, configure := range map[string]func(*http.Request){
		`has "_" in its name`: func(r *http.Request) { r.Header["X_A"] = []string{"1"} },
		"control character":   func(r *http.Request) { r.Header.Set("A", "1\r\nB: 2") },
		"limit of 65535":      func(r *http.Request) { r.Header.Set("A", strings.Repeat("x", 1<<16)) },
		"MaxSpoolSize":        func(r *http.Request) { r.Body = io.NopCloser(zeros{}) },
		"injected error":      func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(errors.New("injected error"))) },
	} {
		r, _ := http.NewRequest(http.MethodPost, "http://example.test/", nil)
		configure(r)
		if _, err := transport.RoundTrip(r); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error = %v, expected it to contain %q", err, expected)
		}
	}
}

func TestTransportReportsResetsTimeoutsAndBodyErrors(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		proceed := make(chan struct{})
		transport := newTransport(serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/truncated" {
				startStream(w)
				<-proceed
				panic(http.ErrAbortHandler)
			}
			<-r.Context().Done()
		}))
		response := newTransportSite(transport).startRequest(t, "GET", "/truncated", nil)
		close(proceed)
		testbed.ExpectReset(t, response.Body)

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		blockedRequest, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://example.test/", nil)
		if _, err := transport.RoundTrip(blockedRequest); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("expired context: error = %v, expected context.DeadlineExceeded", err)
		}
		shortBodyRequest, _ := http.NewRequest(http.MethodPost, "http://example.test/", strings.NewReader("abc"))
		shortBodyRequest.ContentLength = 9
		if _, err := transport.RoundTrip(shortBodyRequest); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("short request body: error = %v, expected io.ErrUnexpectedEOF", err)
		}
		timeoutTransport := &uwsgi.Transport{Network: transport.Network, Addr: transport.Addr, ResponseTimeout: 10 * time.Millisecond}
		if _, err := timeoutTransport.RoundTrip(blockedRequest.WithContext(t.Context())); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("ResponseTimeout: error = %v, expected os.ErrDeadlineExceeded", err)
		}
		if newTransport(serveHTTP(t, network, new(uwsgi.Server))).Ping(t.Context()) == nil {
			t.Error("Ping to an HTTP listener succeeded, expected an error")
		}
	})
}

func TestTransportPingAppliesResponseTimeout(t *testing.T) {
	transport := newTransport(testbed.Listen(t, "tcp").Addr())
	transport.ResponseTimeout = 10 * time.Millisecond
	err := transport.Ping(t.Context())
	if !errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(err.Error(), "ResponseTimeout of 10ms") {
		t.Errorf("error = %v, expected a timeout that names ResponseTimeout and its value", err)
	}
}

// The end of the response closes the spooled body while the upload is still reading it.
func TestTransportReturnsEarlyResponseToSpooledBody(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		target := newTransportSite(newTransport(serveNative(t, "unix", writeHello)))
		for range 100 {
			target.do(t, "POST", "/", io.LimitReader(zeros{}, 60<<10)).expect(t, http.StatusOK, "hello")
		}
	})
}
