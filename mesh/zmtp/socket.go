package zmtp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/net"
)

var (
	// ErrClosed is the standard net.ErrClosed. The methods of a closed Socket return it.
	ErrClosed = net.ErrClosed
	// ErrNoPeer reports that a message's destination, or the peer that was to reply, is not connected.
	ErrNoPeer = errors.New("zmtp: the peer is not connected")
	// ErrFull reports that a message was dropped, because its peer's queue is at the high-water mark.
	ErrFull = errors.New("zmtp: the peer is not reading, and its queue is full")
	// ErrDenied reports that one side rejected the other's credentials or security mechanism.
	ErrDenied = errors.New("zmtp: access was denied")
)

// A Socket is a ZeroMQ socket. Its methods are safe for concurrent use, but Send and Recv on a Req or a Rep
// must alternate.
type Socket struct {
	socketType    Type
	opts          Options
	dispatcherRef dispatcherref.Ref
	dispatcher    *dispatcher.Dispatcher
	dialer        net.Dialer
	warnings      throttle.Log
	closeContext  context.Context // cancelled when Close is called
	cancel        context.CancelFunc
	closeOnce     func() error   // runs shutDown once
	goroutines    sync.WaitGroup // the servers, and the readers that Close starts

	inbox           inbox
	subscribedToAll atomic.Bool   // a Sub has subscribed to the empty prefix
	lastReadBatch   atomic.Uint32 // the largest read batch since the last send: zero, batchSingle or batchMultiple

	// mu guards the fields below, and each peer's outbox and subscriptions. The lock order is
	// Peer.writeMu, then mu or inbox.mu, then watchdog.mu.
	mu                   sync.Mutex
	servers              []*net.Server
	connectors           map[string]*connector
	conns                map[*Peer]struct{} // all open connections, including those in the handshake
	peers                []*Peer            // the connections that messages are routed to
	sendIndex            int                // the round-robin position in peers
	identities           map[string]*Peer
	lastID               uint32
	topics               topicIndex
	publishSequence      uint64        // sequence number of the last published message, to detect a peer that matches twice
	lastSend             clock.Instant // when a send last found an idle outbox
	stateChanged         chan struct{} // closed when capacity or the set of connections changes; nil if there is no waiter
	lastFailure          error         // the last connection error since a peer was added
	request              reqRepState
	sentCount, dropCount uint64
}

// Stats are a snapshot of a Socket's counters.
type Stats struct {
	Peers    int    // peers that have completed the handshake
	Sent     uint64 // queued messages, counted once for each destination peer
	Received uint64 // messages that have arrived, read or not; an XPub's include each peer's subscriptions
	// Dropped counts messages that are certainly lost: at the high-water mark, because no peer was connected,
	// or queued for a peer that disconnected. Messages in transit when a connection failed may also be lost.
	Dropped uint64
}

// New returns a socket with no endpoints. opts may be nil.
func New(t Type, opts *Options) (*Socket, error) {
	resolved, err := cmp.Or(opts, &Options{}).resolveDefaults(t)
	if err != nil {
		return nil, err
	}
	s := &Socket{socketType: t, opts: resolved, connectors: map[string]*connector{}, conns: map[*Peer]struct{}{}, identities: map[string]*Peer{}}
	s.dispatcher, err = s.dispatcherRef.Acquire(s.opts.Dispatcher, s.opts.Logger)
	if err != nil {
		return nil, err
	}
	// The decoder limits input, and the outbox limits output.
	s.dialer = net.Dialer{Dispatcher: s.dispatcher, Logger: s.opts.Logger, Timeout: s.opts.HandshakeTimeout, MaxInput: -1, MaxOutput: -1}
	s.inbox.ready = make(chan struct{}, 1)
	if t == XPub && !s.opts.Verbose {
		s.inbox.subscriptionCounts = subscriptionCounts{}
	}
	s.inbox.memory.budget.Configure("MaxMemory", s.opts.MaxMemory)
	s.closeContext, s.cancel = context.WithCancel(context.Background())
	s.closeOnce = sync.OnceValue(s.shutDown)
	return s, nil
}

// Stats returns the current statistics.
func (s *Socket) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Peers: len(s.peers), Sent: s.sentCount, Received: s.inbox.receivedCount.Load(), Dropped: s.dropCount}
}

// getStateChange returns a channel that the next notifyStateChange closes. The caller must hold mu.
func (s *Socket) getStateChange() <-chan struct{} {
	if s.stateChanged == nil {
		s.stateChanged = make(chan struct{})
	}
	return s.stateChanged
}

// notifyStateChange wakes blocked senders and Close. The caller must hold mu.
func (s *Socket) notifyStateChange() {
	if s.stateChanged != nil {
		close(s.stateChanged)
		s.stateChanged = nil
	}
}

func (s *Socket) newUnsupportedError(operation string) error {
	return fmt.Errorf("zmtp: a %s socket cannot %s", s.socketType, operation)
}
