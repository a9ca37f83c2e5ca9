package uwsgi_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestFilesArriveIntactInEveryTopology(t *testing.T) {
	content := "<html>" + string(testbed.NewPayload(1, 300_000))
	name := testbed.NewFile(t, []byte(content)).Name()
	runForEachTopology(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/file" {
			http.ServeFile(w, r, name)
			return
		}
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		}
		if file, err := os.Open(name); err == nil {
			defer file.Close()
			_, _ = io.Copy(w, file)
		}
	}), func(t *testing.T, s httpTarget) {
		for _, path := range []string{"/file", "/sized", "/copy"} {
			for method, expected := range map[string]string{"GET": content, "HEAD": ""} {
				r := s.do(t, method, path, nil)
				if kind := r.header.Get("Content-Type"); r.body != expected || kind != "text/html; charset=utf-8" {
					t.Errorf("%s %s gave %d bytes of type %q", method, path, len(r.body), kind)
				}
			}
		}
		if r := s.do(t, "GET", "/file", nil, "Range", "bytes=1001-200000"); r.status != http.StatusPartialContent || r.body != content[1001:200001] {
			t.Errorf("a range gave status %d and %d bytes", r.status, len(r.body))
		}
		s.do(t, "GET", "/file", nil, "Range", "bytes=0-9,100000-199999").expect(t, http.StatusPartialContent, content[100000:200000])
		s.expectNoNginxErrors(t)
	})
}

func newContentHandler(file *testbed.File) uwsgi.Handler {
	return uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "content.txt", time.Time{}, file)
	}))
}

func TestServeContentCopiesNothingAndKeepsTheConnection(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		content := testbed.NewPayload(1, 1<<20)
		file := testbed.NewFile(t, content)
		conn := dialHTTP(t, serveHTTP(t, network, &uwsgi.Server{Handler: newContentHandler(file)}), formatRequest("GET", "/", "\r\n")+formatRequest("GET", "/", "\r\n"))
		for range 2 {
			conn.readResponse(t, false).expect(t, http.StatusOK, string(content))
		}
		other := testbed.NewFile(t, content)
		roundTrip(t, serveNative(t, network, newContentHandler(other).ServeUWSGI), newGetPacket("/")).expect(t, http.StatusOK, string(content))
		if copied := file.Copied.Load() + other.Copied.Load(); copied > 0 && runtime.GOOS == "linux" {
			t.Fatalf("%d bytes went through user space", copied)
		}
	})
}

func TestTruncatedFileResetsConn(t *testing.T) {
	const size = 64 << 20
	expectReset := func(t *testing.T, start func(uwsgi.Handler) testbed.Conn) {
		t.Helper()
		file := testbed.NewFile(t, nil)
		testbed.RequireNoError(t, file.Truncate(size))
		c := start(newContentHandler(file))
		testbed.Expect(t, c, "HTTP/1.1 200")
		testbed.RequireNoError(t, file.Truncate(size/2))
		testbed.ExpectReset(t, c)
	}
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		expectReset(t, func(h uwsgi.Handler) testbed.Conn {
			return dialAndSend(t, serveNative(t, network, h.ServeUWSGI), newGetPacket("/"))
		})
	})
	expectReset(t, func(h uwsgi.Handler) testbed.Conn {
		return dialAndSend(t, serveHTTP(t, "tcp", &uwsgi.Server{Handler: h}), formatRequest("GET", "/", "\r\n"))
	})
}

func TestReadFromPastContentLengthSendsWhatFits(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		for _, length := range []int{10, 70_000} {
			content := testbed.NewPayload(1, length+1)
			for _, source := range []io.Reader{testbed.NewFile(t, content), struct{ io.Reader }{bytes.NewReader(content)}} {
				results := make(chan error, 1)
				addr, _ := p.serve(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Length", strconv.Itoa(length))
					n, err := io.Copy(w, source)
					if n != int64(length) {
						t.Errorf("io.Copy counted %d bytes, expected %d", n, length)
					}
					results <- err
				}))})
				roundTrip(t, addr, p.formatHeader("/", 0)).expect(t, http.StatusOK, string(content[:length]))
				expectError(t, results, http.ErrContentLength)
			}
		}
	})
}
