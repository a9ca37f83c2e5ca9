package uwsgi_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// newBodyReadingHandler returns a handler that calls Request.Body and writes nothing, and a channel of the errors.
func newBodyReadingHandler() (uwsgi.HandlerFunc, <-chan error) {
	results := make(chan error, 1)
	return func(_ *uwsgi.Response, r *uwsgi.Request) {
		_, err := r.Body()
		results <- err
	}, results
}

func expectError(t *testing.T, results <-chan error, expected error) {
	t.Helper()
	if err := testbed.Receive(t, results, "the handler"); !errors.Is(err, expected) {
		t.Fatalf("the handler got %v; expected %v", err, expected)
	}
}

func TestBodyIsEchoedAtBufferBoundaries(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		addr := serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			if string(r.Path()) == "/copy" {
				_, _ = io.Copy(w, r)
				return
			}
			body, _ := r.Body()
			_, _ = w.Write(body)
		})
		for _, base := range []int{1, 16 << 10, 64 << 10, 128 << 10, 4 << 20} {
			for size := base - 1; size <= base+1; size++ {
				for _, path := range []string{"/copy", "/whole"} {
					// Like Apache, this client reads nothing until it has sent everything.
					payload := string(testbed.NewPayload(size, size))
					got := roundTrip(t, addr, newPostPacket(path, size)+payload)
					if hasLength := got.header["Content-Length"] != nil; got.body != payload || hasLength != (size <= 64<<10) {
						t.Fatalf("%s of %d bytes gave %d, with header %v", path, size, len(got.body), got.header)
					}
				}
			}
		}
	})
}

func TestTruncatedBodyReturnsErrUnexpectedEOF(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		h, results := newBodyReadingHandler()
		addr := serveNative(t, network, h)
		for _, sent := range []int{0, 5, 99_999} {
			c := dialAndSend(t, addr, newPostPacket("/", 100_000)+strings.Repeat("x", sent))
			testbed.RequireNoError(t, c.CloseWrite())
			expectError(t, results, io.ErrUnexpectedEOF)
			readResponse(t, c).expect(t, http.StatusBadRequest, "")
		}
	})
}

func TestMaxBodySizeRejectsDeclaredLength(t *testing.T) {
	h, results := newBodyReadingHandler()
	addr, _ := startServer(t, "tcp", &uwsgi.Server{Handler: h, MaxBodySize: 10})
	for request, expected := range map[string]error{
		newPostPacket("/", 1<<30):              uwsgi.ErrBodyTooLarge,
		newPostPacket("/", 11) + "12345678901": uwsgi.ErrBodyTooLarge,
		newPostPacket("/", 10) + "1234567890":  nil,
	} {
		status := map[bool]int{true: http.StatusOK, false: http.StatusRequestEntityTooLarge}[expected == nil]
		roundTrip(t, addr, request).expect(t, status, "")
		expectError(t, results, expected)
	}
}

func TestExplicitMaxBodySizeLimitsStreamedBody(t *testing.T) {
	const maxBodyBytes = 100_000
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, _ := p.serve(t, &uwsgi.Server{MaxBodySize: maxBodyBytes, Handler: uwsgi.HTTP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if n, _ := io.Copy(io.Discard, r.Body); n > maxBodyBytes {
				t.Errorf("the handler got %d bytes", n)
			}
		}))})
		client := p.newDirectTarget(t, addr)
		for size, status := range map[int]int{maxBodyBytes: http.StatusOK, maxBodyBytes + 1: http.StatusRequestEntityTooLarge} {
			text := strings.Repeat("x", size)
			client.do(t, "POST", "/", strings.NewReader(text)).expect(t, status, "")
			client.do(t, "POST", "/", io.MultiReader(strings.NewReader(text))).expect(t, status, "") // of unknown length
		}
	})
}

func TestBodyTimeoutAndMinBodyRateFailRead(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		h, results := newBodyReadingHandler()
		addr, _ := startServer(t, network, &uwsgi.Server{Handler: h, BodyTimeout: 50 * time.Millisecond, MinBodyRate: 1 << 20})
		roundTrip(t, addr, newPostPacket("/", 100)+"some").expect(t, http.StatusRequestTimeout, "")
		expectError(t, results, os.ErrDeadlineExceeded)

		slowClient := dialAndSend(t, addr, newPostPacket("/", 1<<20))
		testbed.WaitUntil(t, "the slow body times out", func() bool {
			testbed.Send(t, slowClient, "x")
			return len(results) > 0
		})
		expectError(t, results, os.ErrDeadlineExceeded)
	})
}

func TestBodyTimeoutExcludesHandlerTime(t *testing.T) {
	const timeout = 250 * time.Millisecond
	addr, _ := startServer(t, "unix", &uwsgi.Server{BodyTimeout: timeout, WriteTimeout: timeout, HeadTimeout: timeout,
		Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			_, _ = r.Read(make([]byte, 1))
			time.Sleep(2 * timeout) // the behaviour under test: this time counts against no timeout
			_, _ = io.Copy(w, r)
		})})
	payload := string(testbed.NewPayload(1, 1<<20))
	roundTrip(t, addr, newPostPacket("/", len(payload))+payload).expect(t, http.StatusOK, payload[1:])
}

func TestBodyIsReadableAfterResponseStarts(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		c := dialAndSend(t, serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = nil
			startStream(w)
			_, _ = io.Copy(w, r.Body)
		}), newPostPacket("/", 8<<20))
		testbed.Expect(t, c, "HTTP/1.1 200 OK\r\nX-Accel-Buffering: no\r\n\r\npart")
		payload := testbed.NewPayload(1, 8<<20)
		testbed.Send(t, c, payload)
		testbed.Expect(t, c, payload)
		testbed.ExpectEOF(t, c)
	})
}

func TestConcurrentReadDoesNotBlockResponseAndFailsOnReturn(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		results := make(chan error, 1)
		addr := serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			go func() { _, err := r.Body.Read(make([]byte, 1)); results <- err }()
			testbed.WaitUntil(t, "the read has started", func() bool { return uwsgi.IsReadingBody(r) })
			startStream(w)
		})
		roundTrip(t, addr, newPostPacket("/", 100)).expect(t, http.StatusOK, "part")
		if testbed.Receive(t, results, "the read") == nil {
			t.Fatal("the read succeeded")
		}
	})
}

func TestAbortResetsAfterDelayedBody(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		c := dialAndSend(t, serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			_ = w.Flush()
			_, _ = io.CopyN(io.Discard, r, 100_000)
			panic(http.ErrAbortHandler)
		}), newPostPacket("/", 1<<20))
		testbed.Expect(t, c, "HTTP/1.1 200")
		testbed.Send(t, c, make([]byte, 100_000))
		testbed.ExpectReset(t, c)
	})
}

func TestHandlerStatusOverridesBodyErrorStatus(t *testing.T) {
	c := dialAndSend(t, serveHandler(t, "unix", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(expiredDeadline)
		_, _ = io.ReadAll(r.Body)
		w.WriteHeader(http.StatusUnprocessableEntity)
		startStream(w)
	}), newPostPacket("/", 100))
	readResponse(t, c).expect(t, http.StatusUnprocessableEntity, "part")
}

// The body follows the variables in a separate read, which on gVisor repeated the peeked bytes.
func TestBodyInSeparateReadsArrivesIntact(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		progress := make(chan struct{})
		c := dialAndSend(t, serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			for err := error(nil); err == nil; _, err = io.CopyN(w, r, 5) {
				progress <- struct{}{}
			}
		}), newPostPacket("/", 10))
		for _, part := range []string{"01234", "56789"} {
			testbed.Receive(t, progress, "the handler")
			testbed.Send(t, c, part)
		}
		testbed.Receive(t, progress, "the handler")
		readResponse(t, c).expect(t, http.StatusOK, "0123456789")
	})
}

// lighttpd sends a body from a file, in chunks. The socket is not writable again
// until the last byte of a chunk has been consumed.
func TestPeekedByteDoesNotStallPollingSender(t *testing.T) {
	const chunkBytes = 64 << 10
	outputStarted := testbed.NewLatch(t)
	addr := serveNative(t, "unix", func(w *uwsgi.Response, r *uwsgi.Request) {
		total, err := r.Read(make([]byte, 1))
		outputStarted.Open()
		for err == nil {
			var n int
			n, err = r.Read(make([]byte, 4096))
			total += n
		}
		_, _ = w.WriteString(strconv.Itoa(total))
	})
	c := dialAndSend(t, addr, newPostPacket("/", chunkBytes+2)+"<")
	outputStarted.Wait()
	raw, err := c.(syscall.Conn).SyscallConn()
	testbed.RequireNoError(t, err)
	file := testbed.NewFile(t, make([]byte, chunkBytes))
	testbed.RequireNoError(t, raw.Control(func(fd uintptr) {
		if n, err := unix.Sendfile(int(fd), int(file.Fd()), new(int64), chunkBytes); n != chunkBytes {
			t.Skipf("sendfile took %d bytes: %v", n, err)
		}
		testbed.WaitUntil(t, "the socket is writable", func() bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
			return n > 0
		})
	}))
	testbed.Send(t, c, ">")
	readResponse(t, c).expect(t, http.StatusOK, strconv.Itoa(chunkBytes+2))
}
