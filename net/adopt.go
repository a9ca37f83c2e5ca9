package net

import (
	"errors"
	stdnet "net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
)

// Adopt returns a detached stream for c, like one that DialContext returns. It takes ownership of c, even if it
// fails. Dialer.KeepAlive does not apply.
//
// If c is exactly a *net.TCPConn or a *net.UnixConn, the stream takes over its socket, and c is closed at once, so
// its deadlines and methods no longer affect the connection. Any other connection gets two goroutines that call its
// Read and Write, and is closed once, after the stream.
func (d *Dialer) Adopt(c stdnet.Conn) (Stream, error) {
	if c == nil {
		return Stream{}, errors.New("net: Dialer.Adopt requires a connection, and c is nil")
	}
	config := d.resolveConfig(unknownAddr{})
	fd, b, err := adoptConn(c)
	if err != nil {
		_ = c.Close() // the first error is more specific
		return Stream{}, &stdnet.OpError{Op: "adopt", Net: "stream", Err: err}
	}
	if b != nil {
		config.bridge = b
		b.startCopying(nil)
	} else if addr := c.RemoteAddr(); addr != nil {
		config.addr = addr
	}
	config.tcp = b == nil && isTCPConn(c)
	stream, err := d.registerDetached(config, fd)
	if err != nil {
		return Stream{}, &stdnet.OpError{Op: "adopt", Net: "stream", Err: err}
	}
	return stream, nil
}

// registerDetached takes ownership of fd and of config.bridge.
func (d *Dialer) registerDetached(config *connConfig, fd int) (Stream, error) {
	active, err := d.dispatcherRef.Acquire(d.Dispatcher, d.Logger)
	if err != nil {
		config.discardSocket(fd)
		return Stream{}, err
	}
	c := newConn(config)
	c.flags.Or(flagDetached)
	stream := c.stream()
	if err := c.watch.RegisterLazily(active, fd, c); err != nil {
		c.closeUnregistered(fd)
		return stream, err
	}
	return stream, stream.Detach()
}

// NetConn returns the connection that a listener's Accept returned, or that was given to Dialer.Adopt, if the stream
// calls its Read and Write. Do not call those yourself. It returns nil if the stream has a socket of its own, or is
// closed.
func (s Stream) NetConn() stdnet.Conn {
	if _, ok := s.acquire(); !ok {
		return nil
	}
	defer s.c.watch.Release()
	if b := s.c.config.bridge; b != nil {
		return b.conn
	}
	return nil
}

// adoptConn returns a descriptor for c: either its own socket, after closing c, or the stream's end of a bridge,
// which the caller must start. After an error c is still open.
func adoptConn(c stdnet.Conn) (fd int, _ *bridge, err error) {
	switch c.(type) {
	case *stdnet.TCPConn, *stdnet.UnixConn:
		socket := c.(syscall.Conn)
		if sys.WithDescriptor(socket, prepareForRawCalls) != nil {
			break
		}
		fd, err = sys.Duplicate(socket)
		if err == nil {
			_ = c.Close() // this removes the socket from the runtime's poller, and fails only if it is closed already
		}
		return fd, nil, err
	}
	return newBridge(c)
}

// prepareForRawCalls makes fd non-blocking. It fails unless fd is a stream socket whose close cannot block.
func prepareForRawCalls(fd int) error {
	socketType, typeErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	linger, lingerErr := unix.GetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER)
	if typeErr != nil || lingerErr != nil || socketType != unix.SOCK_STREAM || linger.Onoff != 0 && linger.Linger > 0 {
		return errors.ErrUnsupported
	}
	return os.NewSyscallError("fcntl", unix.SetNonblock(fd, true))
}

func isTCPConn(c stdnet.Conn) bool {
	_, ok := c.(*stdnet.TCPConn)
	return ok
}
