package zmtp

import (
	"strconv"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// addAndRemovePeers uses peers without connections, since n may exceed the descriptor limit.
func addAndRemovePeers(t testing.TB, n int) {
	s, err := New(Pub, nil)
	testbed.RequireNoError(t, err)
	defer s.Close()
	peers := make([]Peer, n)
	for i := range peers {
		p := &peers[i]
		p.socket, p.routable = s, true
		p.addRoute()
		_ = p.changeSubscription(nil, true)
		_ = p.changeSubscription([]byte(strconv.Itoa(i)), true)
	}
	for i := range peers {
		p := &peers[i*7919%n] // a prime stride visits each peer once, in scattered order
		p.removeRoute()
		p.cancelSubscriptions()
	}
	if remaining := len(s.peers) + len(s.topics.entries) + len(s.topics.lengths); remaining != 0 {
		t.Errorf("%d entries remain", remaining)
	}
}

func TestRemovingPeersInAnyOrderEmptiesIndexes(t *testing.T) { addAndRemovePeers(t, 1000) }

// The time for each peer should be nearly independent of the peer count.
func BenchmarkAddAndRemovePeers(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				addAndRemovePeers(b, n)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/peer")
		})
	}
}
