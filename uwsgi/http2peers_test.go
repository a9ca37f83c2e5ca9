package uwsgi_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// peerLargeBodySize exceeds the server's default windows.
const peerLargeBodySize = 3 << 20

// peerLongFieldValue needs CONTINUATION frames, and Huffman coding does not shorten it.
var peerLongFieldValue = strings.Repeat("X", 40_000)

// getLargePeerPayload generates its result once, because that is slow under the race detector.
var getLargePeerPayload = sync.OnceValue(func() string { return string(testbed.NewPayload(7, peerLargeBodySize)) })

func getPeerPayload(size int) string { return getLargePeerPayload()[:size] }

// newPeerApp returns the handlers that the HTTP/2 command-line clients call.
func newPeerApp() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /download/{size}", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.PathValue("size"))
		_, _ = io.WriteString(w, getPeerPayload(size))
	})
	mux.HandleFunc("POST /upload/{size}", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.PathValue("size"))
		body, err := io.ReadAll(r.Body)
		if err != nil || string(body) != getPeerPayload(size) {
			http.Error(w, fmt.Sprintf("read %d bytes with error %v", len(body), err), http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "complete")
	})
	mux.HandleFunc("POST /echo", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	mux.HandleFunc("POST /reject", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "rejected", http.StatusUnauthorized) })
	mux.HandleFunc("POST /trailers", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "X-Declared")
		_, _ = io.Copy(w, r.Body)
		w.(http.Flusher).Flush() // curl ignores the trailers of a response with a Content-Length
		w.Header().Set("X-Declared", "after body")
		w.Header().Set(http.TrailerPrefix+"X-Received", "["+r.Trailer.Get("X-Sent")+"]")
	})
	mux.HandleFunc("GET /long-header", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Long", peerLongFieldValue)
		fmt.Fprintf(w, "%x", sha256.Sum256([]byte(r.Header.Get("X-Long"))))
	})
	return mux
}

// A peerTarget is the URL of a server with newPeerApp.
type peerTarget string

// runForEachPeerTarget runs test against a cleartext server and a TLS server, which also serve HTTP/1.1.
func runForEachPeerTarget(t *testing.T, test func(t *testing.T, target peerTarget)) {
	t.Helper()
	for scheme, server := range map[string]*uwsgi.Server{
		"http":  {Protocols: testbed.NewAllProtocols()},
		"https": {TLSConfig: testbed.NewCertificate(t).Server},
	} {
		t.Run(scheme, func(t *testing.T) {
			testbed.CheckLeaks(t)
			log := new(testbed.Log)
			server.Handler, server.Logger = uwsgi.HTTP(newPeerApp()), log.Logger()
			t.Cleanup(func() {
				if log.String() != "" {
					t.Errorf("the server logged:\n%s", log)
				}
			})
			test(t, peerTarget(scheme+"://"+testbed.ServeHTTP(t, "tcp", server).String()))
		})
	}
}

// runPeer returns the standard output of a program, which must succeed.
func runPeer(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	// nghttp reports a failed request only on standard error.
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("%s %.80q ended with error %v: %s\nits output ends with %q", program, args, err, &stderr, output[max(0, len(output)-600):])
	}
	return string(output)
}

func expectPeerOutput(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("the output does not match %.100q:\n%.3000s", pattern, output)
		}
	}
}

// A peerCase is one request of nghttp or curl.
type peerCase struct {
	name, path string
	uploadSize int
	flags      []string // in addition to the common ones
	body       string
	trace      []string // patterns for nghttp's frames, or for the header fields that curl receives
}

// listPeerCases returns the cases that need no flag.
func listPeerCases() []peerCase {
	large := strconv.Itoa(peerLargeBodySize)
	return []peerCase{
		{name: "empty download", path: "/download/0"},
		{name: "small download", path: "/download/13", body: getPeerPayload(13)},
		{name: "large download", path: "/download/" + large, body: getPeerPayload(peerLargeBodySize)},
		{name: "small upload", path: "/upload/13", uploadSize: 13, body: "complete"},
		{name: "large upload", path: "/upload/" + large, uploadSize: peerLargeBodySize, body: "complete"},
		{name: "large echo", path: "/echo", uploadSize: peerLargeBodySize, body: getPeerPayload(peerLargeBodySize)},
		{name: "early response", path: "/reject", uploadSize: peerLargeBodySize, body: "rejected\n"},
		{
			name: "CONTINUATION", path: "/long-header", flags: []string{"-H", "x-long: " + peerLongFieldValue},
			body: fmt.Sprintf("%x", sha256.Sum256([]byte(peerLongFieldValue))), trace: []string{`x-long: X+\r?\n`},
		},
	}
}

// newUploadFile returns the path of a file with the payload of size bytes.
func newUploadFile(t *testing.T, size int) string {
	t.Helper()
	return testbed.NewFile(t, []byte(getPeerPayload(size))).Name()
}

func (c peerCase) expectBody(t *testing.T, got string) {
	t.Helper()
	if got != c.body {
		t.Errorf("the body has %d bytes %.60q; expected %d bytes %.60q", len(got), got, len(c.body), c.body)
	}
}

func TestHTTP2ServesNghttp(t *testing.T) {
	nghttp := testbed.RequireProgram(t, "nghttp", "nghttp2-client")
	cases := append(listPeerCases(), []peerCase{
		{name: "stream window of 1 byte", path: "/download/300", flags: []string{"--window-bits=1"}, body: getPeerPayload(300)},
		{
			name: "small windows", path: "/echo", uploadSize: 300_000, body: getPeerPayload(300_000),
			flags: []string{"--window-bits=10", "--connection-window-bits=12"},
		},
		{
			name: "padding", path: "/echo", uploadSize: 100_000, flags: []string{"--padding=255"}, body: getPeerPayload(100_000),
			trace: []string{`send HEADERS frame.*\n.*PADDED`, `send DATA frame.*\n.*PADDED`},
		},
		{name: "no length", path: "/upload/100000", uploadSize: 100_000, flags: []string{"--no-content-length"}, body: "complete"},
		{name: "no dynamic table", path: "/download/1", flags: []string{"--header-table-size=0", "--multiply=3"}, body: strings.Repeat(getPeerPayload(1), 3)},
		{
			name: "trailers", path: "/trailers", uploadSize: 13, flags: []string{"--trailer=x-sent: value"}, body: getPeerPayload(13),
			trace: []string{`(?s)recv DATA frame.*x-declared: after body`, `(?s)recv DATA frame.*x-received: \[value\]`},
		},
		{
			name: "100-continue", path: "/upload/100000", uploadSize: 100_000, flags: []string{"--expect-continue"}, body: "complete",
			trace: []string{`(?s):status: 100\n.*:status: 200\n`},
		},
		{name: "100-continue rejected", path: "/reject", uploadSize: 100_000, flags: []string{"--expect-continue"}, body: "rejected\n"},
	}...)
	runForEachPeerTarget(t, func(t *testing.T, target peerTarget) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				args := slices.Concat(c.flags, []string{"--no-verify-peer", string(target) + c.path})
				if c.uploadSize > 0 {
					args = append(args, "--data", newUploadFile(t, c.uploadSize))
				}
				c.expectBody(t, runPeer(t, nghttp, args...))
				if c.trace != nil {
					expectPeerOutput(t, runPeer(t, nghttp, append(args, "--verbose", "--null-out")...), c.trace...)
				}
			})
		}
	})
}

func TestHTTP2ServesCurl(t *testing.T) {
	curl := testbed.RequireProgram(t, "curl", "curl")
	expectContinue := []string{"-H", "Expect: 100-continue", "--expect100-timeout", "60"}
	cases := append(listPeerCases(), []peerCase{
		{name: "trailers", path: "/trailers", uploadSize: 13, body: getPeerPayload(13), trace: []string{`\r\n\r\n(?s:.*)x-declared: after body`}},
		{name: "100-continue", path: "/upload/100000", uploadSize: 100_000, flags: expectContinue, body: "complete", trace: []string{`^HTTP/2 100`}},
		{name: "100-continue rejected", path: "/reject", uploadSize: 100_000, flags: expectContinue, body: "rejected\n", trace: []string{`^HTTP/2 401`}},
	}...)
	runForEachPeerTarget(t, func(t *testing.T, target peerTarget) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				header := testbed.NewFile(t, nil)
				args := slices.Concat([]string{
					"--disable", "--silent", "--show-error", "--insecure", "--noproxy", "*", "--http2-prior-knowledge",
					"--dump-header", header.Name(), string(target) + c.path,
				}, c.flags)
				if c.uploadSize > 0 {
					args = append(args, "--data-binary", "@"+newUploadFile(t, c.uploadSize))
				}
				c.expectBody(t, runPeer(t, curl, args...))
				fields, err := io.ReadAll(header)
				testbed.RequireNoError(t, err)
				expectPeerOutput(t, string(fields), `^HTTP/2 `)
				expectPeerOutput(t, string(fields), c.trace...)
			})
		}
	})
}

func TestHTTP2ServesH2load(t *testing.T) {
	h2load := testbed.RequireProgram(t, "h2load", "nghttp2-client")
	runForEachPeerTarget(t, func(t *testing.T, target peerTarget) {
		for _, c := range []struct {
			name, path                             string
			requestCount, uploadSize, responseSize int
			flags                                  []string
		}{
			{name: "small downloads", path: "/download/13", requestCount: 640, responseSize: 13},
			{name: "large downloads", path: "/download/300000", requestCount: 64, responseSize: 300_000},
			{name: "small uploads", path: "/upload/13", requestCount: 640, uploadSize: 13, responseSize: len("complete")},
			{name: "large uploads", path: "/upload/300000", requestCount: 64, uploadSize: 300_000, responseSize: len("complete")},
			{
				name: "echoes with small windows", path: "/echo", requestCount: 64, uploadSize: 100_000, responseSize: 100_000,
				flags: []string{"--window-bits=12", "--connection-window-bits=16"},
			},
		} {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				args := slices.Concat(c.flags, []string{"--clients=2", "--max-concurrent-streams=32", "--requests", strconv.Itoa(c.requestCount), string(target) + c.path})
				if c.uploadSize > 0 {
					args = append(args, "--data", newUploadFile(t, c.uploadSize))
				}
				expectPeerOutput(t, runPeer(t, h2load, args...), `Application protocol: h2c?\n`,
					fmt.Sprintf(` %d succeeded, 0 failed, 0 errored`, c.requestCount),
					fmt.Sprintf(`status codes: %d 2xx`, c.requestCount),
					fmt.Sprintf(`\(%d\) data`, c.requestCount*c.responseSize))
			})
		}
	})
}
