package mesh

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/baton/baton/mesh/internal/exchangewire"
)

// exchangeRoute carries messages through the broker of package exchange. Each port has its own exchangeConn.
type exchangeRoute struct{}

func (exchangeRoute) features() routeFeatures {
	return routeFeatures{hasEnvelope: true, supportsTags: true}
}

func (exchangeRoute) openPublisher(p *Port) (publishFunc, error) {
	conn := &exchangeConn{port: p}
	return conn.publish, conn.open()
}

func (exchangeRoute) openSubscriber(p *Port, deliver func(rawMessage)) error {
	conn := &exchangeConn{port: p, topicKind: exchangewire.KindFanout, deliver: deliver}
	return conn.open()
}

func (exchangeRoute) openServer(p *Port, inflight *inflightCalls) error {
	conn := &exchangeConn{port: p, topicKind: exchangewire.KindWorkers, inflight: inflight}
	return conn.open()
}

func (exchangeRoute) openClient(p *Port, c *rawClient) (requestSender, error) {
	conn := &exchangeConn{port: p, client: c}
	return conn, conn.open()
}

// NewPair joins an exclusive topic of an exchange, which has at most two members. It serves the
// other member's calls with handle, and returns a client that calls the other member. A call
// fails immediately with ErrAbsent if there is no other member. opts may be nil.
func (c *Component) NewPair[Request, Reply any](address string, handle Handler[Request, Reply], opts *PortOptions) (*Client[Request, Reply], error) {
	return c.newClient[Request, Reply](address, opts, func(p *Port, client *rawClient) (requestSender, error) {
		if _, isExchange := p.route.(exchangeRoute); !isExchange {
			return nil, errors.New("NewPair requires an exchange:// address")
		}
		// A full mailbox must not block the connection, which also carries the replies to this component's own calls.
		inflight := &newServer(p, handle, rejectIfFull).inflight
		conn := &exchangeConn{port: p, topicKind: exchangewire.KindExclusive, client: client, inflight: inflight}
		return conn, conn.open()
	})
}

// parseExchangeAddress returns the broker's ZMTP endpoint, and the topic.
func parseExchangeAddress(p *Port) (endpoint, topic string, err error) {
	u, err := url.Parse(p.address)
	if err == nil && u.User != nil {
		return "", "", errors.New("credentials go in Options.Username and Password, not in the address")
	}
	if err != nil || strings.ContainsAny(p.address, "?#") || len(u.Path) < 2 || u.Host != "" && u.Port() == "" {
		return "", "", errors.New("the address must have the form exchange://host:port/topic or exchange:///path/of/socket/topic")
	}
	switch {
	case u.Host == "":
		return "ipc://" + path.Dir(u.Path), path.Base(u.Path), nil
	case p.opts.Socket.TLSConfig != nil, !exchangewire.IsLoopback(u.Host) && !p.component.opts.AllowPlainText:
		return "tls://" + u.Host, u.Path[1:], nil
	default:
		return "tcp://" + u.Host, u.Path[1:], nil
	}
}

// validateExchangeCredentials rejects settings that no exchange would accept.
func validateExchangeCredentials(p *Port) error {
	switch socketOpts := &p.opts.Socket; {
	case socketOpts.Username != "" || socketOpts.Password != "" || socketOpts.Authenticate != nil:
		return errors.New("credentials for an exchange go in Options.Username and Password, not in PortOptions.Socket")
	case p.component.opts.Username == "":
		return fmt.Errorf("%w: Options.Username is empty, and an exchange requires a login", ErrDenied)
	default:
		return nil
	}
}
