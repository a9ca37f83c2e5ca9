package zmtp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton/baton/internal/clock"
)

const (
	// maxBurstGap is the longest interval between sends that counts as a burst. A worker coalesces the
	// messages of a burst. Other messages are written immediately.
	maxBurstGap = 20 * time.Microsecond
	// minDirectWriteBytes is the size from which a message is not worth coalescing or copying.
	minDirectWriteBytes = 16 << 10
)

// Values of Socket.lastReadBatch. The reply to a single message is written immediately, and the replies to a
// batch are coalesced.
const batchSingle, batchMultiple = 1, 2

var errNoFrames = errors.New("zmtp: a message needs at least one frame")

// Send queues a message, and does not retain frames. Push, Dealer and Req block until a peer has capacity, or
// ctx ends. The other types never block: Pub counts a drop for each peer whose queue is full, and Router and
// Rep return ErrFull or ErrNoPeer.
func (s *Socket) Send(ctx context.Context, frames ...[]byte) error {
	m := Message(frames)
	switch s.socketType {
	case Push, Dealer:
		return s.sendRoundRobin(ctx, m)
	case Pub, XPub:
		return s.publish(m)
	case XSub:
		return s.sendUpstream(m)
	case Router:
		return s.sendByIdentity(m)
	case Req:
		return s.sendRequest(ctx, m)
	case Rep:
		return s.sendReply(m)
	default:
		return s.newUnsupportedError("send")
	}
}

// Send queues a message for this peer only, unmodified, for any socket type. It never blocks, and may return
// ErrFull or ErrNoPeer.
func (p *Peer) Send(frames ...[]byte) error {
	d, err := p.socket.beginDelivery(frames)
	if err != nil {
		return err
	}
	err = d.tryEnqueue(p, frames)
	d.finish(frames)
	return err
}

func (s *Socket) sendByIdentity(m Message) error {
	if len(m) < 2 {
		return fmt.Errorf("zmtp: a ROUTER message has %d frames; it requires the peer's identity and at least one more", len(m))
	}
	d, err := s.beginDelivery(m[1:])
	if err != nil {
		return err
	}
	err = d.tryEnqueue(s.identities[string(m[0])], m[1:])
	d.finish(m[1:])
	return err
}

func (s *Socket) sendRoundRobin(ctx context.Context, m Message) error {
	for {
		d, err := s.beginDelivery(m)
		if err != nil {
			return err
		}
		for range s.peers {
			s.sendIndex++
			if s.sendIndex >= len(s.peers) {
				s.sendIndex = 0
			}
			if p := s.peers[s.sendIndex]; p.hasCapacity(d.size) {
				if s.socketType == Req {
					s.request = reqRepState{peer: p, awaitingReply: true}
				}
				d.enqueue(p, m)
				d.finish(m)
				return nil
			}
		}
		stateChanged := s.getStateChange()
		s.mu.Unlock()
		select {
		case <-stateChanged:
		case <-s.closeContext.Done():
		case <-ctx.Done():
			return s.newSendTimeoutError(ctx)
		}
	}
}

// newSendTimeoutError explains why Send was still blocked when ctx ended.
func (s *Socket) newSendTimeoutError(ctx context.Context) error {
	reason := ErrNoPeer
	if failure := s.ConnectError(); failure != nil {
		reason = fmt.Errorf("%w (%w)", reason, failure)
	} else if s.Stats().Peers > 0 {
		reason = ErrFull
	}
	return fmt.Errorf("%w: %w", reason, context.Cause(ctx))
}

// A delivery adds one message to the outboxes of some peers. It holds Socket.mu from beginDelivery to finish,
// and records the writes to perform after the unlock.
type delivery struct {
	socket     *Socket
	size       int
	burstKnown bool // burst has been computed
	burst      bool
	first      writeTask // separate from others, so that one peer needs no allocation
	others     []writeTask
}

type writeTask struct {
	peer *Peer
	kind writeTaskKind
}

type writeTaskKind uint8

const (
	taskFlush  writeTaskKind = iota
	taskPost                 // post the flush to a worker
	taskDirect               // write the message without copying it
)

// beginDelivery validates m. Unless it returns an error, it acquires mu, and the caller must call finish.
func (s *Socket) beginDelivery(m Message) (delivery, error) {
	d := delivery{socket: s, size: m.size()}
	switch {
	case len(m) == 0:
		return d, errNoFrames
	case d.size > s.opts.MaxMessageSize || len(m) > s.opts.MaxFrames:
		return d, fmt.Errorf("zmtp: the message has %d bytes in %d frames; MaxMessageSize is %d, and MaxFrames is %d",
			d.size, len(m), s.opts.MaxMessageSize, s.opts.MaxFrames)
	}
	s.mu.Lock()
	if s.inbox.closed.Load() {
		s.mu.Unlock()
		return d, ErrClosed
	}
	return d, nil
}

// tryEnqueue is enqueue that counts a drop if p, which may be nil, cannot accept the message.
func (d *delivery) tryEnqueue(p *Peer, m Message) error {
	switch {
	case p == nil || !p.routable:
		d.socket.dropCount++
		return ErrNoPeer
	case !p.hasCapacity(d.size):
		d.socket.dropCount++
		if !p.out.overflowed {
			p.out.overflowed = true
			// On a goroutine, because the caller may be the logger's own handler.
			go p.logWarning("zmtp: dropping messages for a peer at the high-water mark; see Stats.Dropped", ErrFull)
		}
		return ErrFull
	}
	d.enqueue(p, m)
	return nil
}

func (d *delivery) enqueue(p *Peer, m Message) {
	s, out := d.socket, &p.out
	s.sentCount++
	idle := out.isIdle()
	if idle && d.size >= minDirectWriteBytes {
		out.hasSent = true
		out.beginWrite(1)
		d.addWrite(writeTask{p, taskDirect})
		return
	}
	out.enqueue(m, d.size)
	switch {
	case out.writing:
	case idle && !d.isInBurst(), len(out.chunks) > 1, 2*out.messageCount >= s.opts.HighWater, 2*out.byteCount >= s.opts.HighWaterBytes:
		d.addWrite(writeTask{p, taskFlush})
	case p.tryScheduleFlush():
		d.addWrite(writeTask{p, taskPost})
	}
}

func (d *delivery) isInBurst() bool {
	if s := d.socket; !d.burstKnown {
		now := clock.Now()
		batch := s.lastReadBatch.Load()
		if batch != 0 {
			s.lastReadBatch.Store(0)
		}
		d.burstKnown, d.burst, s.lastSend = true, batch == batchMultiple || batch == 0 && now.Sub(s.lastSend) < maxBurstGap, now
	}
	return d.burst
}

func (d *delivery) addWrite(t writeTask) {
	if d.first.peer == nil {
		d.first = t
	} else {
		d.others = append(d.others, t)
	}
}

// finish releases Socket.mu, and performs the writes.
func (d *delivery) finish(m Message) {
	s := d.socket
	s.mu.Unlock()
	if d.first.peer == nil {
		return
	}
	var vector [][]byte
	if d.size >= minDirectWriteBytes {
		vector = encodeVector(m)
	}
	d.first.run(vector)
	for _, t := range d.others {
		t.run(vector)
	}
	if d.burstKnown && !d.burst { // the duration of the writes does not count towards maxBurstGap
		s.mu.Lock()
		s.lastSend = clock.Now()
		s.mu.Unlock()
	}
}

// encodeVector encodes m without copying its frames.
func encodeVector(m Message) [][]byte {
	vector, headers := make([][]byte, 0, 2*len(m)), make([]byte, 0, len(m)*maxHeaderBytes)
	for i, frame := range m {
		start := len(headers)
		headers = appendHeader(headers, getMoreFlag(m, i), len(frame))
		vector = append(vector, headers[start:], frame)
	}
	return vector
}

func (t writeTask) run(vector [][]byte) {
	switch p := t.peer; t.kind {
	case taskFlush:
		p.flush()
	case taskPost:
		p.postFlush()
	case taskDirect:
		if p.write(vector...) {
			p.socket.mu.Lock()
			p.out.writing, p.out.inFlight = false, 0
			p.flushAndUnlock()
		}
	}
}
