// Package listen makes listening sockets, for the servers and for package lifecycle.
package listen

import (
	"context"
	"crypto/tls"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

// A Socket is a bound descriptor that is in no poller.
type Socket struct {
	FD   int
	Addr net.Addr
	// Unlink removes its socket file. It may be nil.
	Unlink func()
}

// Discard closes a socket that will not be served.
func (s Socket) Discard() {
	if s.Unlink != nil {
		s.Unlink()
	}
	_ = unix.Close(s.FD) // the caller reports an earlier error
}

// Stream listens for connections. mode and group are for a unix socket's file.
func Stream(network, addr string, mode fs.FileMode, group string) (Socket, error) {
	if !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, network) {
		return Socket{}, fmt.Errorf(`net: cannot listen on network %q: use "tcp", "tcp4", "tcp6" or "unix"`, network)
	}
	if err := checkAddr(network, addr); err != nil {
		return Socket{}, err
	}
	if network == "unix" {
		return Unix(network, addr, mode, group)
	}
	return listenTCP(network, addr)
}

func listenTCP(network, addr string) (Socket, error) {
	// Multipath TCP is the standard package's default, and costs more for each connection.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), network, addr)
	if err != nil {
		return Socket{}, err
	}
	return OwnedListener{Listener: l}.TakeSocket()
}

// HasCertificate reports whether a server could complete a handshake with config.
func HasCertificate(config *tls.Config) bool {
	return len(config.Certificates) > 0 || config.GetCertificate != nil || config.GetConfigForClient != nil
}

// An OwnedListener is a listener that only the server that receives it uses or closes. A Baton
// server then need not watch for an external Close, which costs system calls.
type OwnedListener struct {
	net.Listener
	Barrier *AcceptBarrier // may be nil
}

// Accept is for a server that does not call TakeSocket. It blocks until Barrier is released.
func (l OwnedListener) Accept() (net.Conn, error) {
	if l.Barrier != nil {
		<-l.Barrier.MarkReady()
	}
	if !l.Barrier.IsOpen() {
		return nil, net.ErrClosed
	}
	return l.Listener.Accept()
}

// Listener returns s in the form that a server's Serve takes. Only its address works.
func (s Socket) Listener() net.Listener { return OwnedListener{Listener: fdListener{s}} }

// An fdListener carries a Socket to TakeSocket, without adding it to the runtime's poller.
type fdListener struct{ socket Socket }

func (l fdListener) Addr() net.Addr            { return l.socket.Addr }
func (l fdListener) Accept() (net.Conn, error) { return nil, os.ErrInvalid }
func (l fdListener) Close() error              { return os.ErrInvalid }

// TakeSocket closes l, which takes the socket out of the runtime's own poller, and returns a duplicate.
func (l OwnedListener) TakeSocket() (Socket, error) {
	if inner, ok := l.Listener.(fdListener); ok {
		return inner.socket, nil
	}
	defer l.Close()
	conn, ok := l.Listener.(syscall.Conn)
	if !ok {
		return Socket{}, os.ErrInvalid
	}
	fd, err := sys.Duplicate(conn)
	return Socket{FD: fd, Addr: l.Addr()}, err
}
