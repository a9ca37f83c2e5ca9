package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// Options configure a [Store]. Zero selects the default.
type Options struct {
	// TLSConfig sets the root CAs or a client certificate, and requires a rediss:// URL.
	// By default each server is verified against the system's roots.
	TLSConfig *tls.Config
	// AllowEviction accepts a server that evicts keys when its memory is full, and so
	// may drop locks and messages.
	AllowEviction bool
	// AllowDataLoss accepts a server with appendonly no, where a crash loses messages, values and
	// counters. Without it, Send, Put, Add, Delete and DeleteCounter fail on such a server.
	AllowDataLoss bool
	// RecoveryDelay is how long no lock, leadership or queue claim is granted by a server that may have
	// lost some: one that has started with appendonly no, or was promoted from a replica. Claims wait three
	// times as long, unless the server started empty. Where the server has no AOF or has replicas,
	// RecoveryDelay also caps how long a holder keeps a lease during an outage, regardless of its TTL.
	// All instances of an application need the same value. The default is 10 s, and the minimum 100 ms.
	// A negative value disables the delay and the cap, so that a lease can have two holders.
	RecoveryDelay time.Duration
	// Logger records interrupted subscriptions and waits for RecoveryDelay. The default is [slog.Default].
	Logger *slog.Logger
}

// A Store is a [coord.Store] on Redis. It reconnects automatically, is safe for
// concurrent use, and may serve several nodes.
type Store struct {
	handle
	conn *conn
}

// handle keeps the embedded field unexported.
type handle = backend.Handle

var _ coord.Store = (*Store)(nil)

// defaultTimeout is the default of the URL parameters dial_timeout and write_timeout.
const defaultTimeout = 3 * time.Second

// Open connects to the server at url. opts may be nil.
//
//	redis://user:password@host:6379/0                    one server, or any node of a Cluster
//	rediss://host:6380                                   TLS
//	redis://a:6379?addr=b:6379&addr=c:6379               several nodes of a Cluster
//	redis://:password@a:26379?addr=b:26379&master_set=m  Sentinel; also sentinel_username, sentinel_password
//	unix:///run/redis.sock?db=0
//
// Each may also have the parameters client_name, dial_timeout and write_timeout, which
// is how long a connection may be unresponsive. The timeouts are 3s by default.
func Open(ctx context.Context, url string, opts *Options) (*Store, error) {
	o := *cmp.Or(opts, &Options{})
	o.Logger, o.RecoveryDelay = cmp.Or(o.Logger, slog.Default()), cmp.Or(o.RecoveryDelay, defaultRecoveryDelay)
	if o.RecoveryDelay > 0 && o.RecoveryDelay < minRecoveryDelay {
		return nil, fmt.Errorf("redisstore: RecoveryDelay is %v, and must be at least %v, or negative to disable it", o.RecoveryDelay, minRecoveryDelay)
	}
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if o.TLSConfig != nil {
		if config.TLSConfig == nil {
			return nil, errors.New("redisstore: TLSConfig is set, but the URL scheme is not rediss://")
		}
		config.TLSConfig = o.TLSConfig.Clone()
	}
	config.Dialer.Timeout = cmp.Or(config.Dialer.Timeout, defaultTimeout)
	config.ConnWriteTimeout = cmp.Or(config.ConnWriteTimeout, defaultTimeout)
	config.Sentinel.Dialer, config.Sentinel.TLSConfig = net.Dialer{Timeout: config.Dialer.Timeout}, config.TLSConfig
	config.DisableRetry = true // package coord retries the operations that are idempotent
	config.DisableCache = true
	config.PipelineMultiplex = -1 // one pipeline, so that concurrent calls share writes
	config.ReadBufferEachConn, config.WriteBufferEachConn = 64<<10, 64<<10
	sockets := newSocketSet()
	trackSockets(&config, sockets)

	addr := serverAddress(strings.Join(config.InitAddress, ", "))
	client, err := connect(ctx, config)
	if err != nil {
		return nil, addr.classifyError(err)
	}
	c := &conn{client: reconnectingClient{client, sockets}, sockets: sockets, addr: addr, db: config.SelectDB, opts: o, scripts: newScripts(o)}
	if !o.AllowEviction {
		err = checkEviction(ctx, client, c.scripts.checkEviction)
	}
	err = cmp.Or(addr.classifyError(ctx.Err()), err) // the end of ctx interrupts the check
	if err != nil {
		client.Close()
		return nil, err
	}
	c.start()
	return &Store{backend.NewHandle(c), c}, nil
}

// connect calls rueidis.NewClient, which takes no context, and returns early if ctx ends.
func connect(ctx context.Context, config rueidis.ClientOption) (rueidis.Client, error) {
	var client rueidis.Client
	done := make(chan error)
	go func() {
		var err error
		client, err = rueidis.NewClient(config)
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				client.Close()
			}
		}
	}()
	select {
	case err := <-done:
		return client, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Client returns the underlying client, for other Redis commands. It has retries and client-side caching
// disabled. Do not close it.
func (s *Store) Client() rueidis.Client { return s.conn.client }

// Close disconnects. Close the nodes first, so that they can release their leases.
func (s *Store) Close() error {
	s.conn.close()
	return nil
}
