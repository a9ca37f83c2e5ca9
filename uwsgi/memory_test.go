package uwsgi_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const bulkSize = 256 << 20

// newBulkHandler runs in a child process, so that its heap can be measured alone.
func newBulkHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/duplex", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	mux.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n, err)
	})
	mux.HandleFunc("/peak", func(w http.ResponseWriter, _ *http.Request) {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		fmt.Fprint(w, stats.HeapSys)
	})
	return mux
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestBodiesStreamInConstantMemory(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		_, addr := testbed.StartChild(t, "bulk", network)
		transfer := func(path string) net.Conn {
			c := dialAndSend(t, addr, newPostPacket(path, bulkSize))
			_, err := io.CopyN(c, zeros{}, bulkSize)
			testbed.RequireNoError(t, err)
			return c
		}
		readResponse(t, transfer("/upload")).expect(t, http.StatusOK, fmt.Sprint(bulkSize, " <nil>"))
		if n, err := io.Copy(io.Discard, transfer("/duplex")); n < bulkSize || err != nil {
			t.Fatalf("%d bytes came back, %v", n, err)
		}
		if peak, err := strconv.Atoi(roundTrip(t, addr, newGetPacket("/peak")).body); err != nil || peak > 24<<20 {
			t.Fatalf("the heap reached %d bytes, %v", peak, err)
		}
	})
}

func TestDeclaredSizeIsNotAllocated(t *testing.T) {
	clients := testbed.ClampToBacklog(1000)
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		var reading atomic.Int32
		addr := serveNative(t, network, func(_ *uwsgi.Response, r *uwsgi.Request) {
			reading.Add(1)
			_, _ = r.Body()
		})
		before := testbed.MeasureHeap()
		for range clients {
			dialAndSend(t, addr, "\x00\xff\xff\x00")
		}
		roundTrip(t, addr, newGetPacket("/"))
		afterHeaders := testbed.MeasureHeap()
		for range clients {
			dialAndSend(t, addr, newPostPacket("/", 32<<20))
		}
		testbed.WaitUntil(t, "all handlers read", func() bool { return int(reading.Load()) > clients })
		// The clients' ends count too, and so do the handlers' stacks.
		if headerBytes, body := (afterHeaders-before)/int64(clients), (testbed.MeasureHeap()-afterHeaders)/int64(clients); headerBytes > 4<<10 || body > 40<<10 {
			t.Fatalf("a block of 64 KiB costs %d bytes, and a body of 32 MiB %d", headerBytes, body)
		}
	})
}

// newSyscallClient returns a function that makes one request with no allocation.
func newSyscallClient(t *testing.T, addr net.Addr, request, expected string) func() {
	t.Helper()
	family, to := unix.AF_UNIX, unix.Sockaddr(&unix.SockaddrUnix{Name: addr.String()})
	if tcp, ok := addr.(*net.TCPAddr); ok {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Port: tcp.Port, Addr: [4]byte{127, 0, 0, 1}}
	}
	data, response := []byte(request), make([]byte, 512)
	return func() {
		// A failed call shows as a wrong response.
		fd, _ := unix.Socket(family, unix.SOCK_STREAM, 0)
		_ = unix.Connect(fd, to)
		_, _ = unix.Write(fd, data)
		total := 0
		for n, err := 1, error(nil); n > 0 || err == unix.EINTR; total += max(n, 0) {
			n, err = unix.Read(fd, response[total:])
		}
		_ = unix.Close(fd)
		if total < len(expected) || string(response[total-len(expected):total]) != expected {
			t.Fatalf("the response is %q", response[:total])
		}
	}
}

func TestNativeHandlerAllocatesNothing(t *testing.T) {
	testbed.SkipUnderRace(t)
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveNative(t, network, func(w *uwsgi.Response, r *uwsgi.Request) {
			body, _ := r.Body()
			w.SetStatus(http.StatusCreated)
			w.AddHeader("Content-Type", "text/plain")
			_, _ = w.Write(r.Path())
			_, _ = w.Write(r.Header("X-Name"))
			_, _ = w.Write(body[:min(len(body), 4)])
		})
		for _, size := range []int{4, 100_000} {
			request := newGetPacket("/path", "HTTP_X_NAME", "ann", "CONTENT_LENGTH", strconv.Itoa(size)) + strings.Repeat("x", size)
			if allocations := testing.AllocsPerRun(500, newSyscallClient(t, addr, request, "/pathannxxxx")); allocations > 0 {
				t.Errorf("a request with %d bytes allocates %v times", size, allocations)
			}
		}
	})
}

func TestHTTPAdapterAllocationCount(t *testing.T) {
	testbed.SkipUnderRace(t)
	const maxAllocations = 9
	addr := serveHandler(t, "tcp", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, uwsgi.Var(r, "HTTP_X_NAME"))
	})
	sendRequest := newSyscallClient(t, addr, newGetPacket("/", "REQUEST_URI", "/", "HTTP_X_NAME", "ann"), "ann")
	if allocations := testing.AllocsPerRun(500, sendRequest); allocations > maxAllocations {
		t.Errorf("a request allocates %v times, expected at most %d", allocations, maxAllocations)
	}
}

func TestMaxMemoryRejectsLargeBodiesAndServesSmallOnes(t *testing.T) {
	const size = 3 << 20 // its buffer has 4 MiB
	body := strings.Repeat("x", size)
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		server := &uwsgi.Server{MaxMemory: 8 << 20, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			if body, err := r.Body(); err == nil {
				fmt.Fprint(w, len(body))
			}
		})}
		addr, log := p.serve(t, server)
		stalled := []testbed.Conn{dialAndSend(t, addr, p.formatHeader("/", size)+body[1:]), dialAndSend(t, addr, p.formatHeader("/", size)+body[1:])}
		testbed.WaitUntil(t, "the budget is exhausted", func() bool { return server.ReservedBytes() == 8<<20 })
		roundTrip(t, addr, p.formatHeader("/", size)).expect(t, http.StatusServiceUnavailable, "")
		if p.http {
			roundTrip(t, addr, formatRequest("POST", "/", "Transfer-Encoding: chunked\r\n\r\n400000\r\n"+body)).expect(t, http.StatusServiceUnavailable, "")
		}
		log.WaitForText(t, "uwsgi.Server.MaxMemory is 8388608")
		roundTrip(t, addr, p.formatHeader("/", 100_000)+body[:100_000]).expect(t, http.StatusOK, "100000")
		for _, c := range stalled {
			testbed.Send(t, c, "x")
			readResponse(t, c).expect(t, http.StatusOK, strconv.Itoa(size))
		}
		testbed.WaitUntil(t, "the budget is released", func() bool { return server.ReservedBytes() == 0 })
	})
}
