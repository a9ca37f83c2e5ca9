package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/mesh/zmtp"
)

// PortOptions configure a port. For each limit, zero selects the default and a
// negative value disables the limit.
type PortOptions struct {
	// Codec encodes and decodes the port's values. The default is JSON.
	Codec Codec
	// Timeout limits each attempt of a call, and the login to an exchange. On a Broker it
	// limits how long a call waits for a worker. The default is 5 s.
	Timeout time.Duration
	// Retries is the number of further attempts after a timeout or a lost connection.
	// The default is none, since a retry can run a call twice.
	Retries int
	// Reverse makes a publisher or a server on a direct route connect, and a subscriber or a client bind.
	Reverse bool
	// IPCOnly prevents a named publisher or server from opening a TCP port.
	IPCOnly bool
	// Tag makes a subscriber on an exchange also receive what PublishTo sends with that tag.
	Tag string
	// Socket has the limits and the PLAIN credentials of the port's sockets, and a TLSConfig that replaces
	// the component's. Its callbacks, Dispatcher, Logger and Verbose are ignored. The credentials
	// for an exchange go in Options.Username and Password instead.
	Socket zmtp.Options
}

// A Port is a component's endpoint on a route. It closes with the component.
type Port struct {
	component       *Component
	address         string
	route           route
	features        routeFeatures // of route
	opts            PortOptions
	envelopeEncoder envelopeEncoder
	envelopeDecoder envelopeDecoder
	ctx             context.Context // cancelled when Close begins
	closeOnce       func() error
	undecodedCount  atomic.Uint64
	sockets         socketSet

	// These are written only while the port opens.
	cleanups     []func() error // Close runs them in reverse order
	boundAddress string
}

// PortStats are a snapshot of a Port's counters.
type PortStats struct {
	zmtp.Stats        // summed over its sockets
	Undecoded  uint64 // messages that could not be decoded
}

// credentialsPattern matches credentials in an address. They are invalid there, and errors must redact them.
var credentialsPattern = regexp.MustCompile(`://[^/@]*:.*@`)

// openPort creates a port and calls setup to open its sockets. On an error it closes the port.
func (c *Component) openPort(address string, opts *PortOptions, setup func(*Port) error) (*Port, error) {
	p := c.newPort(address, opts)
	if err := p.open(setup); err != nil {
		redactedAddress := credentialsPattern.ReplaceAllString(address, "://...@")
		return nil, errors.Join(fmt.Errorf("mesh: cannot open %q: %w", redactedAddress, err), p.Close())
	}
	return p, nil
}

func (c *Component) newPort(address string, opts *PortOptions) *Port {
	p := &Port{component: c, address: address, boundAddress: address, opts: *cmp.Or(opts, &PortOptions{})}
	p.opts.Timeout = limit.ResolveDuration(p.opts.Timeout, 5*time.Second)
	if p.opts.Codec == nil {
		p.opts.Codec = JSON{}
	}
	p.opts.Socket.TLSConfig = cmp.Or(p.opts.Socket.TLSConfig, c.opts.TLSConfig)
	p.cleanups = append(p.cleanups, p.sockets.close)
	p.envelopeEncoder.init(c.ID())
	var cancel context.CancelFunc
	p.ctx, cancel = context.WithCancel(context.Background())
	p.closeOnce = sync.OnceValue(func() (err error) {
		defer c.unregisterCloser(p) // last, so that the component waits for a port that is closing
		cancel()
		for _, cleanup := range slices.Backward(p.cleanups) {
			err = errors.Join(err, cleanup())
		}
		return err
	})
	return p
}

func (p *Port) open(setup func(*Port) error) (err error) {
	p.route, err = selectRoute(p.address)
	if err != nil {
		return err
	}
	p.features = p.route.features()
	if p.component.ctx.Err() != nil {
		return ErrClosed
	}
	if err := p.validateOptions(); err != nil {
		return err
	}
	if err := setup(p); err != nil {
		return err
	}
	if !p.component.registerCloser(p) {
		return ErrClosed
	}
	return nil
}

// validateOptions checks that the port's route supports its options.
func (p *Port) validateOptions() error {
	switch {
	case p.features.requiresNode && p.component.opts.Node == nil:
		return errors.New("a name or a store:// address requires Options.Node, which is nil")
	case p.opts.Tag != "" && !p.features.supportsTags:
		return fmt.Errorf("PortOptions.Tag is %q, but only an exchange:// address supports tags", p.opts.Tag)
	case p.opts.IPCOnly && !p.features.supportsIPCOnly:
		return errors.New("PortOptions.IPCOnly is set, but only a name supports it")
	case p.opts.Reverse && !p.features.supportsReverse:
		return errors.New("PortOptions.Reverse is set, but only a tcp://, ipc:// or tls:// address supports it")
	default:
		return nil
	}
}

// Addr returns the port's address, with the assigned TCP port if it was bound to port 0.
func (p *Port) Addr() string { return p.boundAddress }

// Close closes the port. A server returns the calls that it has not started, for another server to run.
// It waits for its running handlers, and then for queued output to be sent, each for the sockets'
// LingerTimeout at most. So one of those handlers should call Close on another goroutine.
func (p *Port) Close() error { return p.closeOnce() }

// Stats returns the current statistics.
func (p *Port) Stats() PortStats { return PortStats{p.sockets.sumStats(), p.undecodedCount.Load()} }

// isClosed reports whether Close has begun.
func (p *Port) isClosed() bool { return p.ctx.Err() != nil }

// addCleanup makes Close call cleanup before it closes the sockets, and before any cleanup that was added earlier.
func (p *Port) addCleanup(cleanup func()) {
	p.cleanups = append(p.cleanups, func() error { cleanup(); return nil })
}

// newSetupContext bounds a request to the store or an exchange while the port opens.
func (p *Port) newSetupContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(p.component.ctx, p.opts.Timeout)
}

func (p *Port) logWarning(message string, cause error) {
	c := p.component
	c.warningLog.Warn(c.opts.Logger, message, slog.String("component", c.ID()), slog.String("address", p.address), slog.String("error", fmt.Sprintf("%.500s", cause)))
}

// decodeMessage decodes raw into m. It counts and logs a failure, which affects no other message.
func decodeMessage[T any](p *Port, codec *typedCodec[T], raw *rawMessage, m *Message[T]) (err error) {
	body := raw.body
	if p.features.hasEnvelope {
		var rest []byte
		rest, err = p.envelopeDecoder.decodeEnvelope(raw, &m.Envelope)
		if raw.bodyFollowsEnvelope {
			body = rest
		}
	}
	if err == nil {
		m.Value, err = codec.decode(body)
	}
	if err != nil {
		p.undecodedCount.Add(1)
		p.logWarning("mesh: cannot decode a message", err)
	}
	return err
}
