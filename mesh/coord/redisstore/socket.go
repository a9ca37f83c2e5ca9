package redisstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// A socketSet holds the open connections of a store, of every kind.
type socketSet struct {
	mu            sync.Mutex // guards the fields below
	sockets       map[*socket]struct{}
	lastReconnect time.Time
	closed        bool
}

func newSocketSet() *socketSet { return &socketSet{sockets: make(map[*socket]struct{})} }

// add reports whether s was added, which it is not after close.
func (set *socketSet) add(s *socket) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	if !set.closed {
		set.sockets[s] = struct{}{}
	}
	return !set.closed
}

func (set *socketSet) remove(s *socket) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.sockets, s)
}

// close closes every connection, and rejects new ones. Closing the rueidis client is not enough: it does not
// end a handshake in progress, after which the client can dial again.
func (set *socketSet) close() {
	set.mu.Lock()
	set.closed = true
	sockets := slices.Collect(maps.Keys(set.sockets))
	set.mu.Unlock()
	for _, s := range sockets {
		_ = s.Close() // it may be closed already
	}
}

// trackSockets adds each connection that config opens to set.
func trackSockets(config *rueidis.ClientOption, set *socketSet) {
	dial := config.DialCtxFn // set for a unix socket
	if dial == nil {
		dial = dialTCP
	}
	config.DialCtxFn = func(ctx context.Context, addr string, dialer *net.Dialer, tlsConfig *tls.Config) (net.Conn, error) {
		conn, err := dial(ctx, addr, dialer, tlsConfig)
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: conn, set: set}
		if !set.add(s) {
			_ = conn.Close() // nothing was sent
			return nil, net.ErrClosed
		}
		return s, nil
	}
}

func dialTCP(ctx context.Context, addr string, dialer *net.Dialer, tlsConfig *tls.Config) (net.Conn, error) {
	if tlsConfig == nil {
		return dialer.DialContext(ctx, "tcp", addr)
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: tlsConfig}).DialContext(ctx, "tcp", addr)
	if op, ok := errors.AsType[*net.OpError](err); err == nil || ok && op.Op == "dial" {
		return conn, err
	}
	return nil, fmt.Errorf("the TLS handshake for rediss:// failed: %w", err)
}

// A socket is a connection to a server that is a member of a socketSet.
type socket struct {
	net.Conn
	set     *socketSet
	demoted atomic.Bool // set has closed it, because a server was a replica
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	return n, s.translateError(err)
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	return n, s.translateError(err)
}

func (s *socket) translateError(err error) error {
	if err != nil && s.demoted.Load() {
		return errDemoted
	}
	return err
}

func (s *socket) Close() error {
	s.set.remove(s)
	return s.Conn.Close()
}
