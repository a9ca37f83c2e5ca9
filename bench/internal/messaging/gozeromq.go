package messaging

import (
	"context"
	"io"
	"log"

	"github.com/go-zeromq/zmq4"
)

// The go-zeromq baselines.
var (
	MeasureGoZeroMQOneWay    MeasureFunc = newGoZeroMQPubSub(zmq4.NewPush, zmq4.NewPull).measure
	MeasureGoZeroMQFanOut    MeasureFunc = newGoZeroMQPubSub(zmq4.NewPub, zmq4.NewSub).measure
	MeasureGoZeroMQRoundTrip MeasureFunc = rpcFactory(openGoZeroMQService).measure
)

type goZeroMQConstructor func(context.Context, ...zmq4.Option) zmq4.Socket

// openGoZeroMQ connects to peer, or binds if that is nil.
func openGoZeroMQ(fx *fixture, newSocket goZeroMQConstructor, peer zmq4.Socket) zmq4.Socket {
	s := newSocket(fx.ctx, zmq4.WithLogger(log.New(io.Discard, "", 0)))
	fx.addCloser(s.Close)
	if peer == nil {
		fx.check(s.Listen(ephemeralEndpoint))
	} else if fx.check(nil) && fx.check(s.Dial("tcp://"+peer.Addr().String())) && s.Type() == zmq4.Sub {
		fx.check(s.SetOption(zmq4.OptionSubscribe, ""))
	}
	return s
}

func receiveAll(fx *fixture, s zmq4.Socket, receive func(zmq4.Msg)) {
	for m, err := s.Recv(); fx.check(err); m, err = s.Recv() {
		receive(m)
	}
}

func newGoZeroMQPubSub(from, to goZeroMQConstructor) pubSubFactory {
	return func(fx *fixture, receivers []func([]byte)) func([]byte) error {
		sender := openGoZeroMQ(fx, from, nil)
		for _, receive := range receivers {
			go receiveAll(fx, openGoZeroMQ(fx, to, sender), func(m zmq4.Msg) { receive(m.Frames[0]) })
		}
		return func(body []byte) error { return sender.Send(zmq4.NewMsg(body)) }
	}
}

func openGoZeroMQService(fx *fixture) func([]byte) ([]byte, error) {
	server := openGoZeroMQ(fx, zmq4.NewRep, nil)
	client := openGoZeroMQ(fx, zmq4.NewReq, server)
	go receiveAll(fx, server, func(m zmq4.Msg) { fx.check(server.Send(m)) })
	return func(body []byte) ([]byte, error) {
		if err := client.Send(zmq4.NewMsg(body)); err != nil {
			return nil, err
		}
		reply, err := client.Recv()
		if err != nil {
			return nil, err
		}
		return reply.Frames[0], nil
	}
}
