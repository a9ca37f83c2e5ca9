package mesh

import (
	"context"

	"github.com/baton/baton/mesh/zmtp"
)

// directRoute carries bare frames on one socket, which binds or connects a tcp://, ipc:// or tls:// address.
type directRoute struct{}

func (directRoute) features() routeFeatures { return routeFeatures{supportsReverse: true} }

func (directRoute) openPublisher(p *Port) (publishFunc, error) {
	socket, err := openDirectServerSocket(p, zmtp.Pub, socketCallbacks{})
	return func(ctx context.Context, _ string, body []byte) error { return socket.Send(ctx, body) }, err
}

func (directRoute) openSubscriber(p *Port, deliver func(rawMessage)) error {
	onMessage := func(_ *zmtp.Peer, m zmtp.Message) { deliver(rawMessage{body: m[len(m)-1]}) }
	return openDirectClientSocket(p, zmtp.Sub, socketCallbacks{onMessage: onMessage})
}

func (directRoute) openServer(p *Port, inflight *inflightCalls) error {
	return openServerFrontend(p, inflight, openDirectServerSocket)
}

func (directRoute) openClient(p *Port, c *rawClient) (requestSender, error) {
	return directSender{}, openDirectClientSocket(p, zmtp.Dealer, newDealerCallbacks(c))
}

// openDirectServerSocket binds the port's address, or connects with PortOptions.Reverse.
func openDirectServerSocket(p *Port, socketType zmtp.Type, callbacks socketCallbacks) (*zmtp.Socket, error) {
	return openDirectSocket(p, socketType, callbacks, !p.opts.Reverse)
}

// openDirectClientSocket connects to the port's address, or binds with PortOptions.Reverse.
func openDirectClientSocket(p *Port, socketType zmtp.Type, callbacks socketCallbacks) error {
	_, err := openDirectSocket(p, socketType, callbacks, p.opts.Reverse)
	return err
}

func openDirectSocket(p *Port, socketType zmtp.Type, callbacks socketCallbacks, bind bool) (*zmtp.Socket, error) {
	socket, err := p.newSocket(socketType, p.opts.Socket, callbacks)
	switch {
	case err != nil:
	case bind:
		p.boundAddress, err = socket.Bind(p.address)
	default:
		err = socket.Connect(p.address)
	}
	return socket, err
}
