package zmtp

import (
	"errors"
	"slices"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// FeedInput passes each segment to a Pull's peer as one read, which a real connection cannot guarantee. The
// peer's output is never read.
func FeedInput(t *testing.T, opts *Options, segments []string) error {
	s, err := New(Pull, opts)
	testbed.RequireNoError(t, err)
	defer s.Close()
	l := testbed.Listen(t, "unix")
	defer l.Close()
	stream, err := s.dialer.DialContext(t.Context(), "unix", l.Addr().String())
	testbed.RequireNoError(t, err)
	defer func() { _ = stream.Abort() }()
	p := s.newPeer(stream, "", nil)
	var pending []byte
	for _, segment := range segments {
		pending = append(pending, segment...)
		n, err := p.consumeInput(pending)
		if !errors.Is(err, errIncomplete) {
			return err
		}
		pending = pending[n:]
	}
	return nil
}

// HasConnectFailed reports whether a connection attempt has failed, as opposed to being pending.
func HasConnectFailed(s *Socket) bool {
	err := s.ConnectError()
	return err != nil && !errors.Is(err, errHandshakePending)
}

// MemoryStats describe a socket's inputBudget.
type MemoryStats struct {
	UsedBytes, ReservedBytes int64
	WaitingCount             int
	HasExemptPeer            bool
}

func GetMemoryStats(s *Socket) MemoryStats {
	s.mu.Lock()
	peers := slices.Clone(s.peers)
	s.mu.Unlock()
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	b := &s.inbox.memory
	stats := MemoryStats{ReservedBytes: b.budget.ReservedBytes(), WaitingCount: len(b.waiting), HasExemptPeer: b.exemptPeer != nil}
	for _, p := range peers {
		stats.UsedBytes += p.memory.usedBytes
	}
	return stats
}
