package uwsgi_test

import (
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func TestMaxInFlightExemptIsCalledOnlyAtTheLimit(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		latch, calledPaths := testbed.NewLatch(t), make(chan string, 10)
		s := &uwsgi.Server{Handler: newBlockingHandler(latch), MaxInFlight: 1, MaxInFlightExempt: func(r *uwsgi.Request) bool {
			path := string(r.Path())
			calledPaths <- path
			if path == "/panic" {
				panic("requested by the test")
			}
			return path == "/healthz"
		}}
		addr, log := p.serve(t, s)
		held := dialAndSend(t, addr, p.formatHeader("/hold", 0))
		waitForInFlight(t, s, 1)
		for path, expectedStatus := range map[string]int{"/healthz": 200, "/cart": 503, "/panic": 500} {
			roundTrip(t, addr, p.formatHeader(path, 0)).expect(t, expectedStatus, "")
			if calledPath := testbed.Receive(t, calledPaths, "MaxInFlightExempt"); calledPath != path {
				t.Fatalf("MaxInFlightExempt was called for %s, expected %s", calledPath, path)
			}
		}
		log.WaitForText(t, "requested by the test")
		latch.Open()
		readResponse(t, held).expect(t, http.StatusOK, "")
		testbed.RequireNoError(t, s.Shutdown(t.Context()))
		if stats := s.Stats(); stats.InFlight != 0 || stats.Shed != 1 || stats.Requests != 4 {
			t.Fatalf("the statistics are %+v; expected InFlight 0, Shed 1 and Requests 4", stats)
		}
	})
}
