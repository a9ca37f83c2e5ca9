package uwsgi_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A logCase triggers one line of nginx's error log, and returns the target that logs it.
type logCase struct {
	line    string
	trigger func(t *testing.T) httpTarget
}

// sendIgnoringErrors makes a request that may fail in any way.
func sendIgnoringErrors(t *testing.T, s httpTarget, body string, header ...string) httpTarget {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url, strings.NewReader(body))
	testbed.RequireNoError(t, err)
	request.Header["X-Extra"] = header
	if response, err := s.client.Do(request); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
	return s
}

// startFixedResponseServer starts a server that is not Baton, and sends response for every request.
func startFixedResponseServer(t *testing.T, response string) net.Addr {
	t.Helper()
	return testbed.StartStubServer(t, "unix", func(c testbed.Conn) {
		_, _ = c.Read(make([]byte, 1))
		_, _ = io.WriteString(c, response)
		_ = c.CloseWrite()
		_, _ = io.Copy(io.Discard, c)
	})
}

func listConnectCases() []logCase {
	return []logCase{
		{"failed (2: No such file or directory) while connecting to upstream", func(t *testing.T) httpTarget {
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, testbed.FindFreeAddr(t, "unix"), ""), "")
		}},
		{"failed (11: Resource temporarily unavailable) while connecting to upstream", func(t *testing.T) httpTarget {
			l := testbed.Listen(t, "unix")
			raw, err := l.(*net.UnixListener).SyscallConn()
			testbed.RequireNoError(t, err)
			testbed.RequireNoError(t, raw.Control(func(fd uintptr) { err = syscall.Listen(int(fd), 0) }))
			testbed.RequireNoError(t, err)
			testbed.Dial(t, l.Addr()) // fills the backlog
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, l.Addr(), ""), "")
		}},
		{"failed (13: Permission denied) while connecting to upstream", func(t *testing.T) httpTarget {
			addr := serveNative(t, "unix", writeHello)
			s := startFrontEnd(t, testbed.DebianNginx, addr)
			testbed.RequireNoError(t, os.Chmod(addr.String(), 0))
			return sendIgnoringErrors(t, s, "")
		}},
		{"failed (111: Connection refused) while connecting to upstream", func(t *testing.T) httpTarget {
			l := testbed.Listen(t, "unix").(*net.UnixListener)
			l.SetUnlinkOnClose(false)
			testbed.RequireNoError(t, l.Close())
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, l.Addr(), ""), "")
		}},
		{"no live upstreams while connecting to upstream", func(t *testing.T) httpTarget {
			server := func() string { return "server " + testbed.FormatUpstream(testbed.FindFreeAddr(t, "unix")) + ";" }
			nginx := testbed.StartNginx(t, testbed.NginxConfig{
				HTTP:   "upstream app {" + server() + server() + "}",
				Server: "location / { uwsgi_pass app; }",
			})
			s := newHTTPTarget(t, nginx.URL)
			s.nginx = nginx
			return sendIgnoringErrors(t, sendIgnoringErrors(t, s, ""), "")
		}},
	}
}

func listRequestCases() []logCase {
	withHandler := func(directives, body string, h http.HandlerFunc, header ...string) func(*testing.T) httpTarget {
		return func(t *testing.T) httpTarget {
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, serveHandler(t, "unix", h), directives), body, header...)
		}
	}
	wait := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	return []logCase{
		{"upstream prematurely closed connection while reading response header", withHandler("", "", func(w http.ResponseWriter, _ *http.Request) {
			if c, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = c.Close()
			}
		})},
		{"(104: Connection reset by peer) while reading response header", withHandler("", "", func(http.ResponseWriter, *http.Request) {
			panic(http.ErrAbortHandler)
		})},
		// What nginx says it was doing depends on when the reset comes.
		{"recv() failed (104: Connection reset by peer)", func(t *testing.T) httpTarget {
			truncate := testbed.NewLatch(t)
			s := startNginxUWSGIPass(t, serveHandler(t, "unix", func(w http.ResponseWriter, _ *http.Request) {
				startStream(w)
				truncate.Wait()
				panic("boom")
			}), "")
			expectTruncation(t, s, "/", 0, truncate.Open)
			return s
		}},
		{"upstream prematurely closed connection while reading upstream", func(t *testing.T) httpTarget {
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, startFixedResponseServer(t, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nab"), ""), "")
		}},
		{"upstream sent invalid header", func(t *testing.T) httpTarget {
			return sendIgnoringErrors(t, startNginxUWSGIPass(t, startFixedResponseServer(t, "\x00\x01\r\n"), ""), "")
		}},
		{"upstream sent no valid HTTP/1.0 header", func(t *testing.T) httpTarget {
			return sendIgnoringErrors(t, startNginxProxyPass(t, startFixedResponseServer(t, "\x00\x01\r\n"), ""), "")
		}},
		{"upstream sent too big header", withHandler("", "", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Large", strings.Repeat("x", 100_000))
		})},
		{"upstream timed out (110: Connection timed out) while reading response header", withHandler("uwsgi_read_timeout 10ms;", "", wait)},
		{"client intended to send too large body", withHandler("client_max_body_size 1;", "too much", wait)},
		{"uwsgi request is too big", withHandler("large_client_header_buffers 4 128k;", "", wait, strings.Repeat("x", 70_000))},
	}
}

func TestDocsQuoteNginxErrorLog(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the error numbers are Linux's")
	}
	page, err := os.ReadFile("../docs/frontends.md")
	testbed.RequireNoError(t, err)
	for _, c := range append(listConnectCases(), listRequestCases()...) {
		t.Run(c.line, func(t *testing.T) {
			c.trigger(t).nginx.Output.WaitForText(t, c.line)
			if !strings.Contains(string(page), c.line) {
				t.Error("docs/frontends.md lacks this line")
			}
		})
	}
}

func TestProtocolMismatchGets400WithoutNginxError(t *testing.T) {
	for name, s := range map[string]httpTarget{
		"proxy_pass": startNginxProxyPass(t, serveNative(t, "unix", writeHello), keepAliveDirectives),
		"uwsgi_pass": startNginxUWSGIPass(t, serveHTTP(t, "unix", &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)}), ""),
	} {
		t.Run(name, func(t *testing.T) {
			got := s.do(t, "GET", "/", nil)
			got.expect(t, http.StatusBadRequest, "uwsgi")
			s.expectNoNginxErrors(t)
		})
	}
}
