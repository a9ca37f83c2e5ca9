package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/baton/baton/mesh/zmtp"
)

// socketCallbacks are the fields of zmtp.Options that a route sets. Each may be nil.
type socketCallbacks struct {
	onMessage    func(*zmtp.Peer, zmtp.Message)
	onConnect    func(*zmtp.Peer)
	onDisconnect func(*zmtp.Peer, error)
}

// callHighWaterBytes is the default high-water mark of a socket that carries calls or replies.
// It is higher than a DEALER's own default, because those messages fail at the mark instead of blocking.
const callHighWaterBytes = 32 << 20

// applyCallHighWater makes callHighWaterBytes the default for the sockets that the port opens later.
func (p *Port) applyCallHighWater() {
	p.opts.Socket.HighWaterBytes = cmp.Or(p.opts.Socket.HighWaterBytes, callHighWaterBytes)
}

// newSocket returns a socket that closes with the port. A SUB socket subscribes to every message.
func (p *Port) newSocket(socketType zmtp.Type, opts zmtp.Options, callbacks socketCallbacks) (*zmtp.Socket, error) {
	opts.Handler, opts.OnPeerUp, opts.OnPeerDown = callbacks.onMessage, callbacks.onConnect, callbacks.onDisconnect
	opts.Dispatcher, opts.Logger, opts.Verbose = p.component.dispatcher, p.component.opts.Logger, true
	socket, err := zmtp.New(socketType, &opts)
	if err == nil {
		err = p.sockets.addSocket(socket)
	}
	if err == nil && socketType == zmtp.Sub {
		err = socket.Subscribe("")
	}
	return socket, err
}

// wrapConnectError adds the reason that the port has no peer to err, if one is known.
func (p *Port) wrapConnectError(err error) error {
	if cause := p.sockets.findConnectError(); cause != nil {
		return fmt.Errorf("%w (%w)", err, cause)
	}
	if p.features.noPeerHint != "" {
		return fmt.Errorf("%w (%s)", err, p.features.noPeerHint)
	}
	return err
}

// A socketSet holds a port's sockets. On a named route, they are added and removed while the port is open.
type socketSet struct {
	pendingCloses sync.WaitGroup

	mu          sync.Mutex // guards the fields below
	open        map[*zmtp.Socket]struct{}
	closedStats zmtp.Stats // summed over the sockets that have closed
	closed      bool
	closeErr    error
}

// addSocket closes socket and returns ErrClosed if the set is closed.
func (s *socketSet) addSocket(socket *zmtp.Socket) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errors.Join(ErrClosed, socket.Close())
	}
	if s.open == nil {
		s.open = map[*zmtp.Socket]struct{}{}
	}
	s.open[socket] = struct{}{}
	return nil
}

// removeSocket closes socket asynchronously, so the socket's own callback may call it.
func (s *socketSet) removeSocket(socket *zmtp.Socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.startClose(socket)
	}
}

// startClose closes socket on a new goroutine. It may be called twice for one socket. The caller must hold s.mu.
func (s *socketSet) startClose(socket *zmtp.Socket) {
	s.pendingCloses.Go(func() {
		err := socket.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, isFirstClose := s.open[socket]; isFirstClose {
			delete(s.open, socket)
			s.closedStats = addStats(s.closedStats, socket.Stats())
			if s.closed {
				s.closeErr = errors.Join(s.closeErr, err)
			}
		}
	})
}

func (s *socketSet) close() error {
	s.mu.Lock()
	s.closed = true
	for socket := range s.open {
		s.startClose(socket)
	}
	s.mu.Unlock()
	s.pendingCloses.Wait()
	return s.closeErr
}

// findConnectError returns the ConnectError of any socket that has one.
func (s *socketSet) findConnectError() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for socket := range s.open {
		err = cmp.Or(err, socket.ConnectError())
	}
	return err
}

func (s *socketSet) sumStats() zmtp.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := s.closedStats
	sum.Peers = 0
	for socket := range s.open {
		sum = addStats(sum, socket.Stats())
	}
	return sum
}

func addStats(a, b zmtp.Stats) zmtp.Stats {
	return zmtp.Stats{Peers: a.Peers + b.Peers, Sent: a.Sent + b.Sent, Received: a.Received + b.Received, Dropped: a.Dropped + b.Dropped}
}
