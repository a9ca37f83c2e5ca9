package net

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	stdnet "net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/throttle"
)

// attemptDelay is how long a connect may take before the next address is tried in parallel.
const attemptDelay = 300 * time.Millisecond

// A Dialer opens outgoing streams. The zero value works. For each limit, zero
// selects the default and a negative value disables it. Its methods are safe for
// concurrent use.
type Dialer struct {
	// Dispatcher watches the streams. If nil, the dialer has its own for as long
	// as it has streams, and a second more.
	Dispatcher *dispatcher.Dispatcher
	// Logger receives handlers' errors and panics. The default is slog.Default().
	Logger *slog.Logger
	// Resolver resolves host names. The default is net.DefaultResolver.
	Resolver *stdnet.Resolver
	// Timeout covers the lookup and the connect, and also limits each TLS renegotiation.
	// The default is 30 s.
	Timeout time.Duration
	// KeepAlive is the idle time after which TCP keep-alive probes start. The default is 15 s.
	KeepAlive time.Duration
	// MaxInput limits the bytes buffered between Peek and Discard. The default is 4 MiB.
	MaxInput int
	// MaxOutput limits the bytes that TryWrite queues for one stream. The default is 1 MiB.
	MaxOutput int

	dispatcherRef dispatcherref.Ref
	errorLog      throttle.Log
}

func (d *Dialer) isStopping() bool  { return false }
func (d *Dialer) untrackConn(*conn) { d.dispatcherRef.Release(dispatcherref.ClientIdleTimeout) }

func (d *Dialer) resolveTimeout() time.Duration {
	return limit.ResolveDuration(d.Timeout, 30*time.Second)
}

func (d *Dialer) resolveConfig(addr stdnet.Addr) *connConfig {
	_, tcp := addr.(*stdnet.TCPAddr)
	return &connConfig{
		owner: d, addr: addr, tcp: tcp, dialed: true,
		logger:           cmp.Or(d.Logger, slog.Default()),
		errorLog:         &d.errorLog,
		keepAliveSeconds: resolveKeepAlive(d.KeepAlive),
		maxInput:         limit.ResolveCount(d.MaxInput, limit.DefaultMaxInput),
		maxOutput:        limit.ResolveCount(d.MaxOutput, defaultMaxOutput),
		lingerTimeout:    defaultLingerTimeout,
		messageTimeout:   limit.NoTimeout, idleTimeout: limit.NoTimeout, handshakeTimeout: d.resolveTimeout(),
	}
}

// DialContext connects to addr. network is "tcp", "tcp4", "tcp6" or "unix". The
// stream is detached: read and write it, or Attach a handler, and close it.
func (d *Dialer) DialContext(ctx context.Context, network, addr string) (stream Stream, err error) {
	done := make(chan struct{})
	d.Start(ctx, network, addr, func(s Stream, dialErr error) {
		stream, err = s, dialErr
		close(done)
	})
	<-done
	return stream, err
}

// Start is the asynchronous form of DialContext. Only a name lookup uses a goroutine. It calls done exactly once,
// possibly before it returns, and regardless of the worker limit. done may block.
func (d *Dialer) Start(ctx context.Context, network, addr string, done func(Stream, error)) {
	a := &parallelDial{dialer: d, network: network, done: done}
	a.ctx, a.cancel = context.WithTimeout(ctx, d.resolveTimeout())
	switch network {
	case "unix":
		a.startAttempts([]stdnet.Addr{&stdnet.UnixAddr{Net: network, Name: addr}}, nil)
	case "tcp", "tcp4", "tcp6":
		if literal, err := netip.ParseAddrPort(addr); err == nil && network == "tcp" {
			a.startAttempts([]stdnet.Addr{stdnet.TCPAddrFromAddrPort(literal)}, nil)
		} else {
			go func() { a.startAttempts(a.resolveAddrs(addr)) }()
		}
	default:
		a.startAttempts(nil, fmt.Errorf(`network %q is not "tcp", "tcp4", "tcp6" or "unix"`, network))
	}
}

// A parallelDial is the staggered connect attempts to the addresses of one name (Happy Eyeballs). The first to
// connect is the result.
type parallelDial struct {
	dialer  *Dialer
	network string
	ctx     context.Context // ends when there is a result
	cancel  context.CancelFunc
	done    func(Stream, error)

	mu       sync.Mutex // guards the remaining fields
	untried  []stdnet.Addr
	inFlight int
	firstErr error
	finished bool
}

func (a *parallelDial) resolveAddrs(addr string) ([]stdnet.Addr, error) {
	host, service, err := stdnet.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := a.dialer.Resolver.LookupPort(a.ctx, a.network, service)
	if err != nil {
		return nil, err
	}
	ips, err := a.dialer.Resolver.LookupNetIP(a.ctx, "ip"+a.network[len("tcp"):], cmp.Or(host, "localhost"))
	var addrs []stdnet.Addr
	for _, ip := range ips {
		addrs = append(addrs, stdnet.TCPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), uint16(port))))
	}
	// The other address family is tried second, so that an unreachable family costs one attemptDelay.
	otherFamilyIndex := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() != ips[0].Unmap().Is4() })
	if otherFamilyIndex > 0 {
		addrs[1], addrs[otherFamilyIndex] = addrs[otherFamilyIndex], addrs[1]
	}
	return addrs, err
}

func (a *parallelDial) startAttempts(addrs []stdnet.Addr, err error) {
	if err != nil {
		a.cancel()
		a.done(Stream{}, &stdnet.OpError{Op: "dial", Net: a.network, Err: err})
		return
	}
	a.untried = addrs
	a.startNextAttempt()
}

func (a *parallelDial) startNextAttempt() {
	a.mu.Lock()
	if a.finished || len(a.untried) == 0 {
		a.mu.Unlock()
		return
	}
	addr := a.untried[0]
	a.untried = a.untried[1:]
	if len(a.untried) > 0 {
		time.AfterFunc(attemptDelay, a.startNextAttempt)
	}
	a.inFlight++
	a.mu.Unlock()
	a.dialer.connect(a.ctx, addr, func(s Stream, err error) {
		if err != nil {
			err = &stdnet.OpError{Op: "dial", Net: a.network, Addr: addr, Err: err}
		}
		a.finishAttempt(s, err)
	})
}

func (a *parallelDial) finishAttempt(s Stream, err error) {
	a.mu.Lock()
	a.inFlight--
	a.firstErr = cmp.Or(a.firstErr, err)
	wasFinished := a.finished
	a.finished = a.finished || err == nil || a.inFlight+len(a.untried) == 0
	finished, firstErr := a.finished, a.firstErr
	a.mu.Unlock()
	switch {
	case wasFinished:
		s.closeNow()
	case !finished:
		a.startNextAttempt()
	case err == nil:
		a.cancel()
		a.done(s, nil)
	default:
		a.cancel()
		a.done(Stream{}, firstErr)
	}
}
