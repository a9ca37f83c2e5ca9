package net_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/baton/baton/internal/membudget"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func waitForReservedBytes(t *testing.T, s *net.Server, expected int64) {
	t.Helper()
	testbed.WaitUntil(t, "the reserved bytes are as expected", func() bool { return s.ReservedBytes() == expected })
}

// acknowledgeLine ignores Pending's error, as the handler in docs/streams.md does.
func acknowledgeLine(s net.Stream) error {
	input, _ := s.Pending()
	if s.Discard(bytes.IndexByte(input, '\n')+1) == 0 {
		return nil
	}
	return s.WriteLater([]byte("ok"))
}

func TestMaxMemoryRejectsOnlyLargeMessages(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		log := new(testbed.Log)
		s := &net.Server{Handler: net.HandlerFunc(acknowledgeLine), MaxMemory: 512 << 10, Logger: log.Logger()}
		addr := via.serve(t, s)
		stalled, rejected, small := via.dial(t, addr), via.dial(t, addr), via.dial(t, addr)
		// Its buffer would quadruple to 1 MiB, but a smaller one fits.
		testbed.Send(t, stalled, strings.Repeat("x", 500<<10))
		waitForReservedBytes(t, s, 512<<10)

		testbed.Send(t, rejected, strings.Repeat("x", 2<<20)+"\n")
		testbed.ExpectEOF(t, rejected)
		log.WaitForText(t, "Server.MaxMemory is 524288")
		testbed.Send(t, small, strings.Repeat("x", membudget.ExemptBytes-1)+"\n")
		testbed.Expect(t, small, "ok")

		testbed.Send(t, stalled, "\npartial")
		testbed.Expect(t, stalled, "ok")
		waitForReservedBytes(t, s, 0)
	})
}

func TestPeekReturnsMaxMemoryError(t *testing.T) {
	testbed.CheckLeaks(t)
	result := make(chan error, 1)
	s := &net.Server{MaxMemory: 1, Handler: net.HandlerFunc(func(s net.Stream) error {
		_, err := s.Peek(200 << 10)
		result <- err
		return io.EOF
	})}
	testbed.Send(t, testbed.Dial(t, serveWith(t, "tcp", s)), make([]byte, 200<<10))
	expectErrorIs(t, testbed.Receive(t, result, "Peek"), membudget.ErrExhausted)
}

func TestMaxMemoryIsReleasedHoweverInputEnds(t *testing.T) {
	const size = 200 << 10
	for name, finish := range map[string]func(net.Stream) error{
		"Discard": func(s net.Stream) error { s.Discard(size); return nil },
		"Read":    func(s net.Stream) error { _, err := io.ReadFull(s, make([]byte, size)); return err },
		"error":   func(net.Stream) error { return io.ErrUnexpectedEOF },
		"panic":   func(net.Stream) error { panic("injected") },
		"Abort":   net.Stream.Abort,
		"Detach":  func(s net.Stream) error { s.Discard(size); return s.Detach() },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			latch := testbed.NewLatch(t)
			s := &net.Server{Logger: new(testbed.Log).Logger(), Handler: net.HandlerFunc(func(s net.Stream) error {
				_, err := s.Peek(size)
				if err != nil {
					return err
				}
				latch.Wait()
				return finish(s)
			})}
			testbed.Send(t, testbed.Dial(t, serveWith(t, "tcp", s)), make([]byte, size))
			testbed.WaitUntil(t, "the buffer is counted", func() bool { return s.ReservedBytes() >= size })
			latch.Open()
			waitForReservedBytes(t, s, 0)
		})
	}
}
