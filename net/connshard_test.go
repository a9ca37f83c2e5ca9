package net

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/internal/clock"
)

// A balanceSimulation accepts every connection on loop 0, on a simulated clock.
type balanceSimulation struct {
	shards connShards
	now    clock.Instant
}

func newBalanceSimulation() *balanceSimulation {
	return &balanceSimulation{shards: make(connShards, 4), now: clock.Instant(time.Hour)}
}

// openConn advances the clock by interval, and opens a connection.
func (s *balanceSimulation) openConn(interval time.Duration) (loopIndex int, closeConn func()) {
	s.now = s.now.Add(interval)
	loopIndex, c := s.shards.selectLoop(0, s.now), new(conn)
	s.shards[loopIndex].addConn(c)
	return loopIndex, func() { s.shards[loopIndex].removeConn(c) }
}

// serveShortBatch opens and then closes a batch of connections, and returns how many left loop 0.
func (s *balanceSimulation) serveShortBatch() (movedCount int) {
	for range acceptBatchSize {
		loopIndex, closeConn := s.openConn(10 * time.Microsecond)
		defer closeConn()
		if loopIndex != 0 {
			movedCount++
		}
	}
	return movedCount
}

func (s *balanceSimulation) getImbalance() int {
	var counts []int
	s.shards.forEachLocked(func(h *connShard) { counts = append(counts, h.connCount) })
	return slices.Max(counts) - slices.Min(counts)
}

func TestSelectLoopKeepsShortConnsOnAcceptingLoop(t *testing.T) {
	s := newBalanceSimulation()
	for range 1000 {
		s.openConn(0) // idle connections must not matter
	}
	for range 100 {
		s.serveShortBatch()
	}
	for range 1000 {
		if movedCount := s.serveShortBatch(); movedCount > 0 {
			t.Fatalf("%d connections of a batch went to another loop", movedCount)
		}
	}
}

func TestSelectLoopBalancesLongLivedConnsAfterShortOnes(t *testing.T) {
	s := newBalanceSimulation()
	for range 1000 {
		s.serveShortBatch()
	}
	s.now = s.now.Add(2 * balancePeriod)
	for count := range 100 {
		s.openConn(0)
		if imbalance := s.getImbalance(); imbalance > 1 {
			t.Fatalf("after %d connections the loops differ by %d", count+1, imbalance)
		}
	}
}

func TestSelectLoopBoundsImbalanceOfMixedConns(t *testing.T) {
	s := newBalanceSimulation()
	for range 20_000 {
		s.serveShortBatch()
		s.openConn(0)
		if imbalance := s.getImbalance(); imbalance > 2*maxImbalance { // the compared counts include short connections
			t.Fatalf("the loops differ by %d connections", imbalance)
		}
	}
}

func TestSelectLoopKeepsLongLivedConnsBalancedAsTheyAreReplaced(t *testing.T) {
	const connsPerLoop = 250
	s, random := newBalanceSimulation(), rand.New(rand.NewPCG(1, 2))
	closeFuncs := make([]func(), connsPerLoop*len(s.shards))
	for i := range closeFuncs {
		_, closeFuncs[i] = s.openConn(0)
	}
	worst := 0
	for range 50_000 {
		i := random.IntN(len(closeFuncs))
		closeFuncs[i]()
		_, closeFuncs[i] = s.openConn(time.Second)
		worst = max(worst, s.getImbalance())
	}
	if worst > connsPerLoop/5 {
		t.Errorf("the loops differed by %d connections", worst)
	}
}
