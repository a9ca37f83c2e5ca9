package uwsgi_test

import (
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// respondByPath ends a request in the way that its path names.
func respondByPath(w *uwsgi.Response, r *uwsgi.Request) {
	switch string(r.Path()) {
	case "/missing":
		w.SetStatus(http.StatusNotFound)
	case "/panic":
		panic("requested by the test")
	case "/exit":
		runtime.Goexit()
	case "/disconnect":
		<-r.Context().Done()
	default:
		writeHello(w, r)
	}
}

func TestAccessLogSelectsRequests(t *testing.T) {
	for name, c := range map[string]struct {
		log      uwsgi.AccessLog
		expected string
	}{
		"all":          {expected: `"/a\r\nb" 200,/missing 404,`},
		"errors":       {uwsgi.AccessLog{Errors: true}, "/missing 404,"},
		"all are slow": {uwsgi.AccessLog{Slow: 1}, `"/a\r\nb" 200,/missing 404,`},
		"none is slow": {uwsgi.AccessLog{Slow: time.Hour}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
				s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(respondByPath), AccessLog: &c.log}
				addr, log := p.serve(t, s)
				disconnecting := dialAndSend(t, addr, p.formatHeader("/disconnect", 0))
				waitForInFlight(t, s, 1)
				testbed.RequireNoError(t, disconnecting.Close())
				waitForInFlight(t, s, 0)
				client := p.newDirectTarget(t, addr)
				client.do(t, "GET", "/a%0D%0Ab", nil)
				client.do(t, "GET", "/missing", nil)
				client.client.CloseIdleConnections()
				testbed.RequireNoError(t, s.Shutdown(t.Context()))
				var got strings.Builder
				for _, m := range regexp.MustCompile(`level=[^D].* path=(\S+) .*status=(\d+)`).FindAllStringSubmatch(log.String(), -1) {
					got.WriteString(m[1] + " " + m[2] + ",")
				}
				if got.String() != c.expected {
					t.Fatalf("the log is\n%s\nexpected %s", log, c.expected)
				}
			})
		})
	}
}

func TestAccessLogKeepsStatusOfInterruptedStream(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, log := p.serve(t, &uwsgi.Server{AccessLog: &uwsgi.AccessLog{}, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			startStream(w)
			<-r.Context().Done()
		}))})
		c := dialAndSend(t, addr, p.formatHeader("/", 0))
		testbed.Expect(t, c, "HTTP/1.1 200")
		testbed.RequireNoError(t, c.Close())
		log.WaitForText(t, "status=200 bytes=4")
	})
}

func TestStatsCountEveryOutcome(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(respondByPath)}
		addr, _ := p.serve(t, s)
		disconnecting := dialAndSend(t, addr, p.formatHeader("/disconnect", 0))
		waitForInFlight(t, s, 1)
		testbed.RequireNoError(t, disconnecting.Close())
		var sent uint64
		for _, path := range []string{"/", "/missing", "/panic", "/exit"} {
			sent += uint64(len(roundTrip(t, addr, p.formatHeader(path, 0)).body))
		}
		testbed.WaitUntil(t, "the connections to close", func() bool { return s.Stats().Conns == 0 })
		waitForInFlight(t, s, 0)
		got := s.Stats()
		if got.Accepted != 5 || got.Requests != 5 || got.ByClass != [6]uint64{2: 1, 4: 1, 5: 2} || got.Left != 1 ||
			got.Panics != 2 || got.BytesOut != sent || got.Latency.Count() != 5 || got.Dispatcher.Runs == 0 {
			t.Fatalf("the stats are %+v", got)
		}
	})
}

func TestDrainingNotifiesStreamsAndHijackedConns(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		s := &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stream" {
				startStream(w)
				<-uwsgi.Draining(r.Context())
				_, _ = io.WriteString(w, "bye")
			} else if c, _, err := http.NewResponseController(w).Hijack(); err == nil {
				go func() {
					defer c.Close()
					_, _ = io.WriteString(c, "hi")
					<-uwsgi.Draining(r.Context())
					_, _ = io.WriteString(c, "bye")
				}()
			}
		}))}
		addr, _ := p.serve(t, s)
		tunnel := dialAndSend(t, addr, p.formatHeader("/hijack", 0))
		testbed.Expect(t, tunnel, "hi")
		stream := dialAndSend(t, addr, p.formatHeader("/stream", 0))
		testbed.WaitUntil(t, "only the stream to run", func() bool { return s.Stats().Requests == 1 && s.Stats().InFlight == 1 })
		returned := make(chan error, 1)
		go func() { returned <- s.Shutdown(t.Context()) }()
		testbed.Expect(t, tunnel, "bye")
		readResponse(t, stream).expect(t, http.StatusOK, "partbye")
		testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
	})
}

func TestShutdownGivesIdleConnsGracePeriod(t *testing.T) {
	s := &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)}
	l, served := testbed.Listen(t, "tcp"), make(chan error, 1)
	defer s.Close()
	go func() { served <- s.ServeHTTPListener(l) }()
	call := formatRequest("GET", "/", "\r\n")
	active, silent := dialHTTP(t, l.Addr(), call), dialHTTP(t, l.Addr(), call)
	active.readResponse(t, false)
	silent.readResponse(t, false)
	returned := make(chan error, 1)
	go func() { returned <- s.Shutdown(t.Context()) }()
	_ = testbed.Receive(t, served, "the listener to close")
	testbed.Send(t, active, call)
	active.readResponse(t, true).expect(t, http.StatusOK, "hello")
	testbed.RequireNoError(t, active.Close())
	testbed.ExpectEOF(t, silent)
	testbed.RequireNoError(t, silent.Close())
	testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
}
