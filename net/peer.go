package net

import (
	"errors"
	stdnet "net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	maxIPv4DatagramBytes = 65507
	maxIPv6DatagramBytes = 65527
	// At maxQueuedDatagrams or maxQueuedBytes, the sender flushes the queue instead of posting a system task.
	maxQueuedDatagrams = 2 * sys.MaxDatagrams
	maxQueuedBytes     = 64 << 10
)

var errUnnamedPeer = errors.New("the peer's socket has no name, so nothing can be sent to it")

// A Peer is the sender of a datagram. It is a comparable value that may be kept,
// and its methods are safe for concurrent use.
type Peer struct {
	socket *datagramSocket
	route  sys.Route
}

// AddrPort returns the address of a UDP peer, with no allocation and no zone. An
// IPv4 address is never mapped.
func (p Peer) AddrPort() netip.AddrPort {
	return netip.AddrPortFrom(p.route.Remote.Addr().Unmap(), p.route.Remote.Port())
}

// Addr returns a *net.UDPAddr or a *net.UnixAddr.
func (p Peer) Addr() stdnet.Addr {
	if !p.route.Remote.IsValid() {
		name, abstract := strings.CutPrefix(p.route.Path, "\x00")
		if abstract {
			name = "@" + name
		}
		return &stdnet.UnixAddr{Net: "unixgram", Name: name}
	}
	addr := stdnet.UDPAddrFromAddrPort(p.AddrPort())
	addr.Zone = getZoneName(p.route.Zone)
	return addr
}

// Send sends a copy of data to the peer, from the address that the peer sent to. The send is asynchronous and
// batched, so a failure at that point is only logged. Send blocks while the socket is full. For a unix peer that is
// not reading, about 3 MiB are queued for up to a minute, and further datagrams are dropped.
func (p Peer) Send(data []byte) error { return p.socket.send(&p.route, data) }

// datagramOutput batches datagrams, so that one system call sends several.
type datagramOutput struct {
	flushTask func() // bound once

	mu     sync.Mutex // guards queued
	queued datagramQueue

	sendMu  sync.Mutex // guards the remaining fields; locked before mu
	sending datagramQueue
	writer  sys.Batch
	unix    unixPeers
}

type datagramQueue struct {
	datagrams []sys.Datagram
	payloads  *buffer.Buffer // their payloads, concatenated
}

func (s *datagramSocket) send(to *sys.Route, data []byte) error {
	if s == nil {
		return newClosedError("write")
	}
	if err := s.validateSend(to, len(data)); err != nil {
		return &stdnet.OpError{Op: "write", Net: s.Addr.Network(), Addr: Peer{route: *to}.Addr(), Err: err}
	}
	if _, ok := s.watch.Acquire(); !ok {
		return newClosedError("write")
	}
	defer s.watch.Release()
	s.out.mu.Lock()
	q := &s.out.queued
	// Only the length of Data is valid until the flush, since payloads may be reallocated.
	q.payloads = q.payloads.Grow(len(data))
	q.payloads.B = append(q.payloads.B, data...)
	q.datagrams = append(q.datagrams, sys.Datagram{Route: *to, Data: q.payloads.B[:len(data)]})
	full := len(q.datagrams) >= maxQueuedDatagrams || len(q.payloads.B) >= maxQueuedBytes
	s.out.mu.Unlock()
	if full {
		s.flushQueue()
	} else {
		// The dispatcher batches system tasks by count and age, so each datagram posts its own.
		s.watch.PostSystemTask(s.out.flushTask)
	}
	return nil
}

func (s *datagramSocket) validateSend(to *sys.Route, size int) error {
	switch ip := to.Remote.Addr(); {
	case ip.IsValid() && size > maxIPv6DatagramBytes, ip.Unmap().Is4() && size > maxIPv4DatagramBytes:
		return os.NewSyscallError("sendmsg", syscall.EMSGSIZE)
	case !ip.IsValid() && to.Path == "" && !s.connected:
		return errUnnamedPeer
	default:
		return nil
	}
}

// tryFlush is the system task after a send. If sendMu is locked, its holder checks the queue again after unlocking.
func (s *datagramSocket) tryFlush() {
	for s.out.hasQueued() && s.out.sendMu.TryLock() {
		s.sendQueued()
		s.out.sendMu.Unlock()
	}
}

// flushQueue returns when all queued datagrams have been sent.
func (s *datagramSocket) flushQueue() {
	s.out.sendMu.Lock()
	s.sendQueued()
	s.out.sendMu.Unlock()
	s.tryFlush()
}

func (o *datagramOutput) hasQueued() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queued.datagrams) > 0
}

func (s *datagramSocket) sendQueued() {
	out := &s.out
	out.mu.Lock()
	out.sending, out.queued = out.queued, out.sending
	out.mu.Unlock()
	q := &out.sending
	for i, rest := 0, q.payloads.Bytes(); i < len(q.datagrams); i++ {
		d := &q.datagrams[i]
		d.Data, rest = rest[:len(d.Data)], rest[len(d.Data):]
		if s.connected {
			d.Route = sys.Route{}
		}
	}
	if fd, ok := s.watch.Acquire(); ok {
		if s.isUnix() && !s.connected {
			s.sendToUnixPeers(fd, q.datagrams)
		} else {
			s.sendDatagrams(fd, q.datagrams)
		}
		s.watch.Release()
	}
	q.datagrams = q.datagrams[:0]
	if cap(q.payloads.Bytes()) > maxQueuedBytes {
		q.payloads.Release()
		q.payloads = nil
	} else if q.payloads != nil {
		q.payloads.B = q.payloads.B[:0]
	}
}

// sendDatagrams returns how many datagrams it has sent or dropped. It stops early only at a named unix peer whose
// queue is full, since waiting for one peer would delay the others.
func (s *datagramSocket) sendDatagrams(fd int, datagrams []sys.Datagram) (done int) {
	var fullSince clock.Instant // zero unless the current datagram has found the socket full
	for retried := false; done < len(datagrams); {
		n, errno := s.out.writer.Send(fd, datagrams[done:])
		isFull := errno == syscall.EAGAIN || errno == syscall.ENOBUFS && s.isUnix()
		var err error
		switch {
		case errno == 0:
		case isFull && datagrams[done].Path != "":
			return done
		case isFull:
			if fullSince == 0 {
				fullSince = clock.Now()
			}
			err = s.waitWritable(fullSince)
		case isPerPeerError(errno) && s.connected && !retried:
			retried = true
			continue
		default:
			err = errno
		}
		switch {
		case errors.Is(err, ErrClosed):
			return len(datagrams)
		case err != nil:
			s.logUnsent(&datagrams[done], err)
			n = 1
		}
		if n > 0 {
			fullSince = 0
		}
		done, retried = done+n, false
	}
	return done
}

// waitWritable returns nil when a send is worth retrying. No event follows ENOBUFS, nor on
// gVisor the read of a connected unix peer, so it also returns at growing intervals.
func (s *datagramSocket) waitWritable(fullSince clock.Instant) error {
	elapsed := clock.Now().Sub(fullSince)
	if elapsed >= defaultWriteTimeout {
		return os.ErrDeadlineExceeded
	}
	err := s.watch.Wait(poller.Writable, min(max(elapsed, minRetryDelay), maxRetryDelay))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

func (s *datagramSocket) logUnsent(d *sys.Datagram, cause error) {
	s.logWarning("net: datagram not sent", Peer{route: d.Route}.Addr(), cause)
}
