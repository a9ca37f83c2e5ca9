package zmtp_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestCloseFlushesQueueToSlowReader(t *testing.T) {
	for _, scheme := range []string{"tcp", "ipc", "tls"} {
		t.Run(scheme, func(t *testing.T) {
			testbed.CheckLeaks(t)
			const n = 8000
			cert, ctx := testbed.NewCertificate(t), t.Context()
			push := newSocket(t, zmtp.Push, zmtp.Options{HighWaterBytes: -1, LingerTimeout: -1, TLSConfig: cert.Client})
			pull := newSocket(t, zmtp.Pull, zmtp.Options{HighWater: 10, TLSConfig: cert.Server})
			testbed.RequireNoError(t, push.Connect(bindSocket(t, pull, newEndpoint(t, scheme))))
			for i := range n {
				testbed.RequireNoError(t, push.Send(ctx, newNumberedMessage(i)))
			}
			closed := runInBackground(push.Close)
			waitForPeerCount(t, push, 0)
			expectNumbered(t, pull, n)
			testbed.RequireNoError(t, testbed.Receive(t, closed, "Close"))
		})
	}
}

func TestCloseReportsUnsentMessagesAfterLingerTimeout(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Push, zmtp.Options{})
	connectRawPeer(t, s, zmtp.Push, zmtp.Pull, 1)
	fillQueue(t, s)
	if err := testbed.Receive(t, runInBackground(s.Close), "Close"); err == nil || !strings.Contains(err.Error(), "were not sent") {
		t.Errorf("Close returned %v", err)
	}
}

func TestCloseWorksInEveryState(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, *zmtp.Socket){
		"new":      func(*testing.T, *zmtp.Socket) {},
		"bound":    func(t *testing.T, s *zmtp.Socket) { bindSocket(t, s, anyPort) },
		"retrying": func(t *testing.T, s *zmtp.Socket) { testbed.RequireNoError(t, s.Connect(newEndpoint(t, "ipc"))) },
		"connecting": func(t *testing.T, s *zmtp.Socket) {
			testbed.RequireNoError(t, s.Connect(bindSocket(t, newSocket(t, zmtp.Router, zmtp.Options{}), anyPort)))
		},
		"in TLS": func(t *testing.T, s *zmtp.Socket) {
			l := testbed.Listen(t, "tcp")
			testbed.RequireNoError(t, s.Connect("tls://"+l.Addr().String()))
			c, err := l.Accept()
			testbed.RequireNoError(t, err)
			t.Cleanup(func() { _ = c.Close() })
			testbed.Expect(t, c, "\x16")
		},
		"in the handshake": func(t *testing.T, s *zmtp.Socket) {
			c := dialEndpoint(t, bindSocket(t, s, anyPort))
			testbed.Expect(t, c, encodeGreeting(1, "NULL"))
			testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeCommand("READY", encodeProperty("Socket-Type", "DEALER")+encodeProperty("Identity", "me")))
		},
		"connected": func(t *testing.T, s *zmtp.Socket) { connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			s := newSocket(t, zmtp.Dealer, zmtp.Options{LingerTimeout: -1, HandshakeTimeout: -1})
			waiting := runInBackground(func() error { _, err := s.Recv(t.Context()); return err })
			setUp(t, s)
			testbed.RequireNoError(t, testbed.Receive(t, runInBackground(s.Close), "Close"))
			_, bindErr := s.Bind(anyPort)
			for _, err := range []error{testbed.Receive(t, waiting, "Recv"), s.Send(t.Context(), nil), s.Connect(newEndpoint(t, "ipc")), bindErr} {
				assertErrorIs(t, err, zmtp.ErrClosed)
			}
		})
	}
}

func TestCloseFromCallbackReturns(t *testing.T) {
	for _, callback := range []string{"OnPeerUp", "Handler", "OnPeerDown"} {
		t.Run(callback, func(t *testing.T) {
			testbed.CheckLeaks(t)
			sockets, closed := make(chan *zmtp.Socket, 1), make(chan error, 1)
			closeIfIn := func(name string) {
				if name == callback {
					closed <- (<-sockets).Close()
				}
			}
			s := newSocket(t, zmtp.Pull, zmtp.Options{
				LingerTimeout: -1,
				OnPeerUp:      func(*zmtp.Peer) { closeIfIn("OnPeerUp") },
				Handler:       func(*zmtp.Peer, zmtp.Message) { closeIfIn("Handler") },
				OnPeerDown:    func(*zmtp.Peer, error) { closeIfIn("OnPeerDown") },
			})
			sockets <- s
			c := dialEndpoint(t, bindSocket(t, s, anyPort))
			testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeFrame(0, ""))
			_ = c.CloseWrite() // the callback may have closed it
			testbed.RequireNoError(t, testbed.Receive(t, closed, "Close"))
		})
	}
}

func TestCloseFromHandlerFlushesReplyToSendingPeer(t *testing.T) {
	for _, scheme := range []string{"tcp", "ipc"} {
		t.Run(scheme, func(t *testing.T) {
			testbed.CheckLeaks(t)
			sockets, closed, large := make(chan *zmtp.Socket, 1), make(chan error, 1), strings.Repeat("x", 8<<20)
			s := newSocket(t, zmtp.Router, zmtp.Options{LingerTimeout: -1, Handler: func(from *zmtp.Peer, _ zmtp.Message) {
				closed <- errors.Join(from.Send([]byte(large)), (<-sockets).Close())
			}})
			sockets <- s
			c := dialEndpoint(t, bindSocket(t, s, newEndpoint(t, scheme)))
			testbed.Send(t, c, encodeGreeting(1, "NULL")+encodeReady(zmtp.Dealer)+encodeFrame(0, "quit")+encodeFrame(0, large))
			testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeCommand("READY", encodeProperty("Socket-Type", "ROUTER")+encodeProperty("Identity", ""))+encodeFrame(0, large))
			testbed.ExpectEOF(t, c)
			testbed.RequireNoError(t, c.Close())
			testbed.RequireNoError(t, testbed.Receive(t, closed, "Close"))
		})
	}
}

func TestCloseFromHandlerAtWorkerLimitDetectsPeerClose(t *testing.T) {
	testbed.CheckLeaks(t)
	sockets, closed := make(chan *zmtp.Socket, 1), make(chan error, 1)
	s := newSocket(t, zmtp.Dealer, zmtp.Options{
		Dispatcher: testbed.NewDispatcher(t, &dispatcher.Options{MaxWorkers: 1}), LingerTimeout: -1,
		Handler: func(*zmtp.Peer, zmtp.Message) { closed <- (<-sockets).Close() },
	})
	sockets <- s
	other := newSocket(t, zmtp.Dealer, zmtp.Options{})
	connectSockets(t, s, other)
	sendFrames(t, s, "hello")
	assertFrames(t, receiveFrames(t, other), "hello")
	testbed.Send(t, connectRawPeer(t, s, zmtp.Dealer, zmtp.Dealer, 1), encodeFrame(0, "quit"))
	testbed.RequireNoError(t, testbed.Receive(t, closed, "Close"))
}

func TestHalfCloseRemovesNonReadingPeer(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newSocket(t, zmtp.Push, zmtp.Options{})
	c := connectRawPeer(t, s, zmtp.Push, zmtp.Pull, 1)
	sendFrames(t, s, strings.Repeat("x", 2<<20))
	sendFrames(t, s, "queued behind that")
	testbed.RequireNoError(t, c.CloseWrite())
	waitForPeerCount(t, s, 0)
	if s.Stats().Dropped != 2 {
		t.Errorf("%+v", s.Stats())
	}
}
