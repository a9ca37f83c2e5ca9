package mesh

import (
	"cmp"
	"crypto/rand"
	"sync"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A frontend handles the ROUTER socket on which a server or a Broker receives calls. A Baton client sends
// controlHello, and no call until that is echoed. So every such client with a call in flight gets controlGoAway.
type frontend struct {
	handleRequest func(client *zmtp.Peer, m zmtp.Message)
	cancelCalls   func(client *zmtp.Peer, id balance.CallID) // id may be allCalls

	mu           sync.Mutex              // guards batonClients
	batonClients map[*zmtp.Peer]struct{} // the peers that sent controlHello; nil after sendGoAway
}

// An openSocketFunc opens the socket of a publisher or a server, on a direct or a named route.
type openSocketFunc func(p *Port, socketType zmtp.Type, callbacks socketCallbacks) (*zmtp.Socket, error)

func (f *frontend) open(p *Port, openSocket openSocketFunc) error {
	f.batonClients = map[*zmtp.Peer]struct{}{}
	p.opts.Socket.Identity = cmp.Or(p.opts.Socket.Identity, batonIdentityPrefix+rand.Text())
	_, err := openSocket(p, zmtp.Router, socketCallbacks{onMessage: f.handleMessage, onDisconnect: f.handleDisconnect})
	return err
}

// openServerFrontend implements route.openServer for the direct and named routes.
func openServerFrontend(p *Port, inflight *inflightCalls, openSocket openSocketFunc) error {
	handleRequest := func(client *zmtp.Peer, m zmtp.Message) {
		prefix, timeout := parseRequest(client, m)
		target, payload := prefix.newReplyTarget(m), m[prefix.payloadIndex:]
		switch {
		case len(payload) == 1:
			inflight.acceptCall(rawMessage{body: payload[0]}, target, timeout)
		case len(payload) == 2 && p.features.hasEnvelope:
			inflight.acceptCall(rawMessage{envelope: payload[0], body: payload[1]}, target, timeout)
		default:
			inflight.sendReply(new(target), nil, frameCountError(len(payload))) // a copy, so that target does not escape
		}
	}
	f := &frontend{handleRequest: handleRequest, cancelCalls: inflight.cancelCalls}
	err := f.open(p, openSocket)
	p.addCleanup(func() { inflight.close(f.sendGoAway) })
	return err
}

func (f *frontend) handleMessage(client *zmtp.Peer, m zmtp.Message) {
	m = m[1:] // a ROUTER prepends the peer's identity
	switch code, argument := parseControlMessage(m); code {
	case controlHello:
		f.handleHello(client)
	case controlCancel:
		if id, ok := balance.ParseCallID(argument); ok {
			f.cancelCalls(client, id)
		}
	default:
		f.handleRequest(client, m)
	}
}

func (f *frontend) handleHello(client *zmtp.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.batonClients != nil {
		f.batonClients[client] = struct{}{}
		_ = client.Send(encodeControlFrame(controlHello, nil)) // the client may have disconnected
	}
}

func (f *frontend) handleDisconnect(client *zmtp.Peer, _ error) {
	f.mu.Lock()
	delete(f.batonClients, client)
	f.mu.Unlock()
	f.cancelCalls(client, allCalls)
}

func (f *frontend) sendGoAway() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for client := range f.batonClients {
		_ = client.Send(encodeControlFrame(controlGoAway, nil)) // if this fails, the client's calls fail with ErrLost
	}
	f.batonClients = nil
}
