package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/mesh/coord"
)

// Options configure a Component. For each limit, zero selects the default and a
// negative value disables the limit.
type Options struct {
	// ID identifies the component in envelopes and heartbeats. The default is random.
	ID string
	// Workers is the number of callbacks that run concurrently. With the default of 1 they need no locks.
	Workers int
	// MaxMailbox limits the queued callbacks. At the limit, ports stop reading. The default is 1,024.
	MaxMailbox int
	// MaxMailboxBytes limits the encoded size of their messages likewise. One message is always accepted. The default is 64 MiB.
	MaxMailboxBytes int
	// DrainTimeout is how long callbacks may run after Stop. Then their context is cancelled. The default is 5 s.
	DrainTimeout time.Duration

	// Dispatcher runs the callbacks. If nil, the component creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger records panics, messages that cannot be decoded, and a stalled mailbox. The default is slog.Default().
	Logger *slog.Logger

	// Node is required for bare names, store:// and heartbeats. The caller closes it.
	Node *coord.Node
	// Host is the address of this machine on which named ports listen, and which they register.
	// The default is loopback, so set it for a name to work from other machines. "*" listens on
	// every interface, and registers this machine's hostname.
	Host string
	// TLSConfig is for tls:// addresses. If it is set, named ports and exchanges use TLS too.
	// A port that has a PortOptions.Socket.TLSConfig uses that instead.
	TLSConfig *tls.Config
	// Username and Password are the credentials for an exchange.
	Username, Password string
	// AllowPlainText allows those credentials to be sent to another machine without TLS.
	AllowPlainText bool
}

// A Component runs callbacks for its ports and timers. Its methods are safe for concurrent use.
type Component struct {
	opts          Options
	dispatcherRef dispatcherref.Ref
	dispatcher    *dispatcher.Dispatcher
	mailbox       mailbox
	warningLog    throttle.Log
	ctx           context.Context // passed to callbacks; cancelled after the drain
	cancel        context.CancelFunc
	stopOnce      sync.Once
	stopped       chan struct{}
	stopErr       error // set before stopped is closed

	mu      sync.Mutex             // guards closers
	closers map[io.Closer]struct{} // ports and timers; nil once shutDown has begun to close them
}

// New returns a component whose callbacks do not start until Run. opts may be nil.
func New(opts *Options) (_ *Component, err error) {
	c := &Component{opts: *cmp.Or(opts, &Options{}), stopped: make(chan struct{}), closers: map[io.Closer]struct{}{}}
	c.opts.ID = cmp.Or(c.opts.ID, rand.Text())
	c.opts.Logger = cmp.Or(c.opts.Logger, slog.Default())
	if len(c.opts.ID) > maxComponentIDBytes {
		return nil, fmt.Errorf("mesh: Options.ID has %d bytes, and the limit is %d", len(c.opts.ID), maxComponentIDBytes)
	}
	c.dispatcher, err = c.dispatcherRef.Acquire(c.opts.Dispatcher, c.opts.Logger)
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.mailbox.init(c)
	return c, nil
}

// ID returns Options.ID, or the random default.
func (c *Component) ID() string { return c.opts.ID }

// Run runs callbacks until ctx is done or Stop is called. Then it returns the result of Close.
func (c *Component) Run(ctx context.Context) error {
	c.mailbox.start()
	select {
	case <-ctx.Done():
	case <-c.stopped:
	}
	return c.Close()
}

// Stop rejects new callbacks, lets those in the mailbox finish, and then closes the
// ports and timers. It does not block, so a callback may call it. If Run has not
// been called, the queued callbacks are dropped without an error.
func (c *Component) Stop() {
	c.stopOnce.Do(func() {
		drained := c.mailbox.close()
		go c.shutDown(drained)
	})
}

// Close calls Stop and waits for it to complete. Its error reports unfinished callbacks and unsent messages.
func (c *Component) Close() error {
	c.Stop()
	<-c.stopped
	return c.stopErr
}

// shutDown waits up to DrainTimeout for drained, and then closes the ports and timers concurrently.
func (c *Component) shutDown(drained <-chan struct{}) {
	defer close(c.stopped)
	defer c.dispatcherRef.Release(0)
	drainTimeout := limit.ResolveDuration(c.opts.DrainTimeout, 5*time.Second)
	select {
	case <-drained:
	case <-time.After(drainTimeout):
		c.stopErr = fmt.Errorf("mesh: callbacks were still running or queued after the DrainTimeout of %v", drainTimeout)
	}
	c.mailbox.discardQueue()
	c.cancel()
	c.mu.Lock()
	closers := slices.Collect(maps.Keys(c.closers))
	c.closers = nil
	c.mu.Unlock()
	closeErrors := make(chan error)
	for _, closer := range closers {
		go func() { closeErrors <- closer.Close() }()
	}
	for range closers {
		c.stopErr = errors.Join(c.stopErr, <-closeErrors)
	}
}

// registerCloser makes shutDown close closer. It reports false if shutDown is already closing the others.
func (c *Component) registerCloser(closer io.Closer) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closers != nil {
		c.closers[closer] = struct{}{}
	}
	return c.closers != nil
}

func (c *Component) unregisterCloser(closer io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.closers, closer)
}

// Post queues f in the mailbox. It never blocks, and may return ErrFull or ErrClosed.
func (c *Component) Post(f func(context.Context)) error {
	return c.mailbox.enqueue(taskFunc(f), 0, rejectIfFull)
}
