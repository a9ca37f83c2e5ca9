package net_test

import (
	"crypto/tls"
	"errors"
	stdnet "net"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// expectNoInput requires that c stays open, with nothing to read, for 20 ms.
func expectNoInput(t *testing.T, c stdnet.Conn) {
	t.Helper()
	testbed.RequireNoError(t, c.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := c.Read(make([]byte, 1))
	expectTimeout(t, err)
	testbed.RequireNoError(t, c.SetReadDeadline(time.Now().Add(testbed.DefaultTimeout)))
}

func TestPauseReadsAppliesBackPressure(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		stream, c := via.connect(t, new(net.Server))
		testbed.RequireNoError(t, stream.PauseReads())
		payload := testbed.NewPayload(1, bulkBytes)
		sent := runInBackground(func() error { _, err := c.Write(payload); return errors.Join(err, c.CloseWrite()) })
		expectNoInput(t, c)
		if len(sent) > 0 {
			t.Fatal("the paused stream took all of the input")
		}
		testbed.RequireNoError(t, stream.ResumeReads())
		testbed.Expect(t, c, payload)
		testbed.ExpectEOF(t, c)
		testbed.RequireNoError(t, testbed.Receive(t, sent, "the write to end"))
	})
}

func TestPendingInputAndItsEndWaitForResume(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		// With input pending, only the pause keeps this timeout from closing the stream.
		stream, c := via.connect(t, &net.Server{
			MessageTimeout: map[bool]time.Duration{true: time.Millisecond}[via.cert.Server == nil],
			Handler: net.HandlerFunc(func(s net.Stream) error {
				if input, _ := s.Pending(); len(input) > 0 {
					_ = s.PauseReads()
				}
				return echoLine(s)
			}),
		})
		testbed.Send(t, c, "one\ntwo\n")
		testbed.RequireNoError(t, c.CloseWrite())
		for _, line := range []string{"one\n", "two\n"} {
			testbed.Expect(t, c, line)
			expectNoInput(t, c)
			testbed.Send(t, stream, "open")
			testbed.Expect(t, c, "open")
			testbed.RequireNoError(t, stream.ResumeReads())
		}
		testbed.ExpectEOF(t, c)
	})
}

func TestIdleTimeoutRunsOnlyAfterResume(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		streams := make(chan net.Stream, 1)
		c := testbed.Dial(t, transport{network: network}.serve(t, &net.Server{
			IdleTimeout: time.Millisecond,
			OnOpen:      func(s net.Stream) error { defer func() { streams <- s }(); return s.PauseReads() },
		}))
		stream := testbed.Receive(t, streams, "the stream")
		expectNoInput(t, c)
		testbed.RequireNoError(t, stream.ResumeReads())
		testbed.ExpectEOF(t, c)
	})
}

func TestResumeFromAnotherGoroutineIsNeverLost(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		c := testbed.Dial(t, serve(t, network, func(s net.Stream) error {
			_ = s.PauseReads()
			go func() { _ = s.ResumeReads() }()
			return echoLine(s)
		}))
		for range 200 {
			testbed.Send(t, c, "a\nb\n")
			testbed.Expect(t, c, "a\nb\n")
		}
	})
}

func TestReadReportsResetConsumedByWrite(t *testing.T) {
	testbed.CheckLeaks(t)
	s, client := newStreamPair(t, "tcp")
	defer s.Close()
	testbed.RequireNoError(t, errors.Join(testbed.GetTCPConn(client).SetLinger(0), client.Close()))
	testbed.WaitUntil(t, "a write fails", func() bool { return s.TryWrite([]byte("x")) != nil })
	testbed.ExpectReset(t, s)
}

func TestReadReportsResetConsumedByTLSWrite(t *testing.T) {
	testbed.CheckLeaks(t)
	s, client := transport{"tcp", testbed.NewCertificate(t)}.connect(t, new(net.Server))
	defer s.Close()
	testbed.RequireNoError(t, s.Detach())
	socket := testbed.GetTCPConn(client.(*tls.Conn).NetConn())
	testbed.RequireNoError(t, errors.Join(socket.SetLinger(0), socket.Close()))
	testbed.WaitUntil(t, "a write fails", func() bool { _, err := s.Write([]byte("x")); return err != nil })
	testbed.ExpectReset(t, s)
}
