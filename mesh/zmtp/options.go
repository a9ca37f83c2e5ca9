package zmtp

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/limit"
)

// Options configure a Socket. For each limit, zero selects the default and a
// negative value disables it.
type Options struct {
	// Handler receives each message, instead of Recv. m is valid only until it returns. It may block, which
	// stops reading from that peer. It runs concurrently for different peers. Req and Rep do not support it.
	Handler func(from *Peer, m Message)
	// OnPeerUp is called before a peer's first message is delivered, once messages can be sent to it.
	OnPeerUp func(*Peer)
	// OnPeerDown is called after a peer's last message, with the cause, which is nil if either side closed
	// gracefully.
	OnPeerDown func(*Peer, error)

	// Dispatcher watches the connections. If nil, the socket creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger records dropped peers, connection failures and dropped messages. The default is slog.Default().
	Logger *slog.Logger

	// Verbose makes an XPub deliver every subscription and cancellation, instead of only the first
	// subscription and the last cancellation of a prefix. A disconnect cancels all of a peer's subscriptions.
	Verbose bool
	// Identity is the name by which a Router addresses this socket. It is not authenticated: any peer can
	// claim it.
	Identity string
	// Username and Password make the socket a PLAIN client.
	Username, Password string
	// Authenticate makes the socket a PLAIN server. PLAIN is unencrypted, so use it over tls:// or ipc://.
	Authenticate func(username, password string) bool
	// TLSConfig is for tls:// endpoints. By default, connecting verifies the server with the system's roots.
	TLSConfig *tls.Config
	// SocketMode is the mode of a bound ipc:// socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string

	// HighWater limits the number of queued messages for one peer. The default is 100,000.
	HighWater int
	// HighWaterBytes limits their total size, but an empty queue accepts any message. The default is 1 MiB for
	// the types that block, and 32 MiB for those that drop.
	HighWaterBytes int
	// MaxMessageSize limits the total size of a message's frames, in either direction. The default is 64 MiB.
	MaxMessageSize int
	// MaxMemory limits the bytes of partial and unread messages over all peers. Above it, peers that hold over
	// 128 KiB are read one at a time, and the others as usual. The default is a quarter of GOMEMLIMIT, or 512
	// MiB if that is not set.
	MaxMemory int64
	// MaxFrames limits the number of frames in a message. The default is 1,024.
	MaxFrames int
	// MaxSubscriptions limits the number of one peer's subscriptions. The default is 100,000. A prefix is
	// limited to 1,024 bytes.
	MaxSubscriptions int
	// MaxConns limits the open connections of each bound endpoint. The default is the process's descriptor
	// limit.
	MaxConns int

	// HandshakeTimeout limits the duration of a new connection's handshake. The default is 10 s.
	HandshakeTimeout time.Duration
	// ReadTimeout limits the time for a peer to send the remainder of a message, or the next 16 KiB of it,
	// before it is dropped. Time in which reading is paused does not count. The default is 1 minute.
	ReadTimeout time.Duration
	// WriteTimeout is how long a peer may read nothing before it is dropped. The default is 1 minute, but
	// there is none for the types that block, whose peers may apply back-pressure.
	WriteTimeout time.Duration
	// HeartbeatInterval enables pings to peers that support ZMTP 3.1. They are disabled by default, because
	// libzmq does not respond to them while its own queue is full. TCP keep-alive still detects a dead peer,
	// within a few minutes.
	HeartbeatInterval time.Duration
	// HeartbeatTimeout limits the time from a ping to the next input. The default is three intervals.
	HeartbeatTimeout time.Duration
	// MaxReconnectDelay limits the delay between connection attempts, which doubles from 10 ms. The default is
	// 2 s.
	MaxReconnectDelay time.Duration
	// LingerTimeout is how long Close waits for queued messages to be sent. The default is 5 s.
	LingerTimeout time.Duration
}

// resolveDefaults validates o for a socket of type t, and returns it with the defaults applied.
func (o Options) resolveDefaults(t Type) (Options, error) {
	switch {
	case t.compatibleTypes() == nil:
		return o, fmt.Errorf("zmtp: unknown socket type %q", t)
	case max(len(o.Identity), len(o.Username), len(o.Password)) > math.MaxUint8:
		return o, fmt.Errorf("zmtp: Options.Identity, Username and Password have %d, %d and %d bytes; the limit for each is %d",
			len(o.Identity), len(o.Username), len(o.Password), math.MaxUint8)
	case o.Identity != "" && o.Identity[0] == 0:
		return o, fmt.Errorf("zmtp: Options.Identity %q must not start with a zero byte", o.Identity)
	case o.Authenticate != nil && o.Username+o.Password != "":
		return o, errors.New("zmtp: Options.Authenticate (PLAIN server) cannot be combined with Username or Password (PLAIN client)")
	case o.Handler != nil && (t == Req || t == Rep || !t.canReceive()):
		return o, fmt.Errorf("zmtp: a %s socket does not support Options.Handler", t)
	}
	highWaterBytes, writeTimeout := 32<<20, time.Minute
	if t.blocksOnSend() {
		highWaterBytes, writeTimeout = 1<<20, limit.NoTimeout
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.HighWater, o.HighWaterBytes = limit.ResolveCount(o.HighWater, 100_000), limit.ResolveCount(o.HighWaterBytes, highWaterBytes)
	o.MaxMessageSize, o.MaxFrames = limit.ResolveCount(o.MaxMessageSize, 64<<20), limit.ResolveCount(o.MaxFrames, 1024)
	o.MaxSubscriptions = limit.ResolveCount(o.MaxSubscriptions, 100_000)
	o.HandshakeTimeout, o.WriteTimeout = limit.ResolveDuration(o.HandshakeTimeout, 10*time.Second), limit.ResolveDuration(o.WriteTimeout, writeTimeout)
	o.ReadTimeout, o.HeartbeatTimeout = limit.ResolveDuration(o.ReadTimeout, time.Minute), limit.ResolveDuration(o.HeartbeatTimeout, 3*o.HeartbeatInterval)
	o.MaxReconnectDelay, o.LingerTimeout = limit.ResolveDuration(o.MaxReconnectDelay, 2*time.Second), limit.ResolveDuration(o.LingerTimeout, 5*time.Second)
	return o, nil
}

func (o *Options) mechanism() string {
	if o.Authenticate != nil || o.Username+o.Password != "" {
		return "PLAIN"
	}
	return "NULL"
}
