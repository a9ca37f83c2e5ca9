package mesh

import (
	"errors"
	"time"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/internal/callrouter"
	"github.com/baton/baton/mesh/zmtp"
)

// maxBrokerCallTimeout is the upper limit on the timeout of a call through a Broker.
const maxBrokerCallTimeout = 10 * time.Minute

// A Broker forwards each call from its frontend to the worker on its backend that has the fewest
// calls in flight. A call waits for a worker for the port's Timeout. If its worker crashes, the call fails
// immediately; if its worker stops gracefully, it goes to another. Plain REQ and REP sockets work too.
type Broker struct {
	*Port          // the frontend
	backendAddress string
}

// NewBroker binds two direct addresses, for the frontend and the backend. A broker
// uses no callbacks, so it works without Run. opts may be nil.
func (c *Component) NewBroker(frontAddress, backAddress string, opts *PortOptions) (_ *Broker, err error) {
	b := new(Broker)
	b.Port, err = c.openPort(frontAddress, opts, func(p *Port) error {
		if _, isDirect := p.route.(directRoute); !isDirect || p.opts.Reverse {
			return errors.New("a broker must bind tcp://, ipc:// or tls:// addresses, without PortOptions.Reverse")
		}
		t := &brokerTransport{port: p}
		t.router = callrouter.New(t, p.opts.Timeout, nil)
		p.addCleanup(t.router.Close)
		p.applyCallHighWater()
		backend, err := p.newSocket(zmtp.Dealer, p.opts.Socket, newDealerCallbacks(t))
		if err == nil {
			b.backendAddress, err = backend.Bind(backAddress)
		}
		if err != nil {
			return err
		}
		f := &frontend{handleRequest: t.handleRequest, cancelCalls: t.cancelCalls}
		return f.open(p, openDirectServerSocket)
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// BackAddr is Addr for the backend.
func (b *Broker) BackAddr() string { return b.backendAddress }

// A brokerTransport connects a Broker's two sockets to its router. It implements
// callrouter.Transport, and replyHandler for the backend.
type brokerTransport struct {
	port   *Port
	router *callrouter.Router[requestPrefix]
}

// A brokerCall keeps the result of parseRequest as its Caller, so that a request is parsed once.
type brokerCall = callrouter.Call[requestPrefix]

func (t *brokerTransport) handleRequest(client *zmtp.Peer, m zmtp.Message) {
	prefix, timeout := parseRequest(client, m)
	t.router.Dispatch(brokerCall{Caller: prefix, Frames: m}, min(timeout, maxBrokerCallTimeout))
}

func (t *brokerTransport) cancelCalls(client *zmtp.Peer, id balance.CallID) {
	t.router.CancelMatching(func(call brokerCall) bool {
		return call.Caller.client == client && (id == allCalls || id == call.Caller.id)
	})
}

func (t *brokerTransport) SendRequest(worker *zmtp.Peer, id balance.CallID, call brokerCall, timeout time.Duration) error {
	var scratch [4][]byte
	payload := call.Frames[call.Caller.payloadIndex:]
	frames := append(scratch[:0], appendCallHeader(make([]byte, 0, callHeaderBytes), id, timeout), nil)
	return worker.Send(append(frames, payload...)...)
}

func (t *brokerTransport) SendCancel(worker *zmtp.Peer, id balance.CallID) {
	directSender{}.sendCancel(worker, id)
}

func (t *brokerTransport) SendError(call brokerCall, cause error) {
	target := call.Caller.newReplyTarget(call.Frames)
	t.port.sendReply(&target, nil, cause)
}

func (t *brokerTransport) handleReply(worker *zmtp.Peer, m zmtp.Message) {
	id, result, ok := parseReply(m)
	if !ok {
		return
	}
	if result.err == errRetryElsewhere {
		t.router.Requeue(worker, id)
		return
	}
	t.router.Complete(worker, id, func(call brokerCall) {
		target := call.Caller.newReplyTarget(call.Frames)
		if _, isMultipart := result.err.(frameCountError); isMultipart { // valid between plain sockets, so forward it unchanged
			result.err = nil
			target.send = func(target *replyTarget, _ []byte, _ error) error { return sendReplyFrames(target, m[2:]...) }
		}
		t.port.sendReply(&target, result.body, result.err)
	})
}

func (t *brokerTransport) handleServerReady(worker *zmtp.Peer)         { t.router.AddWorker(worker) }
func (t *brokerTransport) handleGoAway(worker *zmtp.Peer)              { t.router.RequeueAll(worker) }
func (t *brokerTransport) handleDisconnect(worker *zmtp.Peer, _ error) { t.router.FailWorker(worker) }
