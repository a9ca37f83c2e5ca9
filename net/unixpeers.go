package net

import (
	"bytes"
	"errors"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
)

const (
	// maxPendingBytes limits the memory queued for all of a socket's unix peers. Each peer may use a quarter of the
	// remainder.
	maxPendingBytes = 16 << 20
	// No event reports that a unix peer has capacity, so sends are retried with exponential back-off.
	minRetryDelay, maxRetryDelay = time.Millisecond, 100 * time.Millisecond
)

var errPeerNotReading = errors.New("the peer is not reading")

// unixPeers queues the datagrams of peers whose receive queues are full, so that they delay no other peer.
// datagramOutput.sendMu guards it.
type unixPeers struct {
	sendQuota
	pendingByPeer map[string]*peerQueue
	pendingBytes  int // the total in pendingByPeer
	retryDelay    time.Duration
	retryAt       clock.Instant
	timer         *time.Timer
}

type peerQueue struct {
	datagrams     []sys.Datagram
	memoryBytes   int
	stallDeadline clock.Instant
}

func estimateMemory(d *sys.Datagram) int { return len(d.Data) + 256 }

// sendToUnixPeers is sendDatagrams for a unix socket that is not connected.
func (s *datagramSocket) sendToUnixPeers(fd int, datagrams []sys.Datagram) {
	u := &s.out.unix
	u.refreshUsage(fd)
	if len(u.pendingByPeer) > 0 && clock.Now() >= u.retryAt {
		s.retryUnixPeers(fd)
	}
	for {
		datagrams = s.trySend(fd, datagrams, nil)
		if len(datagrams) == 0 {
			return
		}
		s.enqueueForPeer(datagrams[0])
		datagrams = datagrams[1:]
	}
}

// trySend sends datagrams until one must be queued, and returns the unsent ones. source is the queue that holds
// datagrams, or nil if they are new.
func (s *datagramSocket) trySend(fd int, datagrams []sys.Datagram, source *peerQueue) []sys.Datagram {
	u := &s.out.unix
	for {
		n := 0
		for n < min(len(datagrams), sys.MaxDatagrams) && u.pendingByPeer[datagrams[n].Path] == source && u.tryReserve(&datagrams[n]) {
			n++
		}
		done := s.sendDatagrams(fd, datagrams[:n])
		for i := done; i < n; i++ {
			u.releaseBytes(&datagrams[i])
		}
		datagrams = datagrams[done:]
		if done < sys.MaxDatagrams {
			return datagrams
		}
	}
}

func (s *datagramSocket) enqueueForPeer(d sys.Datagram) {
	u := &s.out.unix
	q := u.pendingByPeer[d.Path]
	if q != nil && q.memoryBytes >= (maxPendingBytes-u.pendingBytes)/4 || u.pendingBytes >= maxPendingBytes {
		s.logUnsent(&d, errPeerNotReading)
		return
	}
	if q == nil {
		if u.pendingByPeer == nil {
			u.pendingByPeer = make(map[string]*peerQueue)
		}
		q = &peerQueue{stallDeadline: clock.Now().Add(defaultWriteTimeout)}
		u.pendingByPeer[d.Path] = q
		if len(u.pendingByPeer) == 1 || u.retryDelay > minRetryDelay {
			s.scheduleRetry(minRetryDelay)
		}
	}
	d.Data = bytes.Clone(d.Data)
	q.datagrams, q.memoryBytes, u.pendingBytes = append(q.datagrams, d), q.memoryBytes+estimateMemory(&d), u.pendingBytes+estimateMemory(&d)
}

func (s *datagramSocket) scheduleRetry(delay time.Duration) {
	u := &s.out.unix
	u.retryDelay, u.retryAt = delay, clock.Now().Add(delay)
	if u.timer == nil {
		u.timer = time.AfterFunc(delay, s.flushQueue)
	} else {
		u.timer.Reset(delay)
	}
}

func (s *datagramSocket) retryUnixPeers(fd int) {
	u, now := &s.out.unix, clock.Now()
	for peer := range u.pendingByPeer {
		if u.isExhausted(peer) {
			u.pruneDrainedPeers()
			break
		}
	}
	next := min(2*u.retryDelay, maxRetryDelay)
	for peer, q := range u.pendingByPeer {
		unsent := s.trySend(fd, q.datagrams, q)
		if len(unsent) < len(q.datagrams) {
			q.stallDeadline, next = now.Add(defaultWriteTimeout), minRetryDelay
		} else if now >= q.stallDeadline {
			s.logUnsent(&unsent[0], errPeerNotReading)
			unsent = nil
		}
		for i := range len(q.datagrams) - len(unsent) {
			d := &q.datagrams[i]
			q.memoryBytes, u.pendingBytes, d.Data = q.memoryBytes-estimateMemory(d), u.pendingBytes-estimateMemory(d), nil
		}
		q.datagrams = unsent
		if len(unsent) == 0 {
			delete(u.pendingByPeer, peer)
		}
	}
	if len(u.pendingByPeer) > 0 {
		s.scheduleRetry(next)
	}
}

// waitForUnixPeers waits up to shutdownGrace for the queued datagrams to be sent, before the socket is closed.
func (s *datagramSocket) waitForUnixPeers() {
	for deadline := clock.Now().Add(shutdownGrace); s.hasPendingPeers(); time.Sleep(minRetryDelay) {
		if clock.Now() >= deadline {
			s.logWarning("net: datagram not sent", s.Addr, errPeerNotReading)
			return
		}
	}
}

func (s *datagramSocket) hasPendingPeers() bool {
	if _, open := s.watch.Acquire(); !open {
		return false
	}
	defer s.watch.Release()
	defer s.tryFlush() // for a flush that failed to lock sendMu
	s.out.sendMu.Lock()
	defer s.out.sendMu.Unlock()
	return len(s.out.unix.pendingByPeer) > 0
}
