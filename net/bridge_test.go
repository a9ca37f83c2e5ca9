package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/nettest"
	"golang.org/x/net/netutil"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/pipetest"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A countingConn counts calls of Close, and can fail its reads and writes.
type countingConn struct {
	stdnet.Conn
	closeCount        atomic.Int32
	readErr, writeErr error // readErr replaces io.EOF
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.readErr != nil {
		err = c.readErr
	}
	return n, err
}

func (c *countingConn) Write(p []byte) (int, error) {
	if c.writeErr != nil {
		return 0, c.writeErr
	}
	return c.Conn.Write(p)
}

func (c *countingConn) Close() error {
	c.closeCount.Add(1)
	return c.Conn.Close()
}

func (c *countingConn) expectClosedOnce(t *testing.T) {
	t.Helper()
	if count := c.closeCount.Load(); count != 1 {
		t.Fatalf("Close was called %d times; expected 1", count)
	}
}

// servePipe runs s on one in-memory connection, and returns the stream and both ends.
func servePipe(t *testing.T, s *net.Server) (_ net.Stream, client stdnet.Conn, server *countingConn) {
	t.Helper()
	testbed.CheckLeaks(t)
	l, streams := pipetest.NewListener(), captureStreams(s)
	server = new(countingConn)
	client, server.Conn = pipetest.NewPipe(t)
	l.Enqueue(server)
	testbed.ServeOn(t, l, s)
	return testbed.Receive(t, streams, "the stream"), client, server
}

func adoptConn(t *testing.T, c stdnet.Conn) net.Stream {
	t.Helper()
	stream, err := (&net.Dialer{Dispatcher: newTestDispatcher(t, dispatcher.Options{})}).Adopt(c)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = stream.Abort() })
	testbed.RequireNoError(t, stream.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	return stream
}

func TestPipeStreamEchoesALargePayload(t *testing.T) {
	stream, client, server := servePipe(t, newEchoServer())
	if stream.NetConn() != server || stream.RemoteAddr() != server.RemoteAddr() {
		t.Errorf("NetConn is %T and RemoteAddr is %v; expected the accepted connection's", stream.NetConn(), stream.RemoteAddr())
	}
	payload := testbed.NewPayload(1, 4<<20)
	sent := runInBackground(func() error { _, err := client.Write(payload); return err })
	testbed.Expect(t, client, payload)
	testbed.RequireNoError(t, <-sent)
}

func TestShutdownWaitsUntilAPipeHasItsOutput(t *testing.T) {
	s := newEchoServer()
	stream, client, server := servePipe(t, s)
	testbed.Send(t, stream, "reply")
	testbed.RequireNoError(t, stream.Close())
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	expectErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
	testbed.Send(t, client, make([]byte, 1<<20)) // input after the close must not block the client
	testbed.Expect(t, client, "reply")
	testbed.ExpectEOF(t, client)
	testbed.RequireNoError(t, s.Shutdown(t.Context()))
	server.expectClosedOnce(t)
}

func TestStalledPipeIsClosed(t *testing.T) {
	for name, s := range map[string]*net.Server{
		"LingerTimeout": {LingerTimeout: 10 * time.Millisecond},
		"WriteTimeout":  {LingerTimeout: -1, WriteTimeout: 10 * time.Millisecond},
		"Close":         {LingerTimeout: -1, WriteTimeout: -1},
	} {
		t.Run(name, func(t *testing.T) {
			stream, _, server := servePipe(t, s)
			testbed.Send(t, stream, "unread")
			testbed.RequireNoError(t, stream.Close())
			if name == "Close" {
				testbed.RequireNoError(t, s.Close())
			}
			testbed.WaitUntil(t, "the connection is closed", func() bool { return s.Stats().Conns == 0 })
			server.expectClosedOnce(t)
		})
	}
}

func TestWriteToAPipeTimesOut(t *testing.T) {
	stream, _, _ := servePipe(t, &net.Server{WriteTimeout: 20 * time.Millisecond})
	_, err := stream.Write(make([]byte, 16<<20))
	expectErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestAbortStopsReadingAPipe(t *testing.T) {
	stream, client, _ := servePipe(t, new(net.Server))
	testbed.Send(t, stream, "unread") // it delays the close
	testbed.RequireNoError(t, errors.Join(stream.PauseReads(), stream.Abort()))
	if n, err := client.Write(make([]byte, 16<<20)); n > 4<<20 || !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("the client wrote %d bytes with error %v; expected it to block until the close", n, err)
	}
}

func TestPausedPipeStreamAppliesBackPressure(t *testing.T) {
	stream, client, _ := servePipe(t, newEchoServer())
	testbed.RequireNoError(t, stream.PauseReads())
	testbed.RequireNoError(t, client.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	if n, err := client.Write(make([]byte, 16<<20)); n > 4<<20 {
		t.Fatalf("the client wrote %d bytes with error %v; expected it to block", n, err)
	}
}

func TestOnHangupReportsTheCloseOfAPipe(t *testing.T) {
	stream, client, _ := servePipe(t, newEchoServer())
	hungUp := testbed.NewLatch(t)
	testbed.RequireNoError(t, errors.Join(stream.Detach(), stream.OnHangup(hungUp.Open), client.Close()))
	testbed.Receive(t, hungUp.C, "the hang-up")
}

func TestHandlerEOFClosesAPipeAfterItsOutput(t *testing.T) {
	_, client, _ := servePipe(t, &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error { return errors.Join(echo(s), io.EOF) })})
	ping(t, client)
	testbed.ExpectEOF(t, client)
}

func TestWrappedSocketDistinguishesAbortFromClose(t *testing.T) {
	cert := testbed.NewCertificate(t)
	endings := map[string]func(*net.Server, net.Stream) error{
		"Close":        func(_ *net.Server, s net.Stream) error { return s.Close() },
		"Abort":        func(_ *net.Server, s net.Stream) error { return s.Abort() },
		"Server.Close": func(s *net.Server, _ net.Stream) error { return s.Close() },
	}
	for wrapperName, via := range map[string]transport{"LimitListener": {}, "TLS": {cert: cert}} {
		for name, end := range endings {
			t.Run(wrapperName+"/"+name, func(t *testing.T) {
				testbed.CheckLeaks(t)
				s, l := newEchoServer(), netutil.LimitListener(testbed.Listen(t, "tcp"), 1)
				if via.cert.Server != nil {
					l = tls.NewListener(l, via.cert.Server)
				}
				streams := captureStreams(s)
				client := via.dial(t, testbed.ServeOn(t, l, s))
				stream := testbed.Receive(t, streams, "the stream")
				testbed.RequireNoError(t, stream.Guard())
				ping(t, client)
				testbed.RequireNoError(t, end(s, stream))
				if name == "Close" {
					testbed.ExpectEOF(t, client)
				} else {
					testbed.ExpectReset(t, client)
				}
			})
		}
	}
}

func TestGuardedAbortOfAWrappedSocketWaitsUntilThePeerHasRead(t *testing.T) {
	testbed.CheckLeaks(t)
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports unread output")
	}
	s := newEchoServer()
	streams := captureStreams(s)
	client := testbed.Dial(t, testbed.ServeOn(t, netutil.LimitListener(testbed.Listen(t, "tcp"), 1), s))
	stream := testbed.Receive(t, streams, "the stream")
	testbed.RequireNoError(t, stream.Guard())
	testbed.Send(t, stream, "partial")
	testbed.RequireNoError(t, stream.Abort())
	ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond) // longer than the delay of the reset
	defer cancel()
	expectErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
	testbed.Expect(t, client, "partial")
	testbed.ExpectReset(t, client)
}

func TestAdoptedStreamsConformToNetConn(t *testing.T) {
	testbed.CheckLeaks(t)
	dialer := &net.Dialer{Dispatcher: newTestDispatcher(t, dispatcher.Options{})}
	nettest.TestConn(t, func() (c1, c2 stdnet.Conn, stop func(), err error) {
		c1, c2 = stdnet.Pipe()
		c1, err = dialer.Adopt(c1)
		return c1, c2, func() { _, _ = c2.Close(), c1.Close() }, err
	})
}

func TestAdoptTakesOverAKernelSocket(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		original, err := stdnet.Dial(network, serve(t, network, echo).String())
		testbed.RequireNoError(t, err)
		stream := adoptConn(t, original)
		expectErrorIs(t, original.Close(), net.ErrClosed)
		if stream.NetConn() != nil {
			t.Errorf("NetConn is %T; expected nil", stream.NetConn())
		}
		ping(t, stream)
	})
}

func TestAdoptDoesNotTakeOverASocketWhoseCloseBlocks(t *testing.T) {
	testbed.CheckLeaks(t)
	original, err := stdnet.DialTCP("tcp", nil, serve(t, "tcp", echo).(*stdnet.TCPAddr))
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, original.SetLinger(1))
	stream := adoptConn(t, original)
	if stream.NetConn() != original {
		t.Errorf("NetConn is %v; expected the original connection", stream.NetConn())
	}
	ping(t, stream)
}

func TestAdoptedStreamHalfClosesInBothDirections(t *testing.T) {
	testbed.CheckLeaks(t)
	l := testbed.Listen(t, "tcp")
	for _, streamIsFirst := range []bool{true, false} {
		var first, second halfCloser = adoptConn(t, testbed.Dial(t, l.Addr())), testbed.Accept(t, l)
		if !streamIsFirst {
			first, second = second, first
		}
		for _, pair := range [][2]halfCloser{{first, second}, {second, first}} {
			testbed.Send(t, pair[0], "last")
			testbed.RequireNoError(t, pair[0].CloseWrite())
			testbed.Expect(t, pair[1], "last")
			testbed.ExpectEOF(t, pair[1])
		}
	}
}

func TestCloseWriteFailsIfTheConnectionHasNone(t *testing.T) {
	_, conn := pipetest.NewPipe(t)
	expectErrorIs(t, adoptConn(t, conn).CloseWrite(), errors.ErrUnsupported)
}

func TestAdoptedStreamReportsTheErrorOfRead(t *testing.T) {
	testbed.CheckLeaks(t)
	peer, conn := pipetest.NewPipe(t)
	errRead := errors.New("read failed")
	stream := adoptConn(t, &countingConn{Conn: conn, readErr: errRead})
	testbed.Send(t, peer, "data")
	testbed.RequireNoError(t, peer.Close())
	testbed.Expect(t, stream, "data")
	_, err := stream.Read(make([]byte, 1))
	expectErrorIs(t, err, errRead)
}

func TestAdoptedStreamReportsTheErrorOfWrite(t *testing.T) {
	testbed.CheckLeaks(t)
	_, conn := pipetest.NewPipe(t)
	errWrite := errors.New("write failed")
	stream := adoptConn(t, &countingConn{Conn: conn, writeErr: errWrite})
	_, err := stream.Write(make([]byte, 16<<20))
	expectErrorIs(t, err, errWrite)
	_, err = stream.Read(make([]byte, 1))
	expectErrorIs(t, err, errWrite)
}

func TestAdoptedStreamKeepsUnreadInputAfterAWriteError(t *testing.T) {
	testbed.CheckLeaks(t)
	peer, conn := pipetest.NewPipe(t)
	errWrite, payload := errors.New("write failed"), testbed.NewPayload(1, 4<<20)
	stream := adoptConn(t, &countingConn{Conn: conn, writeErr: errWrite})
	sent := runInBackground(func() error { _, err := peer.Write(payload); return err })
	testbed.Expect(t, stream, payload[:1])
	_, err := stream.Write(make([]byte, 16<<20))
	expectErrorIs(t, err, errWrite)
	time.Sleep(400 * time.Millisecond) // longer than the timeout for input after a failed write
	testbed.Expect(t, stream, payload[1:])
	testbed.RequireNoError(t, <-sent)
	_, err = stream.Read(make([]byte, 1))
	expectErrorIs(t, err, errWrite)
}

func TestStartTLSRunsOverAnAdoptedConnection(t *testing.T) {
	testbed.CheckLeaks(t)
	via := transport{network: "tcp", cert: testbed.NewCertificate(t)}
	conn := &countingConn{Conn: testbed.Dial(t, via.serve(t, new(net.Server)))}
	stream := adoptConn(t, conn)
	testbed.RequireNoError(t, stream.StartTLS(t.Context(), via.clientConfig()))
	ping(t, stream)
	testbed.RequireNoError(t, stream.Close())
	testbed.WaitUntil(t, "the connection is closed", func() bool { return conn.closeCount.Load() == 1 })
}

func TestAdoptClosesTheConnectionAfterAnError(t *testing.T) {
	testbed.CheckLeaks(t)
	closed := newTestDispatcher(t, dispatcher.Options{})
	testbed.RequireNoError(t, closed.Close())
	peer, conn := pipetest.NewPipe(t)
	_, err := (&net.Dialer{Dispatcher: closed}).Adopt(conn)
	expectErrorIs(t, err, dispatcher.ErrClosed)
	testbed.ExpectEOF(t, peer)
}
