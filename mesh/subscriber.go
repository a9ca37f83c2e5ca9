package mesh

import (
	"context"
)

// Subscribe calls handle, through the mailbox, with each value that is published to
// address, in each publisher's order. On a direct route it connects, and decodes the
// last frame of a multipart message. opts may be nil.
func (c *Component) Subscribe[T any](address string, handle func(context.Context, Message[T]), opts *PortOptions) (*Port, error) {
	return c.openPort(address, opts, func(p *Port) error {
		s := &subscriber[T]{port: p, codec: newTypedCodec[T](p.opts.Codec), handler: handle}
		return p.route.openSubscriber(p, s.deliverMessage)
	})
}

type subscriber[T any] struct {
	port    *Port
	codec   typedCodec[T]
	handler func(context.Context, Message[T])
}

// deliverMessage decodes raw. It runs the handler inline if the mailbox is idle, and otherwise queues it.
func (s *subscriber[T]) deliverMessage(raw rawMessage) {
	var m Message[T]
	if err := decodeMessage(s.port, &s.codec, &raw, &m); err != nil {
		return
	}
	c := s.port.component
	if !c.mailbox.tryAcquireWorker() {
		s.enqueueMessage(m, raw.sizeBytes())
		return
	}
	defer c.mailbox.releaseWorker()
	if !s.port.isClosed() { // the port may have closed since the message was read
		s.handler(c.ctx, m)
	}
}

// enqueueMessage is a separate function so that m escapes to the heap only on this path.
func (s *subscriber[T]) enqueueMessage(m Message[T], sizeBytes int) {
	runHandler := taskFunc(func(ctx context.Context) {
		if !s.port.isClosed() {
			s.handler(ctx, m)
		}
	})
	_ = s.port.component.mailbox.enqueue(runHandler, sizeBytes, blockIfFull) // it fails once the component has stopped
}
