package net_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestCloseGraceServesInputAfterShutdown(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		received := make(chan string, 1)
		s := &net.Server{CloseGrace: time.Hour, Handler: net.HandlerFunc(func(s net.Stream) error {
			input, ended := s.Pending()
			if len(input) >= len("late") {
				s.Discard(len(input))
				received <- string(input)
			}
			return ended
		})}
		stream, client := via.connect(t, s)
		if stream.IsWriteClosed() {
			t.Error("IsWriteClosed is true before Shutdown")
		}
		returned := runInBackground(func() error { return s.Shutdown(t.Context()) })
		testbed.ExpectEOF(t, client)
		if !stream.IsWriteClosed() {
			t.Error("IsWriteClosed is false after the end of output")
		}
		testbed.Send(t, client, "la")
		testbed.Send(t, client, "te")
		if got := testbed.Receive(t, received, "the input"); got != "late" {
			t.Errorf("the handler got %q", got)
		}
		testbed.RequireNoError(t, client.Close())
		testbed.RequireNoError(t, testbed.Receive(t, returned, "Shutdown"))
	})
}

// startUnreadReply has s write a reply that fills the client's receive buffer, and stay in its handler until the latch opens.
func startUnreadReply(t *testing.T, s *net.Server) (client testbed.Conn, replyBytes int, latch *testbed.Latch) {
	t.Helper()
	latch, written := testbed.NewLatch(t), make(chan int, 1)
	s.Handler = net.HandlerFunc(func(s net.Stream) error {
		input, ended := s.Pending()
		s.Discard(len(input))
		if string(input) != "1" {
			return ended
		}
		testbed.RequireNoError(t, s.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, _ := s.Write(make([]byte, 64<<20)) // it times out once the kernel's buffers are full
		testbed.RequireNoError(t, s.SetWriteDeadline(time.Time{}))
		_, _ = s.Write(nil) // it clears the failure
		written <- n
		latch.Wait()
		return nil
	})
	client = testbed.Dial(t, serveWith(t, "tcp", s))
	testbed.Send(t, client, "1")
	return client, testbed.Receive(t, written, "the reply"), latch
}

func expectByteCount(t *testing.T, r io.Reader, expected int) {
	t.Helper()
	n, err := io.Copy(io.Discard, r)
	if int(n) != expected || err != nil {
		t.Errorf("read %d bytes and %v, expected %d and a clean end", n, err, expected)
	}
}

func TestCloseGraceDoesNotResetUnreadOutput(t *testing.T) {
	testbed.CheckLeaks(t)
	s := &net.Server{CloseGrace: time.Millisecond}
	client, replyBytes, latch := startUnreadReply(t, s)
	latch.Open()
	testbed.RequireNoError(t, s.Shutdown(t.Context()))
	expectByteCount(t, client, replyBytes)
}

func TestShutdownDeliversReplyDespitePipelinedInput(t *testing.T) {
	testbed.CheckLeaks(t)
	s := new(net.Server)
	client, replyBytes, latch := startUnreadReply(t, s)
	testbed.Send(t, client, "2")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expectErrorIs(t, s.Shutdown(cancelled), context.Canceled)
	latch.Open()
	expectByteCount(t, client, replyBytes)
}
