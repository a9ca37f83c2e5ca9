package mesh

import (
	"context"
	"fmt"
)

// A Publisher sends each value to every subscriber. It is safe for concurrent use.
type Publisher[T any] struct {
	*Port
	codec       typedCodec[T]
	publishBody publishFunc
}

// NewPublisher opens a publisher. On a direct route it binds. On a named route it sends
// the last value to each new subscriber. opts may be nil.
func (c *Component) NewPublisher[T any](address string, opts *PortOptions) (_ *Publisher[T], err error) {
	publisher := new(Publisher[T])
	publisher.Port, err = c.openPort(address, opts, func(p *Port) (err error) {
		publisher.codec = newTypedCodec[T](p.opts.Codec)
		publisher.publishBody, err = p.route.openPublisher(p)
		return err
	})
	if err != nil {
		return nil, err
	}
	return publisher, nil
}

// Publish sends value. It never blocks on a subscriber: messages to one that is too slow are
// dropped. It may block on an exchange or the store, until ctx is done or for the port's Timeout.
func (p *Publisher[T]) Publish(ctx context.Context, value T) error {
	return p.PublishTo(ctx, "", value)
}

// PublishTo is Publish to only those subscribers of an exchange whose PortOptions.Tag is tag.
func (p *Publisher[T]) PublishTo(ctx context.Context, tag string, value T) error {
	body, err := p.codec.encode(value)
	switch {
	case err != nil:
	case tag != "" && !p.features.supportsTags:
		err = fmt.Errorf("tag is %q, but only an exchange:// address supports tags", tag)
	default:
		err = p.publishBody(ctx, tag, body)
	}
	if err != nil {
		return fmt.Errorf("mesh: publishing to %s: %w", p.address, err)
	}
	return nil
}
