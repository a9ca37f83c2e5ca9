package exchange

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/mesh/internal/exchangewire"
	"github.com/baton/baton/mesh/zmtp"
)

// maxNameBytes limits a username, a topic name, a tag and a request ID.
const maxNameBytes = 255

// These bound the memory that an unauthenticated client's messages and their responses can use.
const (
	maxMessageBytesBeforeLogin = 64 << 10
	maxErrorsBeforeLogin       = 100
)

// A client is one connection. It needs no lock: only the callbacks of its own peer write
// to it, and they run one at a time.
type client struct {
	broker            *Broker
	peer              *zmtp.Peer
	loginTimer        *dispatcher.Timer
	username          []byte // nil until it has logged in
	closing           bool   // its further messages are ignored
	errorsBeforeLogin int
	rights            *Rights
	joinedTopics      map[string]*topic
	pendingCallCount  atomic.Int64 // its own calls that have no reply yet; other goroutines update it too
}

// A protocolError is the content of an ERROR message. The zero value means success.
type protocolError struct{ code, text string }

func newProtocolError(code, format string, args ...any) protocolError {
	return protocolError{code, fmt.Sprintf(format, args...)}
}

func (e protocolError) isError() bool { return e.code != "" }

func (b *Broker) handleConnect(peer *zmtp.Peer) {
	c := &client{broker: b, peer: peer, joinedTopics: map[string]*topic{}}
	c.loginTimer = b.dispatcher.AfterFunc(b.opts.LoginTimeout, func() {
		c.sendError(nil, newProtocolError(exchangewire.CodeDenied, "no LOGIN within the LoginTimeout of %v", b.opts.LoginTimeout))
		peer.Close()
	})
	peer.SetMaxMessageSize(maxMessageBytesBeforeLogin)
	b.clients.Store(peer, c)
}

func (b *Broker) handleDisconnect(peer *zmtp.Peer, _ error) {
	value, _ := b.clients.LoadAndDelete(peer)
	c := value.(*client)
	c.loginTimer.Stop()
	if c.username != nil {
		b.loggedInCount.Add(-1)
	}
	for _, t := range c.joinedTopics {
		c.leaveTopic(t)
	}
	c.cancelAllCalls()
}

// sendFrames counts the message as dropped if c's queue is full.
func (c *client) sendFrames(frames ...[]byte) error {
	err := c.peer.Send(frames...)
	if err == zmtp.ErrFull {
		c.broker.dropCount.Add(1)
	}
	return err
}

func (c *client) sendError(id []byte, e protocolError) {
	_ = c.sendFrames([]byte(exchangewire.VerbError), id, []byte(e.code), []byte(e.text)) // the client may have disconnected
}

// sendOK sends nothing for an empty id.
func (c *client) sendOK(id []byte) {
	if len(id) > 0 {
		_ = c.sendFrames([]byte(exchangewire.VerbOK), id) // the client may have disconnected
	}
}

// getArgumentCount returns the number of frames that follow verb and its ID, or -1 for an unknown verb.
func getArgumentCount(verb []byte) int {
	switch string(verb) {
	case exchangewire.VerbPublish, exchangewire.VerbCall:
		return 4
	case exchangewire.VerbJoin:
		return 3
	case exchangewire.VerbLogin, exchangewire.VerbFail:
		return 2
	case exchangewire.VerbLeave, exchangewire.VerbCheckSend, exchangewire.VerbReply, exchangewire.VerbCancel:
		return 1
	case exchangewire.VerbRequeue:
		return 0
	default:
		return -1
	}
}

// handleMessage validates and runs one command. The frames of m are the peer's identity, the verb, the ID and the arguments.
func (b *Broker) handleMessage(peer *zmtp.Peer, m zmtp.Message) {
	value, _ := b.clients.Load(peer)
	c, verb := value.(*client), m[1]
	var id []byte
	if len(m) > 2 && len(m[2]) <= maxNameBytes {
		id = m[2]
	}
	var failure protocolError
	switch argumentCount := getArgumentCount(verb); {
	case c.closing:
		return
	case argumentCount < 0:
		failure = newProtocolError(exchangewire.CodeMalformed, "unknown verb %.40q: the first frame must be a verb, sent from a DEALER socket", verb)
		if c.username == nil && c.errorsBeforeLogin == 0 { // such a client is unlikely to parse the ERROR
			b.warningLog.Warn(b.opts.Logger, "exchange: a client does not use the exchange protocol; a component needs an exchange:// address",
				slog.String("endpoint", peer.Endpoint()), slog.String("remote", peer.RemoteAddr().String()))
		}
	case len(m) != 3+argumentCount || len(m[2]) > maxNameBytes:
		failure = newProtocolError(exchangewire.CodeMalformed, "%s takes an id of up to %d bytes, and then %d frames", verb, maxNameBytes, argumentCount)
	case c.username == nil && string(verb) != exchangewire.VerbLogin:
		failure = protocolError{exchangewire.CodeDenied, "not authenticated: send LOGIN first"}
	default:
		failure = c.dispatchCommand(m[1:])
	}
	if failure.isError() {
		c.sendError(id, failure)
		if c.username == nil {
			c.errorsBeforeLogin++
			c.closing = c.closing || c.errorsBeforeLogin == maxErrorsBeforeLogin
		}
	}
	if c.closing {
		peer.Close()
	}
}

// dispatchCommand runs the command in m, whose number of frames has been checked.
func (c *client) dispatchCommand(m zmtp.Message) (failure protocolError) {
	verb, id, args := m[0], m[1], m[2:]
	switch string(verb) {
	case exchangewire.VerbCall:
		return c.handleCall(m[1:])
	case exchangewire.VerbCancel:
		c.handleCancel(id, args[0])
		return protocolError{}
	case exchangewire.VerbReply, exchangewire.VerbFail:
		return c.handleReply(id, args)
	case exchangewire.VerbRequeue:
		return c.handleRequeue(id)
	case exchangewire.VerbPublish:
		failure = c.handlePublish(args[0], args[1], args[2], args[3])
	case exchangewire.VerbLogin:
		failure = c.handleLogin(args[0], args[1])
	case exchangewire.VerbJoin:
		return c.handleJoin(id, args[0], string(args[1]), args[2])
	case exchangewire.VerbCheckSend:
		failure = cmp.Or(checkNoWildcard(args[0]), c.checkSendPermission(args[0]))
	case exchangewire.VerbLeave:
		if t := c.joinedTopics[string(args[0])]; t != nil {
			c.leaveTopic(t)
		}
	}
	if !failure.isError() {
		c.sendOK(id)
	}
	return failure
}

func (c *client) handleLogin(username, password []byte) protocolError {
	b, authenticated := c.broker, false
	if c.username != nil {
		return newProtocolError(exchangewire.CodeConflict, "this connection is already logged in as %q", c.username)
	}
	if b.opts.Authenticate != nil && len(username) > 0 && len(username) <= maxNameBytes {
		c.rights, authenticated = b.opts.Authenticate(string(username), string(password))
	}
	if !authenticated {
		c.closing = true
		b.rejectedLoginCount.Add(1)
		b.warningLog.Warn(b.opts.Logger, "exchange: login rejected",
			slog.String("username", fmt.Sprintf("%.64s", username)), slog.String("remote", c.peer.RemoteAddr().String()))
		return protocolError{exchangewire.CodeDenied, "wrong username or password"}
	}
	c.loginTimer.Stop()
	c.peer.SetMaxMessageSize(0)
	c.username = bytes.Clone(username)
	b.loggedInCount.Add(1)
	return protocolError{}
}

func checkTopicName(topicName []byte) protocolError {
	if len(topicName) == 0 || len(topicName) > maxNameBytes {
		return newProtocolError(exchangewire.CodeMalformed, "the topic name has %d bytes, and must have 1 to %d", len(topicName), maxNameBytes)
	}
	return protocolError{}
}

// checkNoWildcard rejects a name that Rights would read as a pattern. Topics match literally, so its member would receive nothing.
func checkNoWildcard(topicName []byte) protocolError {
	if bytes.HasSuffix(topicName, []byte("*")) {
		return newProtocolError(exchangewire.CodeMalformed, "the topic %.255q ends in *, but topics have no wildcards: name each topic in full", topicName)
	}
	return protocolError{}
}

// checkMessageSize enforces MaxMessageSize without the socket's allowance for the frames that the
// broker adds. A larger message would make its recipients drop their connections.
func (b *Broker) checkMessageSize(envelope, body []byte) protocolError {
	if sizeBytes := len(envelope) + len(body); sizeBytes > b.opts.MaxMessageSize {
		return newProtocolError(exchangewire.CodeMalformed, "the message has %d bytes, and the exchange's MaxMessageSize is %d", sizeBytes, b.opts.MaxMessageSize)
	}
	return protocolError{}
}

func (c *client) checkSendPermission(topicName []byte) protocolError {
	if failure := checkTopicName(topicName); failure.isError() || c.rights.canSend(topicName) {
		return failure
	}
	return newProtocolError(exchangewire.CodeDenied, "user %q has no permission to send to the topic %q", string(c.username), string(topicName))
}
