package net

import (
	"log/slog"
	stdnet "net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/poller"
)

// maxBatchBytes is the maximum memory that one batched read may fill.
const maxBatchBytes = 4 << 20

// inlineDatagramBytes is the Ethernet MTU. Datagrams up to this size are read in place, and larger ones are copied.
const inlineDatagramBytes = 1500

// A Datagram is one received message.
type Datagram struct {
	Data []byte
	// Truncated reports that Data is only the first DatagramServer.MaxMessageSize bytes.
	Truncated bool
	// From may be kept.
	From Peer

	task     func()         // bound once
	overflow *buffer.Buffer // holds Data if it does not fit in inline
	inline   [inlineDatagramBytes]byte
}

// Reply is d.From.Send.
func (d *Datagram) Reply(p []byte) error { return d.From.socket.send(&d.From.route, p) }

var datagramPool sync.Pool

func newDatagram() *Datagram {
	d, ok := datagramPool.Get().(*Datagram)
	if !ok {
		d = new(Datagram)
		d.task = d.serve
	}
	return d
}

func (d *Datagram) setReceived(s *datagramSocket, received *sys.Datagram) {
	d.Data, d.Truncated, d.From.socket, d.From.route = received.Data, received.Truncated, s, received.Route
	if len(received.Spill) > 0 {
		d.overflow = appendBuffers(nil, [][]byte{received.Data, received.Spill}, len(received.Data)+len(received.Spill))
		d.Data = d.overflow.B
	}
}

func (d *Datagram) serve() {
	s := d.From.socket
	defer s.finishHandler()
	s.server.Handler.ServeDatagram(d)
	d.overflow.Release()
	d.Data, d.From.socket, d.overflow = nil, nil, nil
	datagramPool.Put(d)
}

// finishHandler logs a panic itself, since a shared dispatcher has another logger.
func (s *datagramSocket) finishHandler() {
	if cause := recover(); cause != nil {
		s.server.logger().Error("net: handler panicked", "panic", cause, "stack", string(debug.Stack()))
	}
	s.releaseRef()
}

// A datagramSocket is the task that reads datagrams. Each datagram becomes a user task of its own, so that a
// handler which blocks delays no other.
type datagramSocket struct {
	watch dispatcher.Socket
	listen.Socket
	server      *DatagramServer
	maxSize     int
	maxInFlight int64
	wildcard    bool // it is bound to every address, so a reply must name its source
	connected   bool
	exclusive   bool // the server created it, so nothing else reads it
	unlinkOnce  func()
	warnings    throttle.Log
	closed      chan struct{}

	refCount      atomic.Int64 // datagrams in flight, and one for the task until it has drained
	readPaused    atomic.Bool  // the task stopped at maxInFlight
	drainDeadline atomic.Int64 // a clock.Instant; zero while it serves

	out datagramOutput

	// Only the task accesses the remaining fields.
	drained   bool
	reader    sys.Batch
	lastCount int
	spare     [sys.MaxDatagrams]*Datagram
	received  [sys.MaxDatagrams]sys.Datagram
	tasks     [sys.MaxDatagrams]func()
}

func newDatagramSocket(server *DatagramServer, sock listen.Socket, exclusive bool) *datagramSocket {
	s := &datagramSocket{
		Socket: sock, server: server, exclusive: exclusive, closed: make(chan struct{}), unlinkOnce: func() {},
		maxSize:     min(limit.ResolveCount(server.MaxMessageSize, 64<<10), maxBatchBytes),
		maxInFlight: int64(limit.ResolveCount(server.MaxInFlight, 4096)),
	}
	if sock.Unlink != nil {
		s.unlinkOnce = sync.OnceFunc(sock.Unlink)
	}
	s.out.flushTask = s.tryFlush
	s.refCount.Store(1)
	return s
}

func (s *datagramSocket) configure() error {
	_, err := unix.Getpeername(s.FD)
	s.connected = err == nil
	local, isUDP := s.Addr.(*stdnet.UDPAddr)
	s.wildcard = isUDP && !s.connected && local.IP.IsUnspecified()
	if !s.wildcard {
		return nil
	}
	name, err := unix.Getsockname(s.FD)
	if err != nil {
		return os.NewSyscallError("getsockname", err)
	}
	_, ipv6 := name.(*unix.SockaddrInet6)
	return sys.EnablePacketInfo(s.FD, ipv6)
}

func (s *datagramSocket) isUnix() bool {
	_, isUnix := s.Addr.(*stdnet.UnixAddr)
	return isUnix
}

func (s *datagramSocket) HandleEvent(poller.Ready) {
	if s.drained {
		return
	}
	// Either this run sees the capacity that a returning handler frees, or that handler sees readPaused.
	s.readPaused.Store(true)
	capacity := int(min(s.maxInFlight-(s.refCount.Load()-1), int64(min(sys.MaxDatagrams, maxBatchBytes/s.maxSize))))
	if capacity <= 0 {
		return
	}
	s.readPaused.Store(false)
	drainDeadline := clock.Instant(s.drainDeadline.Load())
	more := s.readBatch(min(capacity, 2*s.lastCount+4)) // preparing unused buffers also has a cost
	switch {
	case drainDeadline != 0 && (!more || clock.Now() > drainDeadline):
		s.drained = true
		s.releaseRef()
	case more:
		s.watch.Requeue()
	}
}

// readBatch posts a task for each of up to maxCount datagrams, and reports whether more may be waiting.
func (s *datagramSocket) readBatch(capacity int) (more bool) {
	// The kernel touches only the pages that it fills.
	memory := buffer.Get(capacity * s.maxSize)
	defer memory.Release()
	inlineBytes := min(inlineDatagramBytes, s.maxSize)
	for i := range capacity {
		if s.spare[i] == nil {
			s.spare[i] = newDatagram()
		}
		s.received[i].Data, s.received[i].Spill = s.spare[i].inline[:inlineBytes], memory.Available()[i*s.maxSize:][:s.maxSize-inlineBytes]
	}
	n, errno := s.reader.Receive(s.FD, s.received[:capacity], s.wildcard)
	for i, d := range s.spare[:n] {
		d.setReceived(s, &s.received[i])
		s.tasks[i], s.spare[i] = d.task, nil
	}
	s.lastCount = n
	s.refCount.Add(int64(n))
	s.watch.PostUserTasks(s.tasks[:n]...)
	switch {
	case errno == 0: // on a connected socket, an error may have ended the batch early
		return n == capacity || s.connected
	case errno == syscall.EAGAIN:
		return false
	case isPerPeerError(errno):
		return true
	default:
		s.logWarning("net: cannot read datagrams", s.Addr, errno)
		s.watch.SetAlarm(acceptRetryDelay)
		return false
	}
}

// isPerPeerError reports whether errno only indicates that an earlier datagram was not delivered.
func isPerPeerError(errno syscall.Errno) bool {
	return errno == syscall.ECONNREFUSED || errno == syscall.EMSGSIZE || isPerConnError(errno)
}

func (s *datagramSocket) logWarning(message string, addr stdnet.Addr, cause error) {
	s.warnings.Warn(s.server.logger(), message, slog.String("addr", addr.String()), slog.String("error", cause.Error()))
}

func (s *datagramSocket) releaseRef() {
	if s.refCount.Add(-1) == 0 {
		s.flushQueue()
		s.waitForUnixPeers()
		_ = s.watch.Close() // it may be closed already
	} else if s.readPaused.Load() && s.readPaused.Swap(false) {
		s.watch.Requeue()
	}
}

func (s *datagramSocket) drain() {
	s.unlinkOnce()
	deadline := clock.Now().Add(shutdownGrace)
	if s.rejectNewDatagrams() {
		deadline = clock.Never // the queue can only shrink
	}
	s.drainDeadline.CompareAndSwap(0, int64(deadline))
	s.watch.Requeue()
}

// rejectNewDatagrams makes sends to a unix socket fail, and reports whether it did. Senders treat a successful send
// as delivery. It skips a socket that the caller created, which may have other readers.
func (s *datagramSocket) rejectNewDatagrams() bool {
	if !s.isUnix() || !s.exclusive {
		return false
	}
	fd, ok := s.watch.Acquire()
	if !ok {
		return false
	}
	defer s.watch.Release()
	return sys.RejectNewDatagrams(fd)
}

func (s *datagramSocket) HandleClose() {
	s.unlinkOnce()
	s.server.dispatcherRef.Release(0)
	close(s.closed)
}
