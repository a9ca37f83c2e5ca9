package messaging

import (
	"context"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/zmtp"
)

const ephemeralEndpoint = "tcp://127.0.0.1:0"

// Baton's implementations.
var (
	MeasureZMTPOneWay     MeasureFunc = newZMTPPubSub(zmtp.Push, zmtp.Pull).measure
	MeasureZMTPFanOut     MeasureFunc = newZMTPPubSub(zmtp.Pub, zmtp.Sub).measure
	MeasureZMTPRoundTrip  MeasureFunc = rpcFactory(openZMTPService).measure
	MeasurePortsPubSub    MeasureFunc = newPortPubSub(func(*fixture) string { return ephemeralEndpoint }).measure
	MeasurePortsCalls     MeasureFunc = newPortService(func(*fixture) string { return ephemeralEndpoint }).measure
	MeasureExchangePubSub MeasureFunc = newPortPubSub(startExchange).measure
	MeasureExchangeCalls  MeasureFunc = newPortService(startExchange).measure
)

// newDispatcher returns a dispatcher that represents one separate program.
func newDispatcher(fx *fixture) *dispatcher.Dispatcher {
	d, err := dispatcher.New(nil)
	fx.check(err)
	if err == nil {
		fx.addCloser(d.Close)
	}
	return d
}

// openSocket binds if endpoint is ephemeralEndpoint, and otherwise connects to it.
func openSocket(fx *fixture, kind zmtp.Type, endpoint string, opts *zmtp.Options) (_ *zmtp.Socket, bound string) {
	s, err := zmtp.New(kind, opts)
	if err == nil {
		fx.addCloser(s.Close)
		if endpoint == ephemeralEndpoint {
			bound, err = s.Bind(endpoint)
		} else {
			err = s.Connect(endpoint)
			if err == nil && kind == zmtp.Sub {
				err = s.Subscribe("")
			}
		}
	}
	fx.check(err)
	return s, bound
}

func newZMTPPubSub(from, to zmtp.Type) pubSubFactory {
	return func(fx *fixture, receivers []func([]byte)) func([]byte) error {
		sender, bound := openSocket(fx, from, ephemeralEndpoint, nil)
		shared := newDispatcher(fx)
		for _, receive := range receivers {
			openSocket(fx, to, bound, &zmtp.Options{Dispatcher: shared, Handler: func(_ *zmtp.Peer, m zmtp.Message) { receive(m[0]) }})
		}
		return func(body []byte) error { return sender.Send(fx.ctx, body) }
	}
}

func openZMTPService(fx *fixture) func([]byte) ([]byte, error) {
	_, bound := openSocket(fx, zmtp.Router, ephemeralEndpoint, &zmtp.Options{Handler: func(from *zmtp.Peer, m zmtp.Message) { fx.check(from.Send(m[1:]...)) }})
	client, _ := openSocket(fx, zmtp.Req, bound, nil)
	return func(body []byte) ([]byte, error) {
		if err := client.Send(fx.ctx, body); err != nil {
			return nil, err
		}
		reply, err := client.Recv(fx.ctx)
		if err != nil {
			return nil, err
		}
		return reply[0], nil
	}
}

const password = "benchmark"

var rawCodecOptions = &mesh.PortOptions{Codec: mesh.Raw{}}

func startExchange(fx *fixture) (address string) {
	broker, err := exchange.New(&exchange.Options{Authenticate: exchange.Users{"bench": {Password: password}}.Authenticate})
	if err == nil {
		fx.addCloser(broker.Close)
		address, err = broker.Bind(ephemeralEndpoint)
	}
	if !fx.check(err) {
		return ""
	}
	return "exchange" + address[len("tcp"):] + "/topic"
}

// startComponent creates a component, calls open to add a port, and runs it.
func startComponent(fx *fixture, d *dispatcher.Dispatcher, open func(*mesh.Component) error) {
	c, err := mesh.New(&mesh.Options{Dispatcher: d, Username: "bench", Password: password})
	if err == nil {
		fx.addCloser(c.Close)
		err = open(c)
		go func() { _ = c.Run(context.Background()) }()
	}
	fx.check(err)
}

func newPortPubSub(getEndpoint func(*fixture) string) pubSubFactory {
	return func(fx *fixture, receivers []func([]byte)) func([]byte) error {
		var publisher *mesh.Publisher[[]byte]
		startComponent(fx, nil, func(c *mesh.Component) (err error) {
			publisher, err = c.NewPublisher[[]byte](getEndpoint(fx), rawCodecOptions)
			return err
		})
		shared := newDispatcher(fx)
		for i := 0; i < len(receivers) && fx.check(nil); i++ {
			startComponent(fx, shared, func(c *mesh.Component) error {
				_, err := c.Subscribe(publisher.Addr(), func(_ context.Context, m mesh.Message[[]byte]) { receivers[i](m.Value) }, rawCodecOptions)
				return err
			})
		}
		return func(body []byte) error { return publisher.Publish(fx.ctx, body) }
	}
}

func newPortService(getEndpoint func(*fixture) string) rpcFactory {
	return func(fx *fixture) func([]byte) ([]byte, error) {
		var server *mesh.Port
		var client *mesh.Client[[]byte, []byte]
		startComponent(fx, nil, func(c *mesh.Component) (err error) {
			server, err = c.Serve(getEndpoint(fx), func(_ context.Context, m mesh.Message[[]byte]) ([]byte, error) { return m.Value, nil }, rawCodecOptions)
			return err
		})
		if fx.check(nil) {
			startComponent(fx, nil, func(c *mesh.Component) (err error) {
				client, err = c.NewClient[[]byte, []byte](server.Addr(), rawCodecOptions)
				return err
			})
		}
		return func(body []byte) ([]byte, error) { return client.Call(fx.ctx, body) }
	}
}
