package net

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	stdnet "net"
	"slices"
	"sync"
	"syscall"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/dispatcherref"
	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A DatagramHandler handles a datagram. It may block, and runs for several at once.
// It borrows d and d.Data until it returns. A panic is logged.
type DatagramHandler interface {
	ServeDatagram(d *Datagram)
}

// DatagramHandlerFunc adapts a function to a DatagramHandler.
type DatagramHandlerFunc func(d *Datagram)

// ServeDatagram calls f.
func (f DatagramHandlerFunc) ServeDatagram(d *Datagram) { f(d) }

// A DatagramServer runs a handler for each datagram on UDP or unix datagram sockets. Only Handler must be set. For
// each limit, zero selects the default and a negative value disables it. Do not change the fields once it serves.
// Its methods are safe for concurrent use.
type DatagramServer struct {
	Handler DatagramHandler

	// Dispatcher runs the handlers. If nil, the server creates and closes its own.
	Dispatcher *dispatcher.Dispatcher
	// Logger receives panics and send failures. The default is slog.Default().
	Logger *slog.Logger

	// SocketMode is the mode of a unix socket's file. The default is 0660.
	SocketMode fs.FileMode
	// SocketGroup is the name or number of the group that owns that file.
	SocketGroup string

	// MaxMessageSize is the size at which a datagram is truncated. The default of 64 KiB
	// holds any UDP datagram, and the maximum is 4 MiB.
	MaxMessageSize int
	// MaxInFlight limits each socket's datagrams that are being handled. Further ones wait in
	// the kernel, which drops UDP once it is full. With 1 they are handled in order.
	// The default is 4,096.
	MaxInFlight int

	dispatcherRef dispatcherref.Ref

	mu      sync.Mutex // guards the remaining fields
	stopped bool
	sockets map[*datagramSocket]struct{}
}

// ListenAndServe serves addr until Shutdown or Close, after which it returns
// ErrServerClosed. network is "udp", "udp4", "udp6" or "unixgram". A unix socket's
// file is treated as by Server.ListenAndServe.
func (s *DatagramServer) ListenAndServe(network, addr string) error {
	switch network {
	case "udp", "udp4", "udp6":
		conn, err := stdnet.ListenPacket(network, addr)
		if err != nil {
			return err
		}
		sock, err := duplicatePacketConn(conn)
		// Closing conn takes the socket out of the runtime's own poller.
		err = errors.Join(err, conn.Close())
		if err != nil {
			return err
		}
		// A burst must fit while the server is busy. The kernel lowers this to its maximum.
		_ = syscall.SetsockoptInt(sock.FD, syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<20)
		return s.serve(sock, true)
	case "unixgram":
		sock, err := listen.Unix(network, addr, s.SocketMode, s.SocketGroup)
		if err != nil {
			return err
		}
		// On Linux, replies that peers have not read count against this socket.
		_ = syscall.SetsockoptInt(sock.FD, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4<<20)
		return s.serve(sock, true)
	default:
		return fmt.Errorf(`net: cannot listen for datagrams on network %q: use "udp", "udp4", "udp6" or "unixgram"`, network)
	}
}

// Serve is ListenAndServe on a socket that the caller created, which must be a *net.UDPConn,
// or a *net.UnixConn for datagrams. It may be connected, or have joined a group. The
// caller may continue to write to it, but only Shutdown or Close ends Serve, which closes conn.
func (s *DatagramServer) Serve(conn stdnet.PacketConn) error {
	defer conn.Close()
	sock, err := duplicatePacketConn(conn)
	if err != nil {
		return err
	}
	return s.serve(sock, false)
}

func duplicatePacketConn(conn stdnet.PacketConn) (sock listen.Socket, err error) {
	sock.Addr = conn.LocalAddr()
	switch conn.(type) {
	case *stdnet.UDPConn, *stdnet.UnixConn:
		err = sys.WithDescriptor(conn.(syscall.Conn), func(fd int) error {
			if socketType, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_TYPE); socketType != syscall.SOCK_DGRAM {
				return errors.New("net: Serve requires a datagram socket, not a stream socket")
			}
			return nil
		})
	default:
		err = fmt.Errorf("net: Serve takes a *net.UDPConn or *net.UnixConn, not %T, whose ReadFrom it would skip", conn)
	}
	if err == nil {
		sock.FD, err = sys.Duplicate(conn.(syscall.Conn))
	}
	return sock, err
}

func (s *DatagramServer) serve(sock listen.Socket, exclusive bool) error {
	d := newDatagramSocket(s, sock, exclusive)
	if err := s.start(d); err != nil {
		sock.Discard()
		return err
	}
	<-d.closed
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sockets, d)
	if !s.stopped {
		return &stdnet.OpError{Op: "read", Net: sock.Addr.Network(), Addr: sock.Addr, Err: errDispatcherClosed}
	}
	return ErrServerClosed
}

func (s *DatagramServer) start(d *datagramSocket) error {
	if s.Handler == nil {
		return errors.New("net: DatagramServer.Handler is nil")
	}
	if err := d.configure(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return ErrServerClosed
	}
	active, err := s.dispatcherRef.Acquire(s.Dispatcher, s.Logger)
	if err != nil {
		return err
	}
	err = active.Watch(&d.watch.Watch, d.FD, d)
	if err != nil {
		s.dispatcherRef.Release(0)
		return err
	}
	if _, ok := d.watch.Acquire(); ok {
		d.watch.SetInterest(poller.Readable) // each datagram that is sent raises a writable event
		d.watch.Release()
	}
	if s.sockets == nil {
		s.sockets = make(map[*datagramSocket]struct{})
	}
	s.sockets[d] = struct{}{}
	return nil
}

func (s *DatagramServer) logger() *slog.Logger { return cmp.Or(s.Logger, slog.Default()) }

func (s *DatagramServer) markStopped() []*datagramSocket {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	return slices.Collect(maps.Keys(s.sockets))
}

// Shutdown handles the datagrams that have arrived, and reads for 1 s at most if more keep arriving. It returns
// when the handlers have returned and their replies are sent. If ctx ends first it returns ctx.Err(), and the
// shutdown continues until it completes or Close is called.
//
// On Linux, a unix socket of ListenAndServe fails further sends with EPIPE, and every
// datagram that it has accepted is handled.
func (s *DatagramServer) Shutdown(ctx context.Context) error {
	sockets := s.markStopped()
	for _, d := range sockets {
		d.drain()
	}
	for _, d := range sockets {
		select {
		case <-d.closed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close closes the sockets at once. It does not wait for handlers.
func (s *DatagramServer) Close() error {
	for _, d := range s.markStopped() {
		d.unlinkOnce()
		_ = d.watch.Close() // it may be closed already
	}
	s.dispatcherRef.Close()
	return nil
}
