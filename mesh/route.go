package mesh

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A route is the transport that a port's address selects. It carries encoded messages: codecs, the
// mailbox, retries and cancellation belong to the ports, and are the same on every route.
//
// Each open method is called at most once for a port, while that opens. It leaves everything
// that it has opened for Port.Close to release, even if it returns an error.
type route interface {
	features() routeFeatures
	openPublisher(p *Port) (publishFunc, error)
	// openSubscriber calls deliver, which may block, with each message.
	openSubscriber(p *Port, deliver func(rawMessage)) error
	// openServer passes requests and cancellations to inflight, and closes that with the port.
	openServer(p *Port, inflight *inflightCalls) error
	// openClient passes replies, and the connects and disconnects of servers, to c.
	openClient(p *Port, c *rawClient) (requestSender, error)
}

// A publishFunc sends an encoded value on a route. It does not retain body.
type publishFunc func(ctx context.Context, tag string, body []byte) error

// A requestSender sends a client's messages in a route's wire format. Its methods do not block.
type requestSender interface {
	sendRequest(server *zmtp.Peer, id balance.CallID, timeout time.Duration, call *clientCall, body []byte) error
	sendCancel(server *zmtp.Peer, id balance.CallID)
}

// routeFeatures are the properties of a route that the ports depend on.
type routeFeatures struct {
	hasEnvelope     bool
	requiresNode    bool // Options.Node
	supportsTags    bool // PortOptions.Tag and PublishTo
	supportsIPCOnly bool
	supportsReverse bool
	// noPeerHint is added to the error of a call that found no server, if no connection attempt has failed.
	noPeerHint string
}

func selectRoute(address string) (route, error) {
	switch scheme, rest, hasScheme := strings.Cut(address, "://"); {
	case !hasScheme && address != "" && !strings.Contains(address, ":") && !strings.HasPrefix(address, "/"):
		return namedRoute{}, nil
	case scheme == "tcp" || scheme == "ipc" || scheme == "tls":
		return directRoute{}, nil
	case scheme == "exchange":
		return exchangeRoute{}, nil
	case scheme == "store" && rest != "":
		return storeRoute{}, nil
	default:
		return nil, errors.New("the address must start with tcp://, ipc://, tls://, exchange:// or store://, or be a name with no colon or leading slash")
	}
}
