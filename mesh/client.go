package mesh

import (
	"context"
	"errors"
	"fmt"
)

// A Client calls a server, a broker or an exchange's workers. It is safe for concurrent
// use. Replies bypass the mailbox, so a callback may block in Call.
type Client[Request, Reply any] struct {
	*Port
	requestCodec typedCodec[Request]
	replyCodec   typedCodec[Reply]
	raw          rawClient
}

// NewClient opens a client. On a direct route it connects, and the server may start
// later or restart. opts may be nil.
func (c *Component) NewClient[Request, Reply any](address string, opts *PortOptions) (*Client[Request, Reply], error) {
	return c.newClient[Request, Reply](address, opts, func(p *Port, raw *rawClient) (requestSender, error) {
		return p.route.openClient(p, raw)
	})
}

// newClient opens a client whose sockets openRoute creates, as route.openClient does.
func (c *Component) newClient[Request, Reply any](address string, opts *PortOptions, openRoute func(*Port, *rawClient) (requestSender, error)) (_ *Client[Request, Reply], err error) {
	client := new(Client[Request, Reply])
	client.Port, err = c.openPort(address, opts, func(p *Port) (err error) {
		client.requestCodec, client.replyCodec = newTypedCodec[Request](p.opts.Codec), newTypedCodec[Reply](p.opts.Codec)
		client.raw.init(p)
		p.applyCallHighWater()
		client.raw.sender, err = openRoute(p, &client.raw)
		return err
	})
	if err != nil {
		return nil, err
	}
	return client, nil
}

// Call sends request and waits for the reply, until ctx is done or for the port's Timeout. The
// error wraps ErrTimeout, ErrAbsent, ErrBusy, ErrLost, ErrEmptyReply, ErrDenied or a *RemoteError, among others.
// With ErrAbsent it also wraps the last connection error.
func (c *Client[Request, Reply]) Call(ctx context.Context, request Request) (reply Reply, err error) {
	body, err := c.requestCodec.encode(request)
	if err == nil {
		body, err = c.raw.callWithRetries(ctx, body)
	}
	if err == nil {
		reply, err = c.replyCodec.decodeOwned(body)
		if err != nil && len(body) == 0 {
			err = ErrEmptyReply
		} else if err != nil {
			err = fmt.Errorf("cannot decode the reply: %w", err)
		}
	}
	if errors.Is(err, ErrAbsent) {
		err = c.wrapConnectError(err)
	}
	if err != nil {
		return reply, fmt.Errorf("mesh: calling %s: %w", c.address, err)
	}
	return reply, nil
}
