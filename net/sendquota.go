package net

import (
	"maps"

	"github.com/baton/baton/internal/sys"
)

// maxTrackedPeers is the size of bytesByPeer above which drained peers are pruned.
const maxTrackedPeers = 4096

// A sendQuota divides the send buffer of a unix datagram socket among its peers. Linux counts every datagram that a
// peer has not read against that buffer, so one peer that never reads could fill it.
//
// The first quarter has no quota. Beyond it, a peer may use a quarter of the remaining capacity, and then no more
// until the kernel reports that it has read everything. Only sock_diag reports that: the buffer's usage does not say
// which peer has read. It is queried only while a peer has exhausted its quota, or thousands of peers hold one.
type sendQuota struct {
	usedBytes, capacityBytes int            // usedBytes may be too high until the next refreshUsage
	bytesByPeer              map[string]int // what each peer used beyond the first quarter, and may not have read
}

// estimateCost returns an approximate upper bound of the bytes that the kernel counts for d.
func estimateCost(d *sys.Datagram) int { return 2*len(d.Data) + 1024 }

func (q *sendQuota) isLow() bool { return q.usedBytes >= q.capacityBytes/4 }

// refreshUsage queries the send buffer's usage, unless the estimate shows enough capacity.
func (q *sendQuota) refreshUsage(fd int) {
	if !q.isLow() {
		return
	}
	q.usedBytes, q.capacityBytes = sys.GetSendBufferUsage(fd)
	if !q.isLow() {
		q.bytesByPeer = nil
	} else if len(q.bytesByPeer) > maxTrackedPeers {
		q.pruneDrainedPeers()
		if len(q.bytesByPeer) > maxTrackedPeers/2 {
			q.bytesByPeer = nil // with this many peers, no single one has filled the buffer
		}
	}
}

func (q *sendQuota) isExhausted(peer string) bool {
	peerBytes := q.bytesByPeer[peer]
	return peerBytes > 0 && peerBytes >= (q.capacityBytes-q.usedBytes)/4
}

// tryReserve reports whether d may be sent, and if so counts it.
func (q *sendQuota) tryReserve(d *sys.Datagram) bool {
	if q.isLow() {
		if q.isExhausted(d.Path) {
			return false
		}
		if q.bytesByPeer == nil {
			q.bytesByPeer = make(map[string]int)
		}
		q.bytesByPeer[d.Path] += estimateCost(d)
	}
	q.usedBytes += estimateCost(d)
	return true
}

// releaseBytes undoes tryReserve.
func (q *sendQuota) releaseBytes(d *sys.Datagram) {
	q.usedBytes -= estimateCost(d)
	if q.bytesByPeer[d.Path] > estimateCost(d) {
		q.bytesByPeer[d.Path] -= estimateCost(d)
	} else {
		delete(q.bytesByPeer, d.Path)
	}
}

// pruneDrainedPeers removes the peers that have read everything, and those that sock_diag does not list.
func (q *sendQuota) pruneDrainedPeers() {
	unread, _ := sys.ListSocketsWithInput()
	maps.DeleteFunc(q.bytesByPeer, func(peer string, _ int) bool { return !unread[peer] })
}
