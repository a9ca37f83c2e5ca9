package zmtp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	stdnet "net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/net"
)

// A Peer is one connection of a Socket. It may be retained, and its methods are safe for concurrent use.
type Peer struct {
	socket          *Socket
	stream          net.Stream
	connector       *connector // nil if it was accepted
	endpoint        string
	addr            stdnet.Addr
	watchdog        watchdog
	closeCause      atomic.Pointer[error]
	maxMessageBytes atomic.Int64 // limit on the size of a received message

	// These fields are constant after the handshake.
	identity       []byte
	username       string
	supportsZMTP31 bool
	activatedAt    clock.Instant

	// Only the stream's handler uses these fields.
	stage         handshakeStage
	readyDeferred bool // READY is deferred until the peer is accepted, because the peer starts to send when it arrives
	decoder       decoder
	scratch       Message
	pingTTL       time.Duration // the time to live of the last ping, or zero if other input has followed it
	progressBytes int           // size of the partial message when it last made progress
	inputEnded    bool

	in     peerInbox // guarded by socket.inbox.mu, as is memory
	memory peerMemory

	// writeMu prevents releaseConn from counting drops during a write. It is acquired before socket.mu.
	writeMu sync.Mutex

	// socket.mu guards the fields below.
	routable            bool // the peer is in socket.peers
	routeIndex          int  // index in socket.peers, if routable
	out                 outbox
	lingerTimer         *time.Timer    // nil until Close
	subscriptions       map[string]int // for each prefix, the peer's index in topic.peers
	lastPublishSequence uint64         // the value of socket.publishSequence for the last message that matched
}

// Identity returns the name by which a Router addresses p. It is not authenticated.
func (p *Peer) Identity() []byte { return slices.Clone(p.identity) }

// Username returns the name that Options.Authenticate accepted.
func (p *Peer) Username() string { return p.username }

// Endpoint returns the endpoint that was bound or connected.
func (p *Peer) Endpoint() string { return p.endpoint }

// RemoteAddr returns the address of the other end.
func (p *Peer) RemoteAddr() stdnet.Addr { return p.addr }

// SetMaxMessageSize overrides Options.MaxMessageSize for subsequent messages from p, such as to restrict a
// peer that has not yet authenticated. Zero restores the option, and a negative value disables the limit.
func (p *Peer) SetMaxMessageSize(size int) {
	p.maxMessageBytes.Store(int64(limit.ResolveCount(size, p.socket.opts.MaxMessageSize)))
}

// peerHandler keeps the stream's callbacks out of Peer's exported methods.
type peerHandler Peer

func (s *Socket) newPeer(stream net.Stream, endpoint string, c *connector) *Peer {
	p := &Peer{socket: s, stream: stream, connector: c, endpoint: endpoint, addr: stream.RemoteAddr()}
	p.decoder.maxFrames = 1
	p.maxMessageBytes.Store(maxCommandBytes)
	p.out.flushFunc, p.out.drainFunc = p.flushScheduled, p.handleDrain
	return p
}

// startHandshake registers a new connection and sends the greeting. After an error, the caller must close
// stream.
func (s *Socket) startHandshake(stream net.Stream, endpoint string, c *connector) error {
	if err := s.inbox.checkClosedPeerBytes(); err != nil {
		return err
	}
	p := s.newPeer(stream, endpoint, c)
	s.mu.Lock()
	if s.closeContext.Err() != nil || c != nil && c.ctx.Err() != nil {
		s.mu.Unlock()
		return ErrClosed
	}
	s.conns[p] = struct{}{}
	if c != nil {
		c.peer = p
	}
	p.startWatchdog()
	s.mu.Unlock()
	p.applyWriteTimeout()
	// Without callbacks the stream runs no user code, so it is exempt from the worker limit. User code that
	// occupies every worker may be waiting for its input.
	o := &s.opts
	uncapped := o.Handler == nil && o.Authenticate == nil && o.OnPeerUp == nil && o.OnPeerDown == nil
	// These fail only on a closed stream, and then so does Attach.
	_ = stream.SetUncapped(uncapped)
	_ = stream.TryWrite(encodeGreeting(o))
	if stream.Attach((*peerHandler)(p)) != nil {
		(*peerHandler)(p).HandleClose()
	}
	return nil
}

func (p *Peer) applyWriteTimeout() {
	timeout := p.socket.opts.WriteTimeout
	if timeout == limit.NoTimeout {
		timeout = 0
	}
	_ = p.stream.SetWriteTimeout(timeout) // it may be closed
}

func (h *peerHandler) ServeStream(stream net.Stream) error {
	p := (*Peer)(h)
	input, readErr := stream.Pending()
	p.watchdog.setServing(true, readTimeout{})
	consumed, err := p.consumeInput(input)
	p.inputEnded = readErr != nil
	stream.Discard(consumed)
	p.setPartialBytes(len(input) - consumed)
	p.watchdog.setServing(false, p.computeReadTimeout(consumed, len(input)-consumed))
	switch {
	case errors.Is(err, errBatchFull):
		return nil
	case !errors.Is(err, errIncomplete) && p.stage == stageOpen:
		p.setCloseCause(err) // no linger, during which it would keep its identity and receive messages
	case !errors.Is(err, errIncomplete):
		p.setCloseCause(err)
		return io.EOF // a graceful close, which flushes an ERROR command
	case readErr == nil:
		return nil
	case p.stage == stageGreeting && p.connector != nil && p.connector.scheme == "tcp":
		p.setCloseCause(fmt.Errorf("%w in the handshake, before a greeting: the peer may require TLS", errDisconnected))
	case p.stage != stageOpen:
		p.setCloseCause(fmt.Errorf("%w in the handshake", errDisconnected))
	case consumed < len(input):
		p.setCloseCause(fmt.Errorf("%w in the middle of a message", errDisconnected))
	case !errors.Is(readErr, io.EOF):
		p.setCloseCause(fmt.Errorf("%w: %w", errDisconnected, readErr))
	}
	p.closeNow()
	return net.ErrDone
}

var (
	errDisconnected = errors.New("the connection ended")
	errPanicked     = errors.New("a callback panicked")
	errAborted      = errors.New("the connection failed, or the peer read nothing for WriteTimeout")
)

// setCloseCause records err as the reason for closing p, unless one is recorded, and logs it unless it is an
// ordinary disconnect.
func (p *Peer) setCloseCause(err error) {
	if p.closeCause.CompareAndSwap(nil, &err) && p.socket.closeContext.Err() == nil && !errors.Is(err, errDisconnected) && !errors.Is(err, syscall.EPIPE) {
		p.logWarning("zmtp: dropping a peer", err)
	}
}

func (p *Peer) logWarning(message string, cause error) {
	p.socket.warnings.Warn(p.socket.opts.Logger, message,
		slog.String("endpoint", p.endpoint), slog.String("remote", p.addr.String()), slog.String("error", cause.Error()))
}

// activate completes the handshake, and makes p routable.
func (p *Peer) activate() error {
	s := p.socket
	s.mu.Lock()
	if s.socketType == Router {
		if len(p.identity) == 0 || p.identity[0] == 0 {
			s.lastID++
			p.identity = binary.BigEndian.AppendUint32([]byte{0}, s.lastID)
		}
		if s.identities[string(p.identity)] != nil {
			s.mu.Unlock()
			return fmt.Errorf("another peer has the identity %q", p.identity)
		}
	}
	p.stage, p.decoder.maxFrames, p.activatedAt = stageOpen, s.opts.MaxFrames, clock.Now()
	p.SetMaxMessageSize(0)
	p.routable = !p.out.isClosing()
	if p.routable {
		p.addRoute()
	}
	if p.readyDeferred {
		p.enqueueRaw(encodeCommand("READY", p.encodeMetadata()))
	}
	if s.socketType.isSubscriber() {
		for prefix := range s.topics.entries {
			p.enqueueRaw(p.encodeSubscription(prefix, true))
		}
	}
	s.notifyStateChange()
	s.mu.Unlock()
	p.flush()
	var pingInterval time.Duration
	if p.supportsZMTP31 {
		pingInterval = s.opts.HeartbeatInterval
	}
	p.watchdog.endHandshake(pingInterval)
	if s.opts.OnPeerUp != nil {
		s.opts.OnPeerUp(p)
	}
	return nil
}

// addRoute adds p to the destinations of messages. The caller must hold socket.mu.
func (p *Peer) addRoute() {
	s := p.socket
	p.routeIndex, s.peers, s.lastFailure = len(s.peers), append(s.peers, p), nil
	if s.socketType == Router {
		s.identities[string(p.identity)] = p
	}
}

// removeRoute stops further messages to p. The caller must hold socket.mu.
func (p *Peer) removeRoute() {
	if !p.routable {
		return // the handshake may still be writing p.identity
	}
	s := p.socket
	delete(s.identities, string(p.identity))
	s.peers[len(s.peers)-1].routeIndex = p.routeIndex
	p.routable, s.peers = false, swapRemove(s.peers, p.routeIndex)
}

// swapRemove removes peers[i] in constant time, by moving the last element to i.
func swapRemove(peers []*Peer, i int) []*Peer {
	last := len(peers) - 1
	peers[i], peers[last] = peers[last], nil
	return peers[:last]
}

// getCloseCause returns the error for OnPeerDown. The stream has already logged the details of a panic or a
// write failure. The caller must hold socket.mu.
func (p *Peer) getCloseCause() error {
	panicked := false
	p.watchdog.runIfServing(func() { panicked = true })
	switch cause := p.closeCause.Load(); {
	case cause != nil:
		return *cause
	case panicked:
		return errPanicked
	case !p.inputEnded && !p.out.closePending:
		return errAborted
	default:
		return nil
	}
}

func (h *peerHandler) HandleClose() {
	p := (*Peer)(h)
	s := p.socket
	p.releaseConn()
	s.mu.Lock()
	cause := p.getCloseCause()
	cancelled := p.cancelSubscriptions()
	s.mu.Unlock()
	defer p.reconnect(cause)
	for _, prefix := range cancelled {
		p.deliverMessage(Message{encodeSubscriptionFrame(prefix, false)})
	}
	p.flushBatch()
	p.markClosed()
	if p.stage == stageOpen && s.opts.OnPeerDown != nil {
		s.opts.OnPeerDown(p, cause)
	}
}
