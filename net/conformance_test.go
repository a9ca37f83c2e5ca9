package net_test

import (
	stdnet "net"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// newStreamPipe connects a dialed stream to a served one.
func newStreamPipe(t *testing.T, via transport) nettest.MakePipe {
	t.Helper()
	streams := make(chan net.Stream, 1)
	addr := via.serve(t, &net.Server{OnOpen: func(s net.Stream) error {
		defer func() { streams <- s }()
		return s.Detach()
	}})
	dialer := &net.Dialer{Dispatcher: newTestDispatcher(t, dispatcher.Options{})}
	return func() (c1, c2 stdnet.Conn, stop func(), err error) {
		dialed, err := dialer.DialContext(t.Context(), addr.Network(), addr.String())
		if err == nil && via.cert.Client != nil {
			err = dialed.StartTLS(t.Context(), via.clientConfig())
		}
		if err != nil {
			return nil, nil, nil, err
		}
		served := <-streams
		return dialed, served, func() { _, _ = dialed.Close(), served.Close() }, nil
	}
}

func TestStreamsConformToNetConn(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, via transport) {
		pipe := newStreamPipe(t, via)
		t.Run("dialed", func(t *testing.T) { nettest.TestConn(t, pipe) })
		// The suite mostly exercises its first connection.
		t.Run("served", func(t *testing.T) {
			nettest.TestConn(t, func() (c1, c2 stdnet.Conn, stop func(), err error) {
				c2, c1, stop, err = pipe()
				return c1, c2, stop, err
			})
		})
	})
}

func TestAcceptedConnectionsConformToNetConn(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		l := openStdListener(t, network, net.Listen)
		nettest.TestConn(t, func() (c1, c2 stdnet.Conn, stop func(), err error) {
			c2, err = stdnet.Dial(network, l.Addr().String())
			if err == nil {
				c1, err = l.Accept()
			}
			return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, err
		})
	})
}
