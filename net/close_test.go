package net_test

import (
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"strings"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestCloseWithQueuedOutputHoldsNoWorker(t *testing.T) {
	for name, closeStream := range map[string]func(net.Stream) error{
		"Close":   net.Stream.Close,
		"io.EOF":  func(net.Stream) error { return io.EOF },
		"ErrDone": func(net.Stream) error { return net.ErrDone },
	} {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				addr := via.serve(t, &net.Server{
					Dispatcher: newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1}),
					OnOpen: func(s net.Stream) error {
						if err := s.TryWrite(getBulkPayload()); err != nil {
							return err
						}
						return closeStream(s)
					},
				})
				clients := make([]halfCloser, 4) // more than there are workers
				for i := range clients {
					clients[i] = via.dial(t, addr)
					testbed.Expect(t, clients[i], getBulkPayload()[:1])
				}
				for _, c := range clients {
					testbed.Expect(t, c, getBulkPayload()[1:])
					testbed.ExpectEOF(t, c)
				}
			})
		})
	}
}

func TestStreamReturnsErrClosedWhileCloseFlushes(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		read := make(chan error, 1)
		s, c := via.connect(t, &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			read <- s.TryWrite(getBulkPayload())
			_, err := s.Peek(2)
			read <- err
			return err
		})})
		testbed.Send(t, c, "x")
		testbed.RequireNoError(t, testbed.Receive(t, read, "TryWrite"))
		testbed.RequireNoError(t, s.Close())
		_, writeErr := s.Write([]byte("late"))
		for _, err := range []error{testbed.Receive(t, read, "the read to end"), writeErr, s.Close(), s.Abort()} {
			expectErrorIs(t, err, net.ErrClosed)
		}
		testbed.Expect(t, c, getBulkPayload())
		testbed.ExpectEOF(t, c)
	})
}

func TestLingerDeliversQueuedOutputToPeerThatWritesFirst(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		c := via.dial(t, via.serve(t, &net.Server{OnOpen: func(s net.Stream) error { return errors.Join(s.TryWrite(getBulkPayload()), io.EOF) }}))
		testbed.Send(t, c, getBulkPayload())
		testbed.Expect(t, c, getBulkPayload())
		testbed.ExpectEOF(t, c)
	})
}

// This race occurs in a lingering stream when the end of input arrives together with writability for the last
// output.
func TestCloseRacingWithFlushTaskIsGraceful(t *testing.T) {
	s, c := newStreamPair(t, "tcp")
	testbed.Send(t, s, "all")
	testbed.RequireNoError(t, s.CloseBeforeFlushTask())
	testbed.Expect(t, c, "all")
	testbed.ExpectEOF(t, c)
}

func TestCloseDuringWriteResets(t *testing.T) {
	for name, closeStream := range map[string]func(closeFixture) error{
		"Close":        func(c closeFixture) error { return c.stream.Close() },
		"Server.Close": func(c closeFixture) error { return c.server.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			runForEachTransport(t, func(t *testing.T, via transport) {
				server := new(net.Server)
				s, c := via.connect(t, server)
				written := runInBackground(func() error { _, err := s.Write(getBulkPayload()); return err })
				testbed.Expect(t, c, getBulkPayload()[:1])
				testbed.RequireNoError(t, closeStream(closeFixture{server, s, c}))
				expectErrorIs(t, testbed.Receive(t, written, "Write to return"), net.ErrClosed)
				expectTruncated(t, via, c)
			})
		})
	}
}

// strictEOFConn keeps crypto/tls from treating the socket's EOF as a close_notify.
type strictEOFConn struct{ stdnet.Conn }

func (c strictEOFConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == io.EOF {
		err = errors.New("the socket ended with no close_notify")
	}
	return n, err
}

func TestTLSCloseNotifyIsQueuedOnFullSocket(t *testing.T) {
	testbed.CheckLeaks(t)
	via, streams := transport{network: "unix", cert: testbed.NewCertificate(t)}, make(chan net.Stream, 1)
	addr := via.serve(t, &net.Server{OnOpen: func(s net.Stream) error { streams <- s; return s.TryWrite([]byte("hello")) }})
	connect := func() (net.Stream, *tls.Conn) {
		c := tls.Client(strictEOFConn{testbed.Dial(t, addr)}, via.clientConfig())
		testbed.Expect(t, c, "hello")
		s := testbed.Receive(t, streams, "the stream")
		_, err := s.Write(nil) // waits until the greeting's write has released the write lock
		testbed.RequireNoError(t, err)
		return s, c
	}
	// Every unix socket takes the same number of records.
	recordCapacity := -1
	for s, _ := connect(); !s.HasPendingWrites(); recordCapacity++ {
		testbed.RequireNoError(t, s.TryWrite([]byte("x")))
	}
	for _, detached := range []bool{false, true} {
		s, c := connect()
		for range recordCapacity {
			testbed.RequireNoError(t, s.TryWrite([]byte("x")))
		}
		if detached {
			testbed.RequireNoError(t, s.Detach())
		}
		testbed.RequireNoError(t, s.Close())
		testbed.Expect(t, c, strings.Repeat("x", recordCapacity))
		testbed.ExpectEOF(t, c)
	}
}
