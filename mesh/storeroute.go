package mesh

import (
	"context"
	"errors"
	"strings"
)

// storeRoute broadcasts on a channel of Options.Node's store. A message is one string: its envelope, and then its body.
type storeRoute struct{}

var errCallsUnsupported = errors.New("a store:// address supports publishing and subscribing, but not calls")

func (storeRoute) features() routeFeatures {
	return routeFeatures{hasEnvelope: true, requiresNode: true}
}

func (storeRoute) openPublisher(p *Port) (publishFunc, error) {
	channel := formatChannelName(p.address)
	return func(ctx context.Context, _ string, body []byte) error {
		envelope, err := p.envelopeEncoder.appendEnvelope(ctx, nil)
		if err != nil {
			return err
		}
		if p.isClosed() {
			return ErrClosed
		}
		ctx, cancel := context.WithTimeout(ctx, p.opts.Timeout)
		defer cancel()
		return p.component.opts.Node.Publish(ctx, channel, append(envelope, body...))
	}, nil
}

func (storeRoute) openSubscriber(p *Port, deliver func(rawMessage)) error {
	ctx, cancel := p.newSetupContext()
	defer cancel()
	unsubscribe, err := p.component.opts.Node.Subscribe(ctx, formatChannelName(p.address), func(message []byte) {
		deliver(rawMessage{envelope: message, bodyFollowsEnvelope: true})
	})
	if err == nil {
		p.addCleanup(unsubscribe)
	}
	return err
}

func (storeRoute) openServer(*Port, *inflightCalls) error { return errCallsUnsupported }

func (storeRoute) openClient(*Port, *rawClient) (requestSender, error) {
	return nil, errCallsUnsupported
}

// formatChannelName returns the coord channel for a store:// address.
func formatChannelName(address string) string {
	return "mesh/" + strings.TrimPrefix(address, "store://")
}
