// Package exchange is a message broker for authenticated clients. They publish to topics, and call
// each other through them. A mesh.Component connects with an exchange:// address, and any
// ZeroMQ DEALER socket with the protocol in docs/exchange.md.
package exchange

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/mesh/internal/exchangewire"
	"github.com/baton/baton/mesh/zmtp"
)

// Options configure a Broker. For each limit, zero selects the default and a
// negative value disables the limit.
type Options struct {
	// Authenticate checks a client's credentials and returns its permissions. It may block.
	// Users has a method for it. If it is nil, every login is rejected.
	Authenticate func(username, password string) (rights *Rights, ok bool)

	// Dispatcher watches the connections. If nil, the broker creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger records rejected logins, and clients that were dropped or use another protocol. The default is slog.Default().
	Logger *slog.Logger

	// TLSConfig is for tls:// endpoints.
	TLSConfig *tls.Config
	// AllowPlainText lets Bind listen on a tcp:// endpoint other than loopback, where passwords are sent unencrypted.
	AllowPlainText bool
	// SocketMode is the mode of an ipc:// socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string

	// MaxConns limits the connections of each endpoint. The default is the process's descriptor limit.
	MaxConns int
	// MaxMessageSize limits the bytes of a message. The default is 16 MiB. Before a client logs in, its limit is 64 KiB.
	MaxMessageSize int
	// MaxMemory limits the bytes of partial messages over all clients. Above it, messages over 128 KiB are
	// read one at a time. The default is a quarter of GOMEMLIMIT, or else 512 MiB.
	MaxMemory int64
	// HighWaterBytes limits the output queued for one client. Further messages to it are dropped. The default is 32 MiB.
	HighWaterBytes int
	// MaxTopics limits the topics that one connection has joined. The default is 1,024.
	MaxTopics int
	// LoginTimeout is how long a client may take to log in. The default is 10 s.
	LoginTimeout time.Duration
	// CallTimeout is the upper limit on the timeout of a call. The default is 1 minute.
	CallTimeout time.Duration
}

// maxMessageBytesCeiling bounds Options.MaxMessageSize, so that adding the overhead cannot overflow an int.
const maxMessageBytesCeiling = 1 << 30

// A Broker is an exchange. Its methods are safe for concurrent use.
type Broker struct {
	opts          Options
	dispatcherRef dispatcherref.Ref
	dispatcher    *dispatcher.Dispatcher
	socket        *zmtp.Socket
	closeOnce     func() error
	warningLog    throttle.Log
	callSequence  atomic.Uint64 // shared by the topics, so that a call ID identifies its topic too
	clients       sync.Map      // *zmtp.Peer to *client

	publishCount, callCount, dropCount, rejectedLoginCount atomic.Uint64
	loggedInCount                                          atomic.Int64

	mu     sync.RWMutex // guards topics, and each topic's members
	topics map[string]*topic
}

// Stats are a snapshot of a Broker's counters.
type Stats struct {
	Clients, Topics int
	Published       uint64 // messages, each counted once for all of its recipients
	Calls           uint64
	Dropped         uint64 // messages dropped at a client's HighWaterBytes
	Refused         uint64 // rejected logins
}

// New returns a broker with no endpoints. opts may be nil.
func New(opts *Options) (_ *Broker, err error) {
	b := &Broker{opts: *cmp.Or(opts, &Options{}), topics: map[string]*topic{}}
	opts = &b.opts
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	opts.MaxTopics = limit.ResolveCount(opts.MaxTopics, 1024)
	opts.LoginTimeout = limit.ResolveDuration(opts.LoginTimeout, 10*time.Second)
	opts.CallTimeout = limit.ResolveDuration(opts.CallTimeout, time.Minute)
	opts.MaxMessageSize = min(limit.ResolveCount(opts.MaxMessageSize, exchangewire.DefaultMaxMessageBytes), maxMessageBytesCeiling)
	b.dispatcher, err = b.dispatcherRef.Acquire(opts.Dispatcher, opts.Logger)
	if err != nil {
		return nil, err
	}
	b.socket, err = zmtp.New(zmtp.Router, &zmtp.Options{
		Handler: b.handleMessage, OnPeerUp: b.handleConnect, OnPeerDown: b.handleDisconnect,
		Dispatcher: b.dispatcher, Logger: opts.Logger, TLSConfig: opts.TLSConfig, SocketMode: opts.SocketMode, SocketGroup: opts.SocketGroup,
		MaxConns: opts.MaxConns, HighWater: -1, HighWaterBytes: opts.HighWaterBytes, HeartbeatInterval: exchangewire.DefaultHeartbeatInterval,
		MaxMessageSize: opts.MaxMessageSize + exchangewire.MaxOverheadBytes, MaxMemory: opts.MaxMemory,
	})
	if err != nil {
		b.dispatcherRef.Release(0)
		return nil, err
	}
	b.closeOnce = sync.OnceValue(func() error {
		defer b.dispatcherRef.Release(0)
		return b.socket.Close()
	})
	return b, nil
}

// Bind listens on a tcp://, ipc:// or tls:// endpoint, and returns it with the assigned port.
// A component's address for it has exchange:// as the scheme, and a topic at the end.
func (b *Broker) Bind(endpoint string) (bound string, err error) {
	if hostPort, isTCP := strings.CutPrefix(endpoint, "tcp://"); isTCP && !exchangewire.IsLoopback(hostPort) && !b.opts.AllowPlainText {
		return "", fmt.Errorf("exchange: endpoint %q is not loopback, so passwords would be sent as plain text: use tls://, or set Options.AllowPlainText", endpoint)
	}
	return b.socket.Bind(endpoint)
}

// Close flushes queued output, for 5 s at most, and closes every connection.
func (b *Broker) Close() error { return b.closeOnce() }

// Stats returns the current statistics.
func (b *Broker) Stats() Stats {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return Stats{
		Clients: int(b.loggedInCount.Load()), Topics: len(b.topics),
		Published: b.publishCount.Load(), Calls: b.callCount.Load(), Dropped: b.dropCount.Load(), Refused: b.rejectedLoginCount.Load(),
	}
}
