package uwsgi_test

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestHandlerHeadersSelectFraming(t *testing.T) {
	const chunks, closes = "\r\n2\r\nab\r\n0\r\n\r\n", "Connection: close\r\n\r\nab"
	for name, test := range map[string]struct {
		header                 http.Header
		http11, http10, packet string // what follows the status line
	}{
		"chunked":             {http.Header{"Transfer-Encoding": {"chunked"}}, "Transfer-Encoding: chunked\r\n" + chunks, closes, "\r\nab"},
		"chunked with length": {http.Header{"Transfer-Encoding": {"chunked"}, "Content-Length": {"2"}}, "Transfer-Encoding: chunked\r\n" + chunks, closes, "\r\nab"},
		"gzip":                {http.Header{"Transfer-Encoding": {"chunked, gzip"}}, "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n" + chunks, closes, "\r\nab"},
		"identity":            {http.Header{"Transfer-Encoding": {"identity"}}, closes, closes, "\r\nab"},
		"identity with length": {
			http.Header{"Transfer-Encoding": {"identity"}, "Content-Length": {"2"}},
			"Content-Length: 2\r\n\r\nab", "Content-Length: 2\r\n" + closes, "Content-Length: 2\r\n\r\nab",
		},
		"nil length": {http.Header{"Content-Length": nil, "Content-Type": nil}, "Transfer-Encoding: chunked\r\n" + chunks, closes, "\r\nab"},
	} {
		t.Run(name, func(t *testing.T) {
			h := uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Date"] = nil
				for name, values := range test.header {
					w.Header()[name] = values
				}
				_, _ = io.WriteString(w, "ab")
			}))
			addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: h})
			for conn, expected := range map[testbed.Conn]string{
				dialAndSend(t, addr, formatRequest("GET", "/", "\r\n")):                 test.http11,
				dialAndSend(t, addr, "GET / HTTP/1.0\r\n\r\n"):                          test.http10,
				dialAndSend(t, serveNative(t, "tcp", h.ServeUWSGI), newGetPacket("/")):  test.packet,
				dialAndSend(t, serveNative(t, "unix", h.ServeUWSGI), newGetPacket("/")): test.packet,
			} {
				testbed.Expect(t, conn, "HTTP/1.1 200 OK\r\n"+expected)
				if !strings.Contains(expected, "Connection: close") {
					testbed.RequireNoError(t, conn.CloseWrite())
				}
				testbed.ExpectEOF(t, conn)
			}
		})
	}
}

func TestFileIsChunkedDespiteContentLength(t *testing.T) {
	content := testbed.NewPayload(1, 200_000)
	file := testbed.NewFile(t, content)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		w.AddHeader("Content-Length", strconv.Itoa(len(content)))
		w.AddHeader("Transfer-Encoding", "chunked")
		_, _ = w.ReadFrom(file)
	})})
	got := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")).readResponse(t, false)
	if got.body != string(content) || got.header["Content-Length"] != nil {
		t.Fatalf("the response has %v and %d bytes, expected no Content-Length and %d", got.header, len(got.body), len(content))
	}
}

func TestDateIsFirstFieldThatServerAdds(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-A", "1")
		_, _ = io.WriteString(w, "text")
	}))})
	testbed.Expect(t, dialAndSend(t, addr, formatRequest("GET", "/", "\r\n")), "HTTP/1.1 200 OK\r\nX-A: 1\r\nDate: ")
}

func TestForbiddenTrailersAreNotSent(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Authorization, X-Sum, If-Match")
		w.WriteHeader(http.StatusOK)
		for _, name := range []string{"Authorization", "X-Sum", "If-Match", http.TrailerPrefix + "content-length", http.TrailerPrefix + "Host"} {
			w.Header()[name] = []string{"1"}
		}
	}))})
	received, err := io.ReadAll(dialAndSend(t, addr, formatRequest("GET", "/", "Connection: close\r\n\r\n")))
	if !strings.HasSuffix(string(received), "\r\n\r\n0\r\nX-Sum: 1\r\n\r\n") || err != nil {
		t.Fatalf("the response is %q with error %v, expected only the trailer X-Sum", received, err)
	}
}

func TestEmptyLinesBetweenRequestsAreSkippedUpToLimit(t *testing.T) {
	addr, next := serveEcho(t, "tcp"), formatRequest("GET", "/next", "\r\n")
	for separator, isSkipped := range map[string]bool{
		"\r\n\r\n": true, "\n": true, strings.Repeat("\r\n", 8): true,
		strings.Repeat("\r\n", 9): false, "\r": false, "\r \n": false, "\t": false,
	} {
		conn := dialHTTP(t, addr, formatRequest("POST", "/", "Content-Length: 1\r\n\r\na")+separator+next+separator+next)
		conn.readResponse(t, false).expect(t, http.StatusOK, "/a")
		if !isSkipped {
			conn.readResponse(t, true).expect(t, http.StatusBadRequest, "")
			continue
		}
		for range 2 {
			conn.readResponse(t, false).expect(t, http.StatusOK, "/next")
		}
	}
}

func TestConvertedServerEndsTruncatedResponseWithUnexpectedEOF(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveHTTP(t, network, uwsgi.NewServerFrom(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/short" {
				w.Header().Set("Content-Length", "5")
				_, _ = io.WriteString(w, "part")
				return
			}
			startStream(w)
			panic(http.ErrAbortHandler)
		})}))
		for _, path := range []string{"/short", "/aborted"} {
			response, err := http.ReadResponse(dialHTTP(t, addr, formatRequest("GET", path, "\r\n")+formatRequest("GET", "/short", "\r\n")).input, nil)
			testbed.RequireNoError(t, err)
			body, err := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if string(body) != "part" || !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("%s gave %q with error %v, expected \"part\" and io.ErrUnexpectedEOF", path, body, err)
			}
		}
	})
}

func formatRequestOfSize(size int) string {
	const rest = "X-Padding: \r\n\r\n"
	return formatRequest("GET", "/", "X-Padding: "+strings.Repeat("x", size-len(formatRequest("GET", "/", rest)))+"\r\n\r\n")
}

func TestMaxHeaderBytesLimitsHeaderSection(t *testing.T) {
	for setting, maxBytes := range map[int]int{0: 64 << 10, 100: 100, 5 << 20: 5 << 20} {
		addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello), MaxHeaderBytes: setting})
		conn := dialHTTP(t, addr, formatRequestOfSize(maxBytes))
		conn.readResponse(t, false).expect(t, http.StatusOK, "hello")
		testbed.Send(t, conn, formatRequestOfSize(maxBytes+1))
		conn.readResponse(t, true).expect(t, http.StatusRequestHeaderFieldsTooLarge, strconv.Itoa(maxBytes))
	}
}

func TestOversizedValueGetsNoVariable(t *testing.T) {
	long := strings.Repeat("x", 70_000)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{MaxHeaderBytes: -1, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) != "/a"+long || string(r.Header("X-Long")) != long || r.Var("HTTP_X_LONG") != nil {
			t.Errorf("Path has %d bytes, X-Long %d and HTTP_X_LONG %d", len(r.Path()), len(r.Header("X-Long")), len(r.Var("HTTP_X_LONG")))
		}
		_, _ = w.Write(r.Var("HTTP_X_LAST"))
		_, _ = w.WriteString(uwsgi.Var(new(http.Request).WithContext(r.Context()), "HTTP_X_LAST"))
	})})
	dialHTTP(t, addr, formatRequest("GET", "/%61"+long, "X-Long: "+long+"\r\nX-Last: z\r\n\r\n")).readResponse(t, false).expect(t, http.StatusOK, "zz")
}
