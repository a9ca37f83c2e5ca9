package zmtp

import (
	"context"
	"errors"
	"slices"
)

var (
	errNoRequest    = errors.New("zmtp: no request is pending: a REP socket must call Recv before Send, and a REQ socket Send before Recv")
	errReplyPending = errors.New("zmtp: a REP socket must reply before it receives again")
)

// A reqRepState is the pending request of a Req or a Rep.
type reqRepState struct {
	peer          *Peer   // nil if there is none
	awaitingReply bool    // a Req's reply has not arrived
	envelope      Message // a Rep's routing frames, including the empty delimiter
}

// findBodyIndex returns the index of the first frame after a request's envelope, or -1 if there is none.
func findBodyIndex(m Message) int {
	end := slices.IndexFunc(m, func(frame []byte) bool { return len(frame) == 0 }) + 1
	if end == 0 || end == len(m) {
		return -1
	}
	return end
}

func (s *Socket) swapRequest(next reqRepState) reqRepState {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.request
	s.request = next
	return previous
}

// sendRequest abandons any pending request. If its reply has not arrived, the connection is re-established,
// since a late reply could not be distinguished from the next one.
func (s *Socket) sendRequest(ctx context.Context, m Message) error {
	if len(m) == 0 {
		return errNoFrames
	}
	previous := s.swapRequest(reqRepState{})
	switch {
	case previous.awaitingReply:
		previous.peer.Close()
	case previous.peer != nil:
		// Its reply is in the inbox, or about to be. Discard it, or Recv would return it for the next request.
		_, _, _ = s.waitForMessage(context.WithoutCancel(ctx), previous.peer)
	}
	var scratch [4][]byte
	return s.sendRoundRobin(ctx, append(scratch[:1], m...))
}

func (s *Socket) acceptReplyFrom(p *Peer) (expected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	expected = s.request.awaitingReply && s.request.peer == p
	if expected {
		s.request.awaitingReply = false
	}
	return expected
}

func (s *Socket) receiveReply(ctx context.Context) (Message, error) {
	s.mu.Lock()
	requestPeer := s.request.peer
	s.mu.Unlock()
	if requestPeer == nil {
		return nil, errNoRequest
	}
	m, _, err := s.waitForMessage(ctx, requestPeer)
	if err == nil || errors.Is(err, ErrNoPeer) {
		s.swapRequest(reqRepState{})
	}
	return m, err
}

func (s *Socket) receiveRequest(ctx context.Context) (Message, error) {
	s.mu.Lock()
	pending := s.request.peer != nil
	s.mu.Unlock()
	if pending {
		return nil, errReplyPending
	}
	m, from, err := s.waitForMessage(ctx, nil)
	if err != nil {
		return nil, err
	}
	bodyIndex := findBodyIndex(m)
	s.swapRequest(reqRepState{peer: from, envelope: m[:bodyIndex:bodyIndex]})
	return m[bodyIndex:], nil
}

func (s *Socket) sendReply(m Message) error {
	if len(m) == 0 {
		return errNoFrames
	}
	pending := s.swapRequest(reqRepState{})
	if pending.peer == nil {
		return errNoRequest
	}
	var scratch [4][]byte
	err := pending.peer.Send(append(append(scratch[:0], pending.envelope...), m...)...)
	if err != nil && !errors.Is(err, ErrNoPeer) && !errors.Is(err, ErrFull) {
		s.swapRequest(pending) // it was too large, and the peer still waits for a reply
	}
	return err
}
