package net_test

import (
	"io"
	stdnet "net"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestMain(m *testing.M) {
	testbed.Main(m, map[string]func(stdnet.Listener) error{
		"few descriptors":                   serveWithFewDescriptors,
		"few descriptors, wrapped listener": func(l stdnet.Listener) error { return serveWithFewDescriptors(funcListener{l, l.Accept}) },
	})
}

func serveWithFewDescriptors(l stdnet.Listener) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}); err != nil {
		return err
	}
	return (&net.Server{Handler: net.HandlerFunc(echo)}).Serve(l)
}

func echo(s net.Stream) error {
	input, ended := s.Pending()
	if err := s.WriteLater(input); err != nil {
		return err
	}
	s.Discard(len(input))
	return ended
}

func serve(t *testing.T, network string, h net.HandlerFunc) stdnet.Addr {
	t.Helper()
	return serveWith(t, network, &net.Server{Handler: h})
}

// startListenAndServe runs ListenAndServe until the test ends, and returns its result.
func startListenAndServe(t *testing.T, s *net.Server, addr stdnet.Addr) <-chan error {
	t.Helper()
	withLoops(t, s)
	returned := make(chan error, 1)
	go func() {
		returned <- s.ListenAndServe(addr.Network(), addr.String())
		close(returned)
	}()
	t.Cleanup(func() {
		testbed.RequireNoError(t, s.Close())
		_ = testbed.Receive(t, returned, "ListenAndServe to return")
	})
	testbed.WaitForListener(t, addr)
	return returned
}

// newStreamPair returns both ends of a connection, with the server's end detached.
func newStreamPair(t *testing.T, network string) (net.Stream, testbed.Conn) {
	t.Helper()
	streams := make(chan net.Stream, 1)
	client := testbed.Dial(t, serve(t, network, func(s net.Stream) error {
		s.Discard(1)
		defer func() { streams <- s }()
		return s.Detach()
	}))
	testbed.Send(t, client, "x")
	return testbed.Receive(t, streams, "the stream"), client
}

func ping(t *testing.T, c io.ReadWriter) {
	t.Helper()
	testbed.Send(t, c, "ping")
	testbed.Expect(t, c, "ping")
}
