package net_test

import (
	"crypto/tls"
	"errors"
	stdnet "net"
	"strings"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// severalLoops names the subtests whose servers get a dispatcher with three loops.
const severalLoops = "3loops"

// runForEachConfig is testbed.RunForEachConfig, and then each network with several loops.
func runForEachConfig(t *testing.T, test func(t *testing.T, network string)) {
	t.Helper()
	testbed.RunForEachConfig(t, test)
	t.Run(severalLoops, func(t *testing.T) { testbed.RunForEachNetwork(t, test) })
}

// runForEachLoopCount runs test on each network, with one loop and with several.
func runForEachLoopCount(t *testing.T, test func(t *testing.T, network string)) {
	t.Helper()
	testbed.RunForEachNetwork(t, test)
	t.Run(severalLoops, func(t *testing.T) { testbed.RunForEachNetwork(t, test) })
}

func newTestDispatcher(t *testing.T, opts dispatcher.Options) *dispatcher.Dispatcher {
	t.Helper()
	if strings.Contains(t.Name(), severalLoops) {
		opts.Loops = 3
	}
	return testbed.NewDispatcher(t, &opts)
}

func withLoops(t *testing.T, s *net.Server) *net.Server {
	t.Helper()
	if s.Dispatcher == nil && strings.Contains(t.Name(), severalLoops) {
		s.Dispatcher = newTestDispatcher(t, dispatcher.Options{})
	}
	return s
}

func serveWith(t *testing.T, network string, s *net.Server) stdnet.Addr {
	t.Helper()
	return testbed.Serve(t, network, withLoops(t, s))
}

// A transport is a network, with or without TLS.
type transport struct {
	network string
	cert    testbed.Certificate // zero for plain text
}

// runForEachTransport runs test on unix, TCP and TLS, and on TCP with several loops.
func runForEachTransport(t *testing.T, test func(t *testing.T, via transport)) {
	t.Helper()
	run := func(name string, via transport) {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			test(t, via)
		})
	}
	run("unix", transport{network: "unix"})
	run("tcp", transport{network: "tcp"})
	run("tls", transport{network: "tcp", cert: testbed.NewCertificate(t)})
	run(severalLoops, transport{network: "tcp"})
}

// serve runs s, which echoes unless it has a handler.
func (via transport) serve(t *testing.T, s *net.Server) stdnet.Addr {
	t.Helper()
	s.TLSConfig = via.cert.Server
	if s.Handler == nil {
		s.Handler = net.HandlerFunc(echo)
	}
	return serveWith(t, via.network, s)
}

func (via transport) clientConfig() *tls.Config {
	config := via.cert.Client.Clone()
	config.ServerName = "localhost"
	return config
}

type halfCloser interface {
	stdnet.Conn
	CloseWrite() error
}

func (via transport) dial(t *testing.T, addr stdnet.Addr) halfCloser {
	t.Helper()
	c := testbed.Dial(t, addr)
	if via.cert.Client == nil {
		return c
	}
	secure := tls.Client(c, via.clientConfig())
	testbed.RequireNoError(t, secure.Handshake())
	return secure
}

// connect runs s, and returns both ends of a connection. The server's stays attached.
func (via transport) connect(t *testing.T, s *net.Server) (net.Stream, halfCloser) {
	t.Helper()
	streams := make(chan net.Stream, 1)
	s.OnOpen = func(stream net.Stream) error { streams <- stream; return nil }
	client := via.dial(t, via.serve(t, s))
	return testbed.Receive(t, streams, "the stream"), client
}

func expectErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("the error is %v; expected %v", err, expected)
	}
}

// runInBackground runs f on a goroutine of its own, and returns its result.
func runInBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
