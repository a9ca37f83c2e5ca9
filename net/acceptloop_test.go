package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	stdnet "net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/netutil"

	"github.com/baton/baton/internal/pipetest"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A funcListener replaces the Accept of a listener.
type funcListener struct {
	stdnet.Listener
	accept func() (stdnet.Conn, error)
}

func (l funcListener) Accept() (stdnet.Conn, error) { return l.accept() }

// runForEachWrapper runs test with a function that wraps a listener, so that its Accept returns either kernel
// sockets or wrappers.
func runForEachWrapper(t *testing.T, test func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener)) {
	t.Helper()
	for name, wrap := range map[string]func(stdnet.Listener) stdnet.Listener{
		"sockets":  func(l stdnet.Listener) stdnet.Listener { return funcListener{l, l.Accept} },
		"wrappers": func(l stdnet.Listener) stdnet.Listener { return netutil.LimitListener(l, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			test(t, wrap)
		})
	}
}

// captureStreams makes s send each new stream to the returned channel.
func captureStreams(s *net.Server) <-chan net.Stream {
	streams := make(chan net.Stream, 16)
	s.OnOpen = func(stream net.Stream) error { streams <- stream; return nil }
	return streams
}

func TestServeReportsTheAddressesOfAWrappedListener(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
			s := newEchoServer()
			streams := captureStreams(s)
			client := testbed.Dial(t, testbed.ServeOn(t, wrap(testbed.Listen(t, network)), s))
			ping(t, client)
			stream := testbed.Receive(t, streams, "the stream")
			if local := stream.LocalAddr().String(); local != client.RemoteAddr().String() {
				t.Errorf("LocalAddr is %s; expected %s", local, client.RemoteAddr())
			}
			if remote := stream.RemoteAddr().String(); network == "tcp" && remote != client.LocalAddr().String() {
				t.Errorf("RemoteAddr is %s; expected %s", remote, client.LocalAddr())
			}
		})
	})
}

func TestServeUsesNoGoroutineForSocketsFromAWrappedListener(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		const connCount = 100
		l := testbed.Listen(t, network)
		addr, before := testbed.ServeOn(t, funcListener{l, l.Accept}, newEchoServer()), runtime.NumGoroutine()
		for range connCount {
			ping(t, testbed.Dial(t, addr))
		}
		if added := runtime.NumGoroutine() - before; added >= connCount/2 {
			t.Fatalf("%d connections added %d goroutines", connCount, added)
		}
	})
}

func TestServeReleasesTheSlotsOfLimitListener(t *testing.T) {
	testbed.CheckLeaks(t)
	s := newEchoServer()
	addr := testbed.ServeOn(t, netutil.LimitListener(testbed.Listen(t, "tcp"), 1), s)
	first, second := testbed.Dial(t, addr), testbed.Dial(t, addr)
	testbed.Send(t, second, "queued")
	ping(t, first)
	if accepted := s.Stats().Accepted; accepted != 1 {
		t.Fatalf("Accepted is %d; expected 1", accepted)
	}
	testbed.RequireNoError(t, first.Close())
	testbed.Expect(t, second, "queued")
}

func TestMaxConnsDelaysTheAcceptOfAWrappedListener(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		var acceptCount atomic.Int32
		l := testbed.Listen(t, "tcp")
		counted := funcListener{l, func() (stdnet.Conn, error) { acceptCount.Add(1); return l.Accept() }}
		addr := testbed.ServeOn(t, wrap(counted), &net.Server{Handler: net.HandlerFunc(echo), MaxConns: 1})
		first, second := testbed.Dial(t, addr), testbed.Dial(t, addr)
		testbed.Send(t, second, "queued")
		ping(t, first)
		if count := acceptCount.Load(); count != 1 {
			t.Fatalf("Accept was called %d times; expected 1", count)
		}
		testbed.RequireNoError(t, first.Close())
		testbed.Expect(t, second, "queued")
	})
}

func TestAllowPeerAppliesToAWrappedListener(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		var allowed atomic.Bool
		s := &net.Server{Handler: net.HandlerFunc(echo), AllowPeer: func(ip netip.Addr) bool { return ip.IsLoopback() && allowed.Load() }}
		streams := captureStreams(s)
		addr := testbed.ServeOn(t, wrap(testbed.Listen(t, "tcp")), s)
		testbed.ExpectClosed(t, testbed.Dial(t, addr))
		if len(streams) > 0 {
			t.Fatal("OnOpen was called for a rejected peer")
		}
		allowed.Store(true)
		ping(t, testbed.Dial(t, addr))
	})
}

func TestServeRetriesOnlyTemporaryAcceptErrors(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	client, server := pipetest.NewPipe(t)
	errPermanent := errors.New("permanent")
	results := []error{syscall.EMFILE, &stdnet.OpError{Op: "accept", Err: syscall.EMFILE}, nil, errPermanent}
	l := funcListener{pipetest.NewListener(), func() (stdnet.Conn, error) {
		err := results[0]
		results = results[1:]
		return server, err
	}}
	expectErrorIs(t, (&net.Server{Handler: net.HandlerFunc(echo), Logger: log.Logger()}).Serve(l), errPermanent)
	log.WaitForText(t, syscall.EMFILE.Error())
	ping(t, client) // a stream outlives its listener
}

func TestShutdownStopsAWrappedListenerAndWaitsForHandlers(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		started, release := testbed.NewLatch(t), testbed.NewLatch(t)
		s := &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			started.Open()
			release.Wait()
			return echo(s)
		})}
		l := testbed.Listen(t, "tcp")
		served := runInBackground(func() error { return s.Serve(wrap(l)) })
		client := testbed.Dial(t, l.Addr())
		testbed.Send(t, client, "request")
		started.Wait()
		stopped := runInBackground(func() error { return s.Shutdown(context.Background()) })
		expectErrorIs(t, testbed.Receive(t, served, "Serve to return"), net.ErrServerClosed)
		release.Open()
		testbed.Expect(t, client, "request")
		testbed.ExpectEOF(t, client)
		testbed.RequireNoError(t, testbed.Receive(t, stopped, "Shutdown to return"))
	})
}

func TestServeReportsTheStateOfATLSListener(t *testing.T) {
	testbed.CheckLeaks(t)
	via := transport{network: "tcp", cert: testbed.NewCertificate(t)}
	s := &net.Server{Handler: net.HandlerFunc(echo), TLSConfig: via.cert.Server} // it must not add a second layer
	streams := captureStreams(s)
	client := via.dial(t, testbed.ServeOn(t, tls.NewListener(testbed.Listen(t, "tcp"), via.cert.Server), s))
	stream := testbed.Receive(t, streams, "the stream")
	if state := stream.ConnectionState(); state == nil || !state.HandshakeComplete || state.ServerName != "localhost" {
		t.Errorf("ConnectionState is %+v; expected a complete handshake for localhost", state)
	}
	if _, ok := stream.NetConn().(*tls.Conn); !ok {
		t.Errorf("NetConn is %T; expected *tls.Conn", stream.NetConn())
	}
	ping(t, client)
}

func TestTLSConfigAppliesToAWrappedListener(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		via := transport{network: "tcp", cert: testbed.NewCertificate(t)}
		s := &net.Server{Handler: net.HandlerFunc(echo), TLSConfig: via.cert.Server}
		ping(t, via.dial(t, testbed.ServeOn(t, wrap(testbed.Listen(t, "tcp")), s)))
	})
}

func TestTLSListenerRejectsPlainHTTP(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	l := tls.NewListener(testbed.Listen(t, "tcp"), testbed.NewCertificate(t).Server)
	client := testbed.Dial(t, testbed.ServeOn(t, l, &net.Server{Handler: net.HandlerFunc(echo), Logger: log.Logger()}))
	testbed.Send(t, client, "GET / HTTP/1.1\r\n\r\n")
	testbed.Expect(t, client, "HTTP/1.0 400 Bad Request\r\n")
	testbed.ExpectClosed(t, client)
	log.WaitForText(t, "does not look like a TLS handshake")
}

func TestHandshakeTimeoutAppliesToATLSListener(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	s := &net.Server{Handler: net.HandlerFunc(echo), Logger: log.Logger(), HandshakeTimeout: 20 * time.Millisecond}
	l := tls.NewListener(testbed.Listen(t, "tcp"), testbed.NewCertificate(t).Server)
	testbed.ExpectClosed(t, testbed.Dial(t, testbed.ServeOn(t, l, s)))
	log.WaitForText(t, "HandshakeTimeout")
}

// A blockingAddrConn is like the wrappers that read a header in RemoteAddr.
type blockingAddrConn struct {
	stdnet.Conn
	addrs <-chan stdnet.Addr
}

func (c blockingAddrConn) RemoteAddr() stdnet.Addr { return <-c.addrs }

func TestBlockingRemoteAddrIsCalledOnceAndDelaysNoOtherConnection(t *testing.T) {
	testbed.CheckLeaks(t)
	l, s, addrs := pipetest.NewListener(), newEchoServer(), make(chan stdnet.Addr, 1)
	streams := captureStreams(s)
	testbed.ServeOn(t, l, s)
	_, server := pipetest.NewPipe(t)
	l.Enqueue(blockingAddrConn{server, addrs})
	ping(t, l.Dial(t))
	<-streams
	expected := &stdnet.TCPAddr{Port: 1}
	addrs <- expected
	close(addrs)
	if addr := testbed.Receive(t, streams, "the stream").RemoteAddr(); addr != expected {
		t.Fatalf("RemoteAddr is %v; expected %v", addr, expected)
	}
}

func TestMaxConnsCoversSeveralWrappedListeners(t *testing.T) {
	testbed.CheckLeaks(t)
	s := &net.Server{Handler: net.HandlerFunc(echo), MaxConns: 1}
	listeners, entered, returned := []*pipetest.Listener{pipetest.NewListener(), pipetest.NewListener()}, make(chan bool, 8), make(chan bool, 8)
	for _, l := range listeners {
		testbed.ServeOn(t, funcListener{l, func() (stdnet.Conn, error) {
			entered <- true
			defer func() { returned <- true }()
			return l.Accept()
		}}, s)
		<-entered
	}
	first := listeners[0].Dial(t)
	ping(t, first)
	second := listeners[1].Dial(t)
	_, _ = <-returned, <-returned
	ping(t, first)
	if count := s.Stats().Conns; count != 1 {
		t.Fatalf("Conns is %d; expected 1", count)
	}
	testbed.RequireNoError(t, first.Close())
	ping(t, second)
}

func TestWrappedListenerLosesNoClientToDescriptorExhaustion(t *testing.T) {
	child, addr := testbed.StartChild(t, "few descriptors, wrapped listener", "tcp")
	pingAllConns(t, addr, 100, func([]testbed.Conn) { child.Output.WaitForText(t, "too many open files") })
}

func TestServeWithOverridesHandlerAndTLSConfig(t *testing.T) {
	testbed.CheckLeaks(t)
	via := transport{network: "tcp", cert: testbed.NewCertificate(t)}
	s, secure := newEchoServer(), testbed.Listen(t, "tcp")
	greet := net.HandlerFunc(func(s net.Stream) error { return errors.Join(s.WriteLater([]byte("hello")), net.ErrDone) })
	go func() { _ = s.ServeWith(secure, greet, via.cert.Server) }()
	ping(t, testbed.Dial(t, testbed.Serve(t, "tcp", s)))
	client := via.dial(t, secure.Addr())
	testbed.Send(t, client, "x")
	testbed.Expect(t, client, "hello")
}
