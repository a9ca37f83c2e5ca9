package mesh

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/internal/exchangewire"
	"github.com/baton/baton/mesh/zmtp"
)

// An exchangeConn is one port's connection to an exchange. It logs in and joins its topic again after each reconnect.
type exchangeConn struct {
	port      *Port
	topicKind string           // of the topic that it joins; empty if it only sends
	client    *rawClient       // nil unless the port makes calls
	deliver   func(rawMessage) // nil unless the port subscribes
	inflight  *inflightCalls   // nil unless the port serves calls

	topic            []byte
	socket           *zmtp.Socket
	firstLoginResult chan error
	broker           atomic.Pointer[zmtp.Peer] // nil unless logged in; written under mu
	hasLoggedIn      atomic.Bool               // at least one login has succeeded

	mu      sync.Mutex    // guards session
	session *loginSession // the current session, or the next one if broker is nil
}

// A loginSession lasts from the exchange's OK until the connection is lost.
type loginSession struct {
	started chan struct{}
	ctx     context.Context // cancelled when the session ends
	cancel  context.CancelFunc
}

func newLoginSession() *loginSession {
	ctx, cancel := context.WithCancel(context.Background())
	return &loginSession{started: make(chan struct{}), ctx: ctx, cancel: cancel}
}

// expiredContext makes Socket.Send non-blocking, without the cost of a timer.
var expiredContext = func() context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
	defer cancel()
	return ctx
}()

// joinRequestID is the ID of the JOIN or MAY that follows a LOGIN. Its OK confirms both.
var joinRequestID = []byte("join")

// open connects to the exchange, and waits for the result of the first login.
func (c *exchangeConn) open() error {
	p := c.port
	endpoint, topic, err := parseExchangeAddress(p)
	err = cmp.Or(err, validateExchangeCredentials(p))
	if err != nil {
		return err
	}
	c.topic, c.firstLoginResult, c.session = []byte(topic), make(chan error, 1), newLoginSession()
	opts := p.opts.Socket
	opts.HeartbeatInterval = cmp.Or(opts.HeartbeatInterval, exchangewire.DefaultHeartbeatInterval)
	opts.MaxMessageSize = cmp.Or(opts.MaxMessageSize, exchangewire.DefaultMaxMessageBytes+exchangewire.MaxOverheadBytes)
	if c.inflight != nil {
		p.addCleanup(func() { c.inflight.close(c.sendGoAway) })
	}
	c.socket, err = p.newSocket(zmtp.Dealer, opts, socketCallbacks{onMessage: c.handleMessage, onConnect: c.sendLogin, onDisconnect: c.handleDisconnect})
	if err == nil {
		err = c.socket.Connect(endpoint)
	}
	if err != nil {
		return err
	}
	ctx, cancel := p.newSetupContext()
	defer cancel()
	select {
	case err = <-c.firstLoginResult:
		return err
	case <-ctx.Done():
		return p.wrapConnectError(fmt.Errorf("no login response from the exchange at %s: %w", endpoint, context.Cause(ctx)))
	}
}

// sendGoAway asks the exchange to requeue every call to which this port has not replied.
func (c *exchangeConn) sendGoAway() {
	if broker := c.broker.Load(); broker != nil {
		_ = broker.Send([]byte(exchangewire.VerbRequeue), nil) // if this fails, those calls fail with ErrLost
	}
}

func (c *exchangeConn) sendLogin(broker *zmtp.Peer) {
	opts := &c.port.component.opts
	_ = broker.Send([]byte(exchangewire.VerbLogin), nil, []byte(opts.Username), []byte(opts.Password)) // it is sent again after a reconnect
	c.sendJoin(broker)
}

// sendJoin joins the topic or, for a port that only sends, checks the permission to do so. It is repeated after a reconnect.
func (c *exchangeConn) sendJoin(broker *zmtp.Peer) {
	if c.topicKind == "" {
		_ = broker.Send([]byte(exchangewire.VerbCheckSend), joinRequestID, c.topic)
	} else {
		_ = broker.Send([]byte(exchangewire.VerbJoin), joinRequestID, c.topic, []byte(c.topicKind), []byte(c.port.opts.Tag))
	}
}

// reportLoginResult passes err to open. Only the first result is read.
func (c *exchangeConn) reportLoginResult(err error) {
	select {
	case c.firstLoginResult <- err:
	default:
	}
}

func (c *exchangeConn) handleLoginOK(broker *zmtp.Peer) {
	c.mu.Lock()
	if c.broker.Swap(broker) == nil {
		close(c.session.started)
	}
	c.mu.Unlock()
	if c.client != nil {
		c.client.handleServerReady(broker)
	}
	c.hasLoggedIn.Store(true)
	c.reportLoginResult(nil)
}

func (c *exchangeConn) handleDisconnect(broker *zmtp.Peer, cause error) {
	c.mu.Lock()
	if c.broker.CompareAndSwap(broker, nil) {
		c.session.cancel()
		c.session = newLoginSession()
	}
	c.mu.Unlock()
	if c.client != nil {
		c.client.handleDisconnect(broker, cause)
	}
	if c.inflight != nil {
		c.inflight.cancelCalls(broker, allCalls)
	}
}

// rejoinDelay is the interval between attempts after a rejected join. An exclusive topic may
// still count this port's previous connection as a member.
const rejoinDelay = time.Second

// handleResult handles a REPLY or an ERROR, which is for a call, the login, the join or a publication.
func (c *exchangeConn) handleResult(broker *zmtp.Peer, idFrame []byte, result callResult) {
	if id, isCall := balance.ParseCallID(idFrame); isCall && c.client != nil {
		c.client.completeCall(broker, id, result)
		return
	}
	if result.err == nil {
		return
	}
	c.reportLoginResult(result.err)
	if c.hasLoggedIn.Load() && !c.port.isClosed() {
		c.port.logWarning("mesh: the exchange returned an error", result.err)
	}
	if string(idFrame) == string(joinRequestID) {
		time.AfterFunc(rejoinDelay, func() { c.sendJoin(broker) })
	}
}

// publish implements publishFunc.
func (c *exchangeConn) publish(ctx context.Context, tag string, body []byte) error {
	var scratch [64]byte
	envelope, err := c.port.envelopeEncoder.appendEnvelope(ctx, scratch[:0])
	if err != nil {
		return err
	}
	// The socket allows MaxOverheadBytes more, but the exchange would reject such a message after Publish has returned.
	if sizeBytes := len(envelope) + len(body); sizeBytes > exchangewire.DefaultMaxMessageBytes && c.port.opts.Socket.MaxMessageSize == 0 {
		return fmt.Errorf("the message and its envelope have %d bytes, and the default MaxMessageSize of an exchange is %d", sizeBytes, exchangewire.DefaultMaxMessageBytes)
	}
	frames := [...][]byte{exchangewire.VerbFrames.Publish, nil, c.topic, []byte(tag), envelope, body}
	if c.broker.Load() != nil {
		if err := c.socket.Send(expiredContext, frames[:]...); err == nil {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.port.opts.Timeout)
	defer cancel()
	for {
		session, err := c.waitForLogin(ctx)
		if err != nil {
			return err
		}
		// A blocked Send must end with the session: on the next connection, the message could precede the LOGIN.
		sendCtx, cancelSend := context.WithCancel(ctx)
		stopAfterFunc := context.AfterFunc(session.ctx, cancelSend)
		err = c.socket.Send(sendCtx, frames[:]...)
		stopAfterFunc()
		cancelSend()
		if err == nil || session.ctx.Err() == nil {
			return err
		}
	}
}

// waitForLogin returns the current session, or waits for the next one to start.
func (c *exchangeConn) waitForLogin(ctx context.Context) (*loginSession, error) {
	c.mu.Lock()
	session, isLoggedIn := c.session, c.broker.Load() != nil
	c.mu.Unlock()
	if isLoggedIn {
		return session, nil
	}
	select {
	case <-session.started:
		return session, nil
	case <-c.port.ctx.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, c.port.wrapConnectError(fmt.Errorf("the exchange is unreachable: %w", context.Cause(ctx)))
	}
}
