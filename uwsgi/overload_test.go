package uwsgi_test

import (
	"bytes"
	"net"
	"net/http"
	"strconv"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// A wireProtocol selects uwsgi or HTTP/1.1.
type wireProtocol struct{ http bool }

func runForEachProtocol(t *testing.T, test func(t *testing.T, p wireProtocol)) {
	t.Run("uwsgi", func(t *testing.T) { testbed.CheckLeaks(t); test(t, wireProtocol{}) })
	t.Run("http", func(t *testing.T) { testbed.CheckLeaks(t); test(t, wireProtocol{http: true}) })
}

func (p wireProtocol) serve(t *testing.T, s *uwsgi.Server) (net.Addr, *testbed.Log) {
	t.Helper()
	if !p.http {
		return startServer(t, "tcp", s)
	}
	log := new(testbed.Log)
	s.Logger = log.Logger()
	return serveHTTP(t, "tcp", s), log
}

// formatHeader returns the header section of a request after which the connection closes.
func (p wireProtocol) formatHeader(path string, length int) string {
	if p.http {
		return formatRequest("POST", path, "Connection: close\r\nContent-Length: "+strconv.Itoa(length)+"\r\n\r\n")
	}
	return newPostPacket(path, length)
}

func (p wireProtocol) newDirectTarget(t *testing.T, addr net.Addr) httpTarget {
	s := newHTTPTarget(t, "http://"+addr.String())
	if !p.http {
		s.client.Transport = &uwsgi.Transport{Addr: addr.String(), Dispatcher: testbed.NewDispatcher(t, nil)}
	}
	return s
}

func (p wireProtocol) startNginx(t *testing.T, addr net.Addr) httpTarget {
	if p.http {
		return startNginxProxyPass(t, addr, keepAliveDirectives+"client_max_body_size 0;")
	}
	return startNginxUWSGIPass(t, addr, "client_max_body_size 0;")
}

// newLargeUpload returns a body that exceeds the socket buffers.
func newLargeUpload() *bytes.Reader { return bytes.NewReader(make([]byte, 16<<20)) }

// newBlockingHandler returns a handler that blocks requests for /hold until latch opens.
func newBlockingHandler(latch *testbed.Latch) uwsgi.HandlerFunc {
	return func(w *uwsgi.Response, r *uwsgi.Request) {
		if string(r.Path()) == "/hold" {
			latch.Wait()
		}
		writeHello(w, r)
	}
}

func waitForInFlight(t *testing.T, s *uwsgi.Server, n int) {
	t.Helper()
	testbed.WaitUntil(t, strconv.Itoa(n)+" requests in flight", func() bool { return s.Stats().InFlight == n })
}

func TestMaxInFlightShedsBelowMaxWorkersAndRecovers(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		workers := testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 4})
		latch := testbed.NewLatch(t)
		defer latch.Open()
		s := &uwsgi.Server{Handler: newBlockingHandler(latch), Dispatcher: workers}
		addr, _ := p.serve(t, s)
		buffered := []testbed.Conn{dialAndSend(t, addr, p.formatHeader("/hold", 0)), dialAndSend(t, addr, p.formatHeader("/hold", 0))}
		waitForInFlight(t, s, len(buffered))
		for range 10 {
			got := roundTrip(t, addr, p.formatHeader("/", 0))
			got.expect(t, http.StatusServiceUnavailable, "overloaded")
			if got.header.Get("Retry-After") == "" {
				t.Fatal("there is no Retry-After")
			}
		}
		latch.Open()
		for _, c := range buffered {
			readResponse(t, c).expect(t, http.StatusOK, "hello")
		}
		waitForInFlight(t, s, 0)
		roundTrip(t, addr, p.formatHeader("/", 0)).expect(t, http.StatusOK, "hello")
		if got := s.Stats(); got.Shed != 10 || got.ByClass[5] != 10 {
			t.Fatalf("the stats are %+v", got)
		}
	})
}

func TestShedUploadGets503ThroughNginx(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		latch := testbed.NewLatch(t)
		s := &uwsgi.Server{Handler: newBlockingHandler(latch), MaxInFlight: 1}
		addr, _ := p.serve(t, s)
		front := p.startNginx(t, addr)
		dialAndSend(t, addr, p.formatHeader("/hold", 0))
		waitForInFlight(t, s, 1)
		front.do(t, "POST", "/", newLargeUpload()).expect(t, http.StatusServiceUnavailable, "overloaded")
		latch.Open()
		waitForInFlight(t, s, 0)
		front.do(t, "GET", "/", nil).expect(t, http.StatusOK, "hello")
		front.expectNoNginxErrors(t)
	})
}
