// Package pipetest provides an in-memory listener for tests.
package pipetest

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// A Listener accepts one end of each net.Pipe that Dial creates.
type Listener struct {
	conns     chan net.Conn
	closeOnce sync.Once
	closed    chan struct{}
}

// NewListener returns an open Listener.
func NewListener() *Listener {
	return &Listener{conns: make(chan net.Conn, 16), closed: make(chan struct{})}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Listener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

// Addr returns nil, as some in-memory listeners do.
func (l *Listener) Addr() net.Addr { return nil }

// Enqueue makes Accept return c.
func (l *Listener) Enqueue(c net.Conn) { l.conns <- c }

// Dial returns the client's end of a new connection.
func (l *Listener) Dial(t testing.TB) net.Conn {
	client, server := NewPipe(t)
	l.Enqueue(server)
	return client
}

// NewPipe is net.Pipe with a client that times out after testbed.DefaultTimeout, and closes when the test ends.
func NewPipe(t testing.TB) (client, server net.Conn) {
	t.Helper()
	client, server = net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	testbed.RequireNoError(t, client.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	return client, server
}
