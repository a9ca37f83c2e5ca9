package messaging

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// The NATS baselines.
var (
	MeasureNATSPubSub MeasureFunc = pubSubFactory(openNATSPubSub).measure
	MeasureNATSCalls  MeasureFunc = rpcFactory(openNATSService).measure
)

// startNATS returns a function that connects, and subscribes unless handle is nil.
func startNATS(fx *fixture) (connect func(handle nats.MsgHandler) *nats.Conn) {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, Username: "bench", Password: password})
	if err == nil {
		s.Start()
		fx.addCleanup(s.Shutdown)
		if !s.ReadyForConnections(roundTimeout) {
			err = fmt.Errorf("the NATS server did not start within %v", roundTimeout)
		}
	}
	fx.check(err)
	return func(handle nats.MsgHandler) *nats.Conn {
		if !fx.check(nil) {
			return nil
		}
		conn, err := nats.Connect(s.ClientURL(), nats.UserInfo("bench", password))
		if err == nil {
			fx.addCleanup(conn.Close)
			if handle != nil {
				_, err = conn.Subscribe("topic", handle)
			}
			err = errors.Join(err, conn.Flush())
		}
		fx.check(err)
		return conn
	}
}

func openNATSPubSub(fx *fixture, receivers []func([]byte)) func([]byte) error {
	connect := startNATS(fx)
	for _, receive := range receivers {
		connect(func(m *nats.Msg) { receive(m.Data) })
	}
	sender := connect(nil)
	return func(body []byte) error { return sender.Publish("topic", body) }
}

func openNATSService(fx *fixture) func([]byte) ([]byte, error) {
	connect := startNATS(fx)
	connect(func(m *nats.Msg) { fx.check(m.Respond(m.Data)) })
	client := connect(nil)
	return func(body []byte) ([]byte, error) {
		reply, err := client.RequestWithContext(fx.ctx, "topic", body)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}
}
