package mesh

import (
	"bytes"
	"context"
	"sync"

	"github.com/baton/baton/mesh/zmtp"
)

// namedRoute carries envelopes and bodies directly between ports that find each other through the store.
// A publisher or a server registers a serviceRecord, and a subscriber or a client runs a resolver.
type namedRoute struct{}

func (namedRoute) features() routeFeatures {
	return routeFeatures{
		hasEnvelope: true, requiresNode: true, supportsIPCOnly: true,
		noPeerHint: "a server must use that name and the same coord.Options.App, and both sides must reach the store",
	}
}

func (namedRoute) openPublisher(p *Port) (publishFunc, error) {
	return openNamedPublisher(p, rolePublisher)
}

func (namedRoute) openSubscriber(p *Port, deliver func(rawMessage)) error {
	openNamedSubscriber(p, rolePublisher, deliver)
	return nil
}

func (namedRoute) openServer(p *Port, inflight *inflightCalls) error {
	return openServerFrontend(p, inflight, func(p *Port, socketType zmtp.Type, callbacks socketCallbacks) (*zmtp.Socket, error) {
		return registerService(p, socketType, roleService, callbacks)
	})
}

func (namedRoute) openClient(p *Port, c *rawClient) (requestSender, error) {
	watchName(p, zmtp.Dealer, roleService, func() socketCallbacks { return newDealerCallbacks(c) })
	return directSender{}, nil
}

// openNamedSubscriber subscribes to each port that is registered under p's name and role.
func openNamedSubscriber(p *Port, role string, deliver func(rawMessage)) {
	watchName(p, zmtp.Sub, role, func() socketCallbacks {
		// The publisher's last value may have been received already, as a new message or on an earlier connection.
		var lastPrefix [envelopePrefixBytes]byte
		return socketCallbacks{onMessage: func(_ *zmtp.Peer, m zmtp.Message) {
			if !bytes.HasPrefix(m[0], lastPrefix[:]) {
				copy(lastPrefix[:], m[0])
				deliver(rawMessage{envelope: m[0], body: m[len(m)-1]})
			}
		}}
	})
}

// A namedPublisher is an XPUB socket with a last-value cache.
type namedPublisher struct {
	port            *Port
	socket          *zmtp.Socket
	cachesLastValue bool

	mu          sync.Mutex // guards the fields below, and keeps messages in the order of their IDs
	envelope    []byte
	lastMessage zmtp.Message
}

func openNamedPublisher(p *Port, role string) (_ publishFunc, err error) {
	// A watcher would mistake a cached heartbeat for a new one.
	n := &namedPublisher{port: p, cachesLastValue: role != roleHeartbeat}
	n.socket, err = registerService(p, zmtp.XPub, role, socketCallbacks{onMessage: n.sendLastValue})
	return n.publish, err
}

// publish implements publishFunc.
func (n *namedPublisher) publish(ctx context.Context, _ string, body []byte) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.envelope, err = n.port.envelopeEncoder.appendEnvelope(ctx, n.envelope[:0])
	if err == nil {
		err = n.socket.Send(ctx, n.envelope, body)
	}
	if err != nil || !n.cachesLastValue {
		return err
	}
	if n.lastMessage == nil {
		n.lastMessage = make(zmtp.Message, 2)
	}
	n.lastMessage[0] = append(n.lastMessage[0][:0], n.envelope...)
	n.lastMessage[1] = append(n.lastMessage[1][:0], body...)
	return nil
}

// subscribeAllFrame is the message with which an XPUB socket reports a subscription to the empty prefix.
const subscribeAllFrame = "\x01"

// sendLastValue sends the cached message to a new subscriber. That may have received it
// already, and then discards the duplicate by its message ID.
func (n *namedPublisher) sendLastValue(subscriber *zmtp.Peer, subscription zmtp.Message) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.lastMessage != nil && string(subscription[0]) == subscribeAllFrame {
		_ = subscriber.Send(n.lastMessage...) // the socket counts a drop
	}
}
