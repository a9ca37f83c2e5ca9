package thriftsrv_test

import (
	"context"
	"crypto/tls"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

const drainText = "during the drain"

// newCountingStub counts the calls with drainText.
func newCountingStub(runCount *atomic.Int32) sample.StubFunc {
	return func(_ context.Context, text string) (string, error) {
		if text == drainText {
			runCount.Add(1)
		}
		return text, nil
	}
}

func setLongCloseGrace(s *thriftsrv.Server) { s.CloseGrace = time.Hour }

func TestShutdownRunsOnewaysButNotCallsDuringCloseGrace(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		var runCount atomic.Int32
		// Middleware hides the methods' kinds.
		processor := thrift.WrapProcessor(sample.NewProcessor(newCountingStub(&runCount)), newConcurrencyLimiter(true))
		e := dep.startServer(t, serverConfig{processor: processor, configure: setLongCloseGrace})
		var clients []apacheClient
		for _, enc := range allEncodings {
			c := e.connect(t, enc)
			expectEcho(t, c, newAllTypesValue())
			clients = append(clients, c)
		}
		returned := e.startShutdown(t)
		for _, c := range clients {
			testbed.ExpectEOF(t, c.conn)
			testbed.RequireNoError(t, c.Fire(t.Context(), drainText))
			_, err := c.Run(contextWithTimeout(t), drainText)
			if err == nil {
				t.Fatal("a two-way call succeeded after the end of the stream")
			}
			// The reply of a void method whose kind is unknown must not close the connection.
			_ = sample.NewSecondClient(c.newServiceClient("Second")).Check(contextWithTimeout(t), true)
			testbed.RequireNoError(t, c.Fire(t.Context(), drainText))
			testbed.RequireNoError(t, c.conn.Close())
		}
		testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
		if got, expected := int(runCount.Load()), 2*len(allEncodings); got != expected {
			t.Errorf("%d methods ran, expected the %d oneways", got, expected)
		}
	})
}

func TestShutdownRunsPythonOnewaysDuringCloseGrace(t *testing.T) {
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		var runCount atomic.Int32
		count, allOpen := newCountingStub(&runCount), make(chan struct{})
		e := dep.startServer(t, serverConfig{configure: setLongCloseGrace, stub: func(ctx context.Context, text string) (string, error) {
			if text == "all open" {
				close(allOpen)
			}
			return count(ctx, text)
		}})
		cmd, returned := newPythonCommand(t, "testdata/drain.py", []*endpoint{e}), make(chan error, 1)
		go func() {
			select {
			case <-allOpen:
				returned <- e.server.Shutdown(t.Context())
			case <-t.Context().Done():
			}
		}()
		runCommand(t, cmd)
		testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
		if got, expected := int(runCount.Load()), 3*len(allEncodings); got != expected {
			t.Errorf("%d oneways ran, expected %d", got, expected)
		}
	})
}

// waitForFullClose returns once the kernel has seen both directions of c close. It reads nothing.
func waitForFullClose(t *testing.T, c apacheClient) {
	t.Helper()
	conn := c.conn
	if tlsConn, ok := conn.(*tls.Conn); ok {
		conn = tlsConn.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		socket = testbed.GetTCPConn(conn)
	}
	raw, err := socket.SyscallConn()
	testbed.RequireNoError(t, err)
	testbed.WaitUntil(t, "poll reports POLLHUP", func() bool {
		fds := make([]unix.PollFd, 1)
		testbed.RequireNoError(t, raw.Control(func(fd uintptr) {
			fds[0].Fd = int32(fd)
			_, _ = unix.Poll(fds, 0) // after EINTR it is called again
		}))
		return fds[0].Revents&unix.POLLHUP != 0
	})
}

func TestOnewayFailsAfterDefaultCloseGrace(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports unacknowledged output")
	}
	forEachDeployment(t, socketDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		c := e.connect(t, defaultEncoding)
		expectAlive(t, c)
		testbed.RequireNoError(t, e.server.Shutdown(contextWithTimeout(t)))
		waitForFullClose(t, c)
		err := c.Fire(t.Context(), "after the close")
		if err == nil {
			t.Error("the send returned nil after the close")
		}
	})
}

func TestIdleTimeoutRunsOnewaysDuringCloseGrace(t *testing.T) {
	testbed.CheckLeaks(t)
	blocker := newBlockingStub(t)
	e := tcpDeployment.startServer(t, serverConfig{stub: blocker.handleCall, configure: func(s *thriftsrv.Server) { s.IdleTimeout, s.CloseGrace = time.Millisecond, time.Hour }})
	c := e.connect(t, defaultEncoding)
	testbed.ExpectEOF(t, c.conn)
	testbed.RequireNoError(t, c.Fire(t.Context(), "block"))
	blocker.waitForCall(t)
}

func TestMaxInFlightAdmitsFirstOnewayBehindMiddleware(t *testing.T) {
	testbed.CheckLeaks(t)
	blocker := newBlockingStub(t)
	passThrough := func(_ string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
		return thrift.WrappedTProcessorFunction{Wrapped: next.Process}
	}
	e := tcpDeployment.startServer(t, serverConfig{
		processor: thrift.WrapProcessor(sample.NewProcessor(blocker.handleCall), passThrough),
		configure: func(s *thriftsrv.Server) { s.MaxInFlight = 1 },
	})
	e.startBlockedCall(t)
	blocker.waitForCall(t)
	c := e.connect(t, defaultEncoding)
	_, err := c.Run(contextWithTimeout(t), "shed")
	expectException(t, err, thrift.INTERNAL_ERROR, "overloaded")
	testbed.RequireNoError(t, c.Fire(t.Context(), "block"))
	blocker.waitForCall(t)
}
