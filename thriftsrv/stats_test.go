package thriftsrv_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

// waitForCompletedCalls returns the statistics once n calls have ended and none is running.
func (e *endpoint) waitForCompletedCalls(t *testing.T, n uint64) uwsgi.Stats {
	t.Helper()
	s := e.server.(*thriftsrv.Server)
	testbed.WaitUntil(t, "the calls to end", func() bool { return s.Stats().Requests >= n && s.Stats().InFlight == 0 })
	return s.Stats()
}

func TestMaxInFlightShedsCallsButNotOneways(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall, configure: func(s *thriftsrv.Server) { s.MaxInFlight = 1 }})
		c := e.connect(t, defaultEncoding)
		result, _ := e.startBlockedCall(t)
		blocker.waitForCall(t)
		_, err := c.Run(contextWithTimeout(t), "shed")
		expectException(t, err, thrift.INTERNAL_ERROR, "overloaded")
		for _, messageType := range onewayMessageTypes {
			testbed.Send(t, e.dial(t), defaultEncoding.encodeFire(t, messageType, "block"))
			blocker.waitForCall(t)
		}
		blocker.Open()
		testbed.RequireNoError(t, testbed.Receive(t, result, "the blocked call"))
		if got := e.waitForCompletedCalls(t, 4); got.Shed != 1 || got.ByClass != [6]uint64{2: 3, 5: 1} {
			t.Fatalf("the stats are %+v", got)
		}
		expectAlive(t, c)
	})
}

func TestRequestTimeoutSendsException(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startServer(t, serverConfig{stub: blocker.handleCall, configure: func(s *thriftsrv.Server) { s.RequestTimeout = 10 * time.Millisecond }})
		for _, enc := range allEncodings {
			c := e.connect(t, enc)
			_, err := c.Run(contextWithTimeout(t), "block")
			expectException(t, err, thrift.INTERNAL_ERROR, "RequestTimeout")
			testbed.ExpectEOF(t, c.conn)
			ctx := blocker.waitForCall(t)
			testbed.Receive(t, ctx.Done(), "the context to end")
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Fatalf("the context ended with %v", ctx.Err())
			}
		}
		blocker.Open()
		n := uint64(len(allEncodings))
		if got := e.waitForCompletedCalls(t, n); got.TimedOut != n || got.ByClass != [6]uint64{5: n} {
			t.Fatalf("the stats are %+v", got)
		}
	})
}

func TestStatsAndAccessLogRecordEveryOutcome(t *testing.T) {
	e := tcpDeployment.startServer(t, serverConfig{
		configure: func(s *thriftsrv.Server) { s.AccessLog = new(uwsgi.AccessLog) },
		stub: func(_ context.Context, text string) (string, error) {
			switch text {
			case "panic":
				panic("injected")
			case "exit":
				runtime.Goexit()
			}
			return text, nil
		},
	})
	for _, text := range []string{"fine", "panic", "exit"} {
		_, _ = e.connect(t, defaultEncoding).Run(contextWithTimeout(t), text)
	}
	if got := e.waitForCompletedCalls(t, 3); got.Panics != 2 || got.ByClass != [6]uint64{2: 1, 5: 2} {
		t.Fatalf("the stats are %+v", got)
	}
	e.log.WaitForMatch(t, `method=run .* status=(200)`)
	e.log.WaitForMatch(t, `method=run .* status=(500)`)
}

func TestDrainingSignalsRunningCall(t *testing.T) {
	blocker := newBlockingStub(t)
	e := tcpDeployment.startServer(t, serverConfig{stub: blocker.handleCall})
	e.startBlockedCall(t)
	draining := uwsgi.Draining(blocker.waitForCall(t))
	returned := e.startShutdown(t)
	testbed.Receive(t, draining, "the drain signal")
	blocker.Open()
	testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
}
