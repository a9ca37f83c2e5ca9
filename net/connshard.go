package net

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/baton/baton/internal/clock"
)

const (
	// balancePeriod is the period over which a shard's closes are counted, and for which its localLimit is valid.
	balancePeriod = 10 * time.Millisecond
	// maxImbalance bounds how many more streams a loop keeps than another has. It exceeds the number of short
	// connections that a saturated loop has open.
	maxImbalance = 4 * acceptBatchSize
)

// A connShard is a Server's streams on one loop.
type connShard struct {
	mu            sync.Mutex // locked after Server.mu; guards the other fields
	head          *conn      // of a list
	connCount     int
	acceptedCount uint64

	// These are used only with several loops: see selectLoop.
	localLimit   int // the loop keeps a connection while connCount is less than this
	imbalance    int // the closes in the previous period, at most maxImbalance
	peerOffset   int // selects the loop for the next comparison
	periodStart  clock.Instant
	periodCloses int

	_ cpu.CacheLinePad
}

func (h *connShard) addConn(c *conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c.next = h.head
	if c.next != nil {
		c.next.prev = c
	}
	h.head = c
	h.connCount++
	h.acceptedCount++
}

func (h *connShard) removeConn(c *conn) (isEmpty bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.prev != nil {
		c.prev.next = c.next
	} else {
		h.head = c.next
	}
	if c.next != nil {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
	h.connCount--
	h.periodCloses++
	return h.connCount == 0
}

// connShards has one shard for each loop of the dispatcher.
type connShards []connShard

// forEachLocked calls visit for each shard, and unlocks none before the end, so that the sums are consistent.
func (shards connShards) forEachLocked(visit func(*connShard)) {
	for i := range shards {
		shards[i].mu.Lock()
		defer shards[i].mu.Unlock()
		visit(&shards[i])
	}
}

func (shards connShards) sumStats() (stats Stats) {
	shards.forEachLocked(func(h *connShard) {
		stats.Conns += h.connCount
		stats.Accepted += h.acceptedCount
	})
	return stats
}

// selectLoop returns the loop for a connection that loop acceptorIndex has accepted. There must be several loops.
//
// Long-lived connections should be spread evenly, and short ones should stay where they are, which touches no other
// loop's memory. A new connection could be either. So a loop compares itself with each other loop in turn, and passes
// the connection on if its excess is more than it closed in the previous period, and so is likely to close in the next.
func (shards connShards) selectLoop(acceptorIndex int, now clock.Instant) int {
	own := &shards[acceptorIndex]
	own.mu.Lock()
	own.updatePeriod(now)
	if own.connCount < own.localLimit {
		own.mu.Unlock()
		return acceptorIndex
	}
	peerIndex := (acceptorIndex + 1 + own.peerOffset) % len(shards)
	own.mu.Unlock() // only forEachLocked may hold two
	peerCount := shards[peerIndex].getConnCount()
	own.mu.Lock()
	defer own.mu.Unlock()
	if own.connCount <= peerCount+own.imbalance {
		own.localLimit = peerCount + own.imbalance + 1
		peerIndex = acceptorIndex
	}
	own.peerOffset = (own.peerOffset + 1) % (len(shards) - 1)
	return peerIndex
}

// updatePeriod starts a new period, if the current one has ended. The caller must hold h.mu.
func (h *connShard) updatePeriod(now clock.Instant) {
	elapsed := now.Sub(h.periodStart)
	if elapsed < balancePeriod {
		return
	}
	h.imbalance = 0
	if elapsed < 2*balancePeriod {
		h.imbalance = min(h.periodCloses, maxImbalance)
	}
	h.periodStart, h.periodCloses, h.localLimit = now, 0, 0
}

func (h *connShard) getConnCount() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.connCount
}
