package net

import (
	"cmp"
	"context"
	"errors"
	stdnet "net"
	"os"
	"reflect"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

// A connectAttempt is a stream's handler until its connect has completed or failed.
type connectAttempt struct {
	ctx        context.Context
	done       func(Stream, error)
	err        error
	stopCancel func() bool // stops ctx from closing the stream
}

// connect makes one attempt, and calls done exactly once.
func (d *Dialer) connect(ctx context.Context, addr stdnet.Addr, done func(Stream, error)) {
	config := d.resolveConfig(addr)
	if ctx.Err() != nil {
		done(Stream{}, context.Cause(ctx))
		return
	}
	fd, err := config.startConnect()
	if err != nil {
		done(Stream{}, err)
		return
	}
	active, err := d.dispatcherRef.Acquire(d.Dispatcher, d.Logger)
	if err != nil {
		sys.Close(fd)
		done(Stream{}, err)
		return
	}
	c, attempt := newConn(config), &connectAttempt{ctx: ctx, done: done}
	c.stage, c.handler = stageConnect, attempt
	if c.watch.RegisterConnecting(active, fd, c) != nil {
		c.closeUnregistered(fd)
	}
}

func (config *connConfig) startConnect() (fd int, err error) {
	family, remote := toSockaddr(config.addr)
	fd, err = sys.Socket(family, unix.SOCK_STREAM)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if config.tcp {
		err = config.setTCPOptions(fd)
	}
	if err == nil {
		err = os.NewSyscallError("connect", unix.Connect(fd, remote))
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EINTR) {
		sys.Close(fd)
		return -1, err
	}
	return fd, nil
}

func toSockaddr(addr stdnet.Addr) (family int, remote unix.Sockaddr) {
	tcp, ok := addr.(*stdnet.TCPAddr)
	if !ok {
		return unix.AF_UNIX, &unix.SockaddrUnix{Name: addr.String()}
	}
	if ip := tcp.IP.To4(); ip != nil {
		return unix.AF_INET, &unix.SockaddrInet4{Port: tcp.Port, Addr: [4]byte(ip)}
	}
	zone, _ := strconv.Atoi(tcp.Zone)
	if tcp.Zone != "" {
		if device, err := stdnet.InterfaceByName(tcp.Zone); err == nil {
			zone = device.Index
		}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: tcp.Port, Addr: [16]byte(tcp.IP), ZoneId: uint32(zone)}
}

// checkConnect is the task's run in stageConnect.
func (c *conn) checkConnect() {
	attempt := c.handler.(*connectAttempt)
	fd, ok := c.watch.Acquire()
	if !ok {
		return
	}
	connected, err := isConnected(fd)
	if err == nil && !connected {
		if attempt.stopCancel == nil {
			attempt.stopCancel = context.AfterFunc(attempt.ctx, c.stream().closeNow)
		}
		err = c.watch.Arm(poller.Writable)
	}
	attempt.err = err
	if err != nil {
		_ = c.watch.Close() // the context may have closed it
	}
	// If the context has ended meanwhile, it is closing the stream.
	connected = connected && (attempt.stopCancel == nil || attempt.stopCancel())
	if connected {
		c.stage, c.handler = stageServe, nil
		c.flags.Or(flagDetached)
		c.watch.SetInterest(0)
		c.watch.SetWorkerLimitExempt(false)
	}
	c.watch.Release()
	if connected {
		attempt.done(c.stream(), nil)
	}
}

func isConnected(fd int) (bool, error) {
	errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if err == nil && errno != 0 {
		err = syscall.Errno(errno)
	}
	if err != nil {
		return false, os.NewSyscallError("connect", err)
	}
	// Events may be spurious, and only getpeername distinguishes a completed connect from a pending one.
	peer, peerErr := unix.Getpeername(fd)
	if peerErr == nil && isSelfConnect(fd, peer) {
		_ = sys.SetResetOnClose(fd, true) // or TIME_WAIT would keep the port from its server
		return false, os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	return peerErr == nil, nil
}

// isSelfConnect detects a TCP self-connect, which occurs when the kernel picks the closed local port that is being
// dialled as the source port.
func isSelfConnect(fd int, peer unix.Sockaddr) bool {
	if _, isUnix := peer.(*unix.SockaddrUnix); isUnix {
		return false
	}
	self, err := unix.Getsockname(fd)
	return err == nil && reflect.DeepEqual(self, peer)
}

func (*connectAttempt) ServeStream(Stream) error { return nil }

func (a *connectAttempt) HandleClose() {
	a.done(Stream{}, cmp.Or(a.err, context.Cause(a.ctx), errDispatcherClosed))
}
