package zmtp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	stdnet "net"
	"strings"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/net"
)

const (
	minReconnectDelay = 10 * time.Millisecond
	// maxUnloggedDelay ensures that an outage is logged however high MaxReconnectDelay is.
	maxUnloggedDelay = 2 * time.Second
	// backoffResetAfter is how long a connection must last for the delay to restart at minReconnectDelay.
	backoffResetAfter = time.Second
)

// A connector maintains the connection to one endpoint.
type connector struct {
	endpoint
	socket  *Socket
	address string
	ctx     context.Context // cancelled to stop reconnecting
	cancel  context.CancelFunc
	peer    *Peer // guarded by socket.mu; may be nil

	// Only the current connection attempt or peer uses these fields.
	delay        time.Duration
	outageLogged bool
}

// Connect maintains a connection to an endpoint, which need not be listening yet. It returns immediately. If
// the peer rejects the handshake, such as for a wrong password, reconnection stops until Connect is called
// again. Otherwise a second call has no effect.
func (s *Socket) Connect(address string) error {
	e, err := parseEndpoint(address)
	if err != nil {
		return err
	}
	if e.network == "tcp" && (strings.Contains(e.addr, "*") || strings.HasSuffix(e.addr, ":0")) {
		return fmt.Errorf("zmtp: invalid endpoint %q: Connect requires a host and a port", address)
	}
	s.mu.Lock()
	if old := s.connectors[address]; s.closeContext.Err() != nil || old != nil && old.ctx.Err() == nil {
		s.mu.Unlock()
		return s.errIfClosed()
	}
	c := &connector{endpoint: e, socket: s, address: address}
	c.ctx, c.cancel = context.WithCancel(s.closeContext)
	s.connectors[address] = c
	s.mu.Unlock()
	c.dial()
	return nil
}

func (s *Socket) errIfClosed() error {
	if s.closeContext.Err() != nil {
		return ErrClosed
	}
	return nil
}

// Disconnect undoes Connect. Messages that are queued for that peer are still sent, in the background.
func (s *Socket) Disconnect(address string) error {
	s.mu.Lock()
	c := s.connectors[address]
	if c == nil {
		s.mu.Unlock()
		return fmt.Errorf("zmtp: endpoint %q was not passed to Connect", address)
	}
	delete(s.connectors, address)
	c.cancel()
	p := c.peer
	s.mu.Unlock()
	if p != nil {
		p.Close()
	}
	return nil
}

var errHandshakePending = errors.New("the peer is connected, but has not finished ZeroMQ's handshake")

// ConnectError reports why s has no peer: the last dial or handshake error, or that a handshake is pending. It
// returns nil if s has a peer, or if neither applies.
func (s *Socket) ConnectError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.peers) > 0 {
		return nil
	}
	for p := range s.conns {
		if p.activatedAt == 0 {
			return cmp.Or(s.lastFailure, errHandshakePending)
		}
	}
	return s.lastFailure
}

func (c *connector) dial() {
	c.socket.dialer.Start(c.ctx, c.network, c.addr, func(stream net.Stream, err error) {
		if err == nil && c.scheme == "tls" {
			err = c.startTLS(stream)
		}
		if err == nil {
			err = c.socket.startHandshake(stream, c.address, c)
		}
		if err != nil {
			_ = stream.Close() // stream may be the zero value
			c.handleFailure(err)
		}
	})
}

func (c *connector) startTLS(stream net.Stream) error {
	config := cmp.Or(c.socket.opts.TLSConfig, &tls.Config{}).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = stdnet.SplitHostPort(c.addr)
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.socket.opts.HandshakeTimeout)
	defer cancel()
	return stream.StartTLS(ctx, config)
}

func (p *Peer) reconnect(cause error) {
	switch c := p.connector; {
	case c == nil:
	case p.stage != stageOpen:
		c.handleFailure(cmp.Or(cause, errDisconnected))
	default:
		if clock.Now().Sub(p.activatedAt) > backoffResetAfter {
			c.delay = 0
		}
		c.outageLogged = false
		c.scheduleRetry()
	}
}

// handleFailure records cause, and retries unless the handshake was rejected. It logs an outage only once that
// has lasted longer than a typical restart.
func (c *connector) handleFailure(cause error) {
	s := c.socket
	if c.ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	rejected := errors.Is(cause, errRejected)
	s.lastFailure = cause
	if rejected {
		c.cancel()
	}
	s.mu.Unlock()
	if rejected {
		// This is logged only once, so it must not be throttled.
		s.opts.Logger.Error("zmtp: cannot connect, and will not try again", "endpoint", c.address, "error", cause)
		return
	}
	if !c.outageLogged && 2*c.delay >= min(s.opts.MaxReconnectDelay, maxUnloggedDelay) {
		c.outageLogged = true
		s.warnings.Warn(s.opts.Logger, "zmtp: cannot connect, and will keep trying", slog.String("endpoint", c.address), slog.String("error", cause.Error()))
	}
	c.scheduleRetry()
}

func (c *connector) scheduleRetry() {
	if c.ctx.Err() != nil {
		return
	}
	c.delay = backoff.Next(c.delay, minReconnectDelay, c.socket.opts.MaxReconnectDelay)
	// Only half of the delay has jitter, so the wait is from 75% to 100% of it.
	time.AfterFunc(c.delay/2+backoff.Jitter(c.delay/2), func() {
		if c.ctx.Err() == nil {
			c.dial()
		}
	})
}
