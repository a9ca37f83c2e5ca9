package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// newDialer returns a dialer whose only worker is blocked, since dialling needs none.
func newDialer(t *testing.T) *net.Dialer {
	t.Helper()
	d := newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	testbed.RequireNoError(t, d.Go(testbed.NewLatch(t).Wait))
	return &net.Dialer{Dispatcher: d}
}

func TestDialNamesAndAddressesAtWorkerLimit(t *testing.T) {
	for _, network := range []string{"unix", "tcp4", "tcp6"} {
		t.Run(network, func(t *testing.T) {
			testbed.CheckLeaks(t)
			addr, dialer := serve(t, network, echo), newDialer(t)
			targets := [][2]string{{network, addr.String()}, {addr.Network(), addr.String()}}
			if _, port, _ := stdnet.SplitHostPort(addr.String()); network == "tcp4" {
				targets = append(targets, [2]string{"tcp", "localhost:" + port})
			}
			for _, target := range targets {
				s, err := dialer.DialContext(t.Context(), target[0], target[1])
				testbed.RequireNoError(t, err)
				ping(t, s)
				ping(t, s)
				testbed.RequireNoError(t, s.Close())
			}
		})
	}
}

func TestDialErrorsNameTheirCause(t *testing.T) {
	testbed.CheckLeaks(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var dialer net.Dialer
	dial := func(ctx context.Context, network, addr string) error {
		_, err := dialer.DialContext(ctx, network, addr)
		return err
	}
	closed := testbed.ReserveRefusingAddr(t).String()
	for expected, err := range map[error]error{
		syscall.ECONNREFUSED: dial(t.Context(), "tcp", closed),
		syscall.ENOENT:       dial(t.Context(), "unix", testbed.FindFreeAddr(t, "unix").String()),
		context.Canceled:     dial(cancelled, "tcp", closed),
	} {
		if op, ok := errors.AsType[*stdnet.OpError](err); !ok || op.Op != "dial" || !errors.Is(err, expected) {
			t.Errorf("the error is %v; expected %v", err, expected)
		}
	}
	if dial(t.Context(), "udp", closed) == nil || dial(t.Context(), "tcp", "no port") == nil {
		t.Error("a bad network or address was accepted")
	}
}

// listenWithFullBacklog returns an address on loopback to which connects stay pending.
func listenWithFullBacklog(t *testing.T) stdnet.Addr {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux leaves a connect pending when the backlog is full")
	}
	l := testbed.Listen(t, "tcp")
	raw, err := l.(syscall.Conn).SyscallConn()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, raw.Control(func(fd uintptr) { testbed.RequireNoError(t, syscall.Listen(int(fd), 0)) }))
	testbed.Dial(t, l.Addr())
	return l.Addr()
}

func TestDialSkipsFailedAndUnresponsiveAddresses(t *testing.T) {
	testbed.CheckLeaks(t)
	addrs := []stdnet.Addr{listenWithFullBacklog(t), testbed.ReserveRefusingAddr(t), serve(t, "tcp", echo)}
	dialer, streams := newDialer(t), make(chan net.Stream, 2)
	dialer.DialAny(t.Context(), addrs, func(s net.Stream, _ error) { streams <- s })
	ping(t, testbed.Receive(t, streams, "the stream"))
	testbed.WaitUntil(t, "the pending attempt is closed", func() bool { return dialer.Dispatcher.Stats().Watches == 1 })
	if len(streams) > 0 {
		t.Fatal("done was called twice")
	}
}

func TestStalledLookupStallsNoOtherDial(t *testing.T) {
	testbed.CheckLeaks(t)
	dialer, lookupStarted := newDialer(t), testbed.NewLatch(t)
	dialer.Resolver = &stdnet.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (stdnet.Conn, error) {
		lookupStarted.Open()
		<-t.Context().Done()
		return nil, io.EOF
	}}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	dialer.Start(ctx, "tcp", "slow.test:80", func(_ net.Stream, err error) { result <- err })
	testbed.Receive(t, lookupStarted.C, "the lookup")
	s, err := dialer.DialContext(t.Context(), "tcp", serve(t, "tcp", echo).String())
	testbed.RequireNoError(t, err)
	ping(t, s)
	cancel()
	if err := testbed.Receive(t, result, "the cancelled dial"); !errors.Is(err, context.Canceled) {
		t.Fatalf("it returned %v", err)
	}
}

func TestPendingConnectsHoldNoGoroutineAndTimeOut(t *testing.T) {
	testbed.CheckLeaks(t)
	addr := listenWithFullBacklog(t)
	dialer, results := newDialer(t), make(chan error, 200)
	dialer.Timeout = 300 * time.Millisecond
	before := runtime.NumGoroutine()
	for range cap(results) {
		dialer.Start(t.Context(), "tcp", addr.String(), func(_ net.Stream, err error) { results <- err })
	}
	if started := runtime.NumGoroutine() - before; started > 50 && len(results) == 0 {
		t.Errorf("%d goroutines were started", started)
	}
	for range cap(results) {
		if err := testbed.Receive(t, results, "a result"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the dial returned %v", err)
		}
	}
}

type closeNotifier struct {
	net.HandlerFunc
	closed chan struct{}
}

func (n closeNotifier) HandleClose() { close(n.closed) }

func TestAttachDeliversInputReceivedWhileDetached(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		s, client := newStreamPair(t, network)
		h := closeNotifier{echo, make(chan struct{})}
		for range 20 {
			testbed.RequireNoError(t, s.Detach())
			testbed.Send(t, client, "read")
			testbed.Expect(t, s, "read")
			testbed.Send(t, client, "ping")
			testbed.RequireNoError(t, s.Attach(h))
			testbed.Expect(t, client, "ping")
		}
		testbed.RequireNoError(t, client.Close())
		testbed.Receive(t, h.closed, "HandleClose")
	})
}

func TestConcurrentPendingLosesNoEvent(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		s, client := newStreamPair(t, "unix")
		testbed.RequireNoError(t, s.Attach(net.HandlerFunc(echo)))
		go func() {
			for err := error(nil); err == nil; runtime.Gosched() {
				_, err = s.Pending()
			}
		}()
		for range 50 {
			ping(t, client)
		}
	})
}

func TestTLSServerLosesNoBufferedRecord(t *testing.T) {
	cert := testbed.NewCertificate(t)
	cert.Client.ServerName = "localhost"
	runForEachConfig(t, func(t *testing.T, network string) {
		d := newTestDispatcher(t, dispatcher.Options{MaxWorkers: 1})
		addr := serveWith(t, network, &net.Server{Dispatcher: d, TLSConfig: cert.Server, Handler: net.HandlerFunc(echo)})
		testbed.Dial(t, addr) // neither a client that sends nothing nor an idle one occupies the worker
		ping(t, tls.Client(testbed.Dial(t, addr), cert.Client))

		c := tls.Client(testbed.Dial(t, addr), cert.Client)
		testbed.RequireNoError(t, c.Handshake())
		for _, size := range []int{1, 16 << 10, net.ReadSize, net.ReadSize + 1, 4 << 20} {
			payload := testbed.NewPayload(size, size)
			go func() { _, _ = c.Write(payload) }()
			testbed.Expect(t, c, payload)
		}
		testbed.RequireNoError(t, c.CloseWrite())
		testbed.ExpectEOF(t, c)
	})
}

func TestTLSServerClosesStalledOrPlaintextHandshake(t *testing.T) {
	var log testbed.Log
	addr := serveWith(t, "tcp", &net.Server{
		TLSConfig: testbed.NewCertificate(t).Server, MessageTimeout: 100 * time.Millisecond, Logger: log.Logger(), Handler: net.HandlerFunc(echo),
	})
	for input, expected := range map[string]string{"\x16\x03\x01": "i/o timeout", "GET / HTTP/1.1\r\n\r\n": "does not look like a TLS handshake"} {
		c := testbed.Dial(t, addr)
		testbed.Send(t, c, input)
		testbed.ExpectClosed(t, c)
		log.WaitForText(t, expected)
	}
}

func TestStartTLSVerifiesAndCanBeCancelled(t *testing.T) {
	testbed.CheckLeaks(t)
	cert, dialer := testbed.NewCertificate(t), newDialer(t)
	start := func(ctx context.Context, addr stdnet.Addr, config *tls.Config) (net.Stream, error) {
		s, err := dialer.DialContext(t.Context(), "tcp", addr.String())
		testbed.RequireNoError(t, err)
		config.ServerName = "localhost"
		return s, s.StartTLS(ctx, config)
	}
	addr := testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
		secure := tls.Server(c, cert.Server)
		_, _ = io.Copy(secure, secure)
	})
	s, err := start(t.Context(), addr, cert.Client)
	testbed.RequireNoError(t, err)
	ping(t, s)
	if !s.ConnectionState().HandshakeComplete {
		t.Error("the state shows no handshake")
	}
	if _, err := start(t.Context(), addr, &tls.Config{}); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("an unknown certificate returned %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := start(ctx, testbed.Listen(t, "tcp").Addr(), cert.Client); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an unresponsive server returned %v", err)
	}
}

// A slowWriter sends one byte at a time while throttled is set.
type slowWriter struct {
	stdnet.Conn
	throttled bool
}

func (d *slowWriter) Write(p []byte) (n int, err error) {
	for ; d.throttled && n < len(p) && err == nil; n++ {
		time.Sleep(5 * time.Millisecond) // the send rate is the behaviour under test
		_, err = d.Conn.Write(p[n : n+1])
	}
	if d.throttled {
		return n, err
	}
	return d.Conn.Write(p)
}

func TestPartialTLSRecordDoesNotRestartReadTimeout(t *testing.T) {
	cert, results := testbed.NewCertificate(t), make(chan error, 1)
	cert.Client.ServerName = "localhost"
	raw := &slowWriter{Conn: testbed.Dial(t, serveWith(t, "tcp", &net.Server{TLSConfig: cert.Server, Handler: net.HandlerFunc(func(s net.Stream) error {
		_ = s.SetReadTimeout(100 * time.Millisecond)
		_, err := s.Peek(2)
		results <- err
		return s.Abort()
	})}))}
	c := tls.Client(raw, cert.Client)
	testbed.Send(t, c, "x")
	raw.throttled = true
	_, _ = c.Write(make([]byte, 1000))
	expectTimeout(t, testbed.Receive(t, results, "the handler"))
}
