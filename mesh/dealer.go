package mesh

import (
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A replyHandler receives the events of a DEALER socket whose peers are servers.
// That socket is a client's, or the backend of a Broker.
type replyHandler interface {
	handleServerReady(server *zmtp.Peer)
	handleReply(server *zmtp.Peer, m zmtp.Message)
	handleGoAway(server *zmtp.Peer)
	handleDisconnect(server *zmtp.Peer, cause error)
}

// newDealerCallbacks returns callbacks that exchange controlHello with each server, and pass the other events to h.
func newDealerCallbacks(h replyHandler) socketCallbacks {
	return socketCallbacks{
		onDisconnect: h.handleDisconnect,
		onConnect: func(server *zmtp.Peer) {
			if supportsControlMessages(server) {
				_ = server.Send(encodeControlFrame(controlHello, nil)) // it is sent again after a reconnect
			} else {
				h.handleServerReady(server)
			}
		},
		onMessage: func(server *zmtp.Peer, m zmtp.Message) {
			switch code, _ := parseControlMessage(m); code {
			case controlHello:
				h.handleServerReady(server)
			case controlGoAway:
				h.handleGoAway(server)
			default:
				h.handleReply(server, m)
			}
		},
	}
}

// directSender implements requestSender for the direct and named routes.
type directSender struct{}

func (directSender) sendCancel(server *zmtp.Peer, id balance.CallID) {
	if supportsControlMessages(server) {
		_ = server.Send(encodeControlFrame(controlCancel, id[:])) // if this fails, the call runs until its deadline
	}
}

func (directSender) sendRequest(server *zmtp.Peer, id balance.CallID, timeout time.Duration, call *clientCall, body []byte) error {
	header := appendCallHeader(call.scratch[:0], id, timeout)
	if len(call.envelope) == 0 {
		return server.Send(header, nil, body)
	}
	return server.Send(header, nil, call.envelope, body)
}

func (c *rawClient) handleReply(server *zmtp.Peer, m zmtp.Message) {
	if id, result, ok := parseReply(m); ok {
		c.completeCall(server, id, result)
	}
}
