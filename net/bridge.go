package net

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
)

const (
	// bridgeIdleBytes is the buffer that a bridge holds while its connection's Read blocks between messages.
	bridgeIdleBytes = 4 << 10
	// bridgeChunkBytes is the maximum size of one Read or Write. Each completed Write is progress for the timeouts.
	bridgeChunkBytes = 32 << 10
)

// A bridge connects a net.Conn that is not a kernel socket to a stream, through a socket pair. The stream uses its
// end like any socket, so readiness, back-pressure and timeouts need no second implementation. One goroutine copies
// in each direction, and the bridge carries what the pair cannot: errors, addresses, TLS state and the kind of close.
type bridge struct {
	conn   stdnet.Conn
	socket *os.File // the bridge's end of the pair, in the runtime's poller

	// addrs is an accepted connection's addresses, by addrSide. Its setup function looks them up once, because a
	// wrapper may block to read them from a header.
	addrs   atomic.Pointer[[2]stdnet.Addr]
	isReady atomic.Bool // the setup function of startCopying has succeeded

	isForwarding  atomic.Bool // copyInput is writing to the pair, which blocks until the stream reads
	input, output bridgeDirection
	closer        bridgeCloser
}

// A bridgeDirection is the state of one of the two copies.
type bridgeDirection struct {
	lastProgress atomic.Int64          // a clock.Instant
	err          atomic.Pointer[error] // why it ended, which is io.EOF for a clean end; set once
	done         chan struct{}         // closed after err is set
}

// recordEnd stores cause, unless the direction has ended already.
func (d *bridgeDirection) recordEnd(cause error) {
	if d.err.CompareAndSwap(nil, &cause) {
		close(d.done)
	}
}

// getError returns nil until the direction has ended.
func (d *bridgeDirection) getError() error {
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}

// The optional methods of a bridge's connection.
type (
	tlsHandshaker  interface{ HandshakeContext(context.Context) error }
	tlsStateGetter interface{ ConnectionState() tls.ConnectionState }
	writeCloser    interface{ CloseWrite() error }
)

// newBridge also returns the stream's end of the pair.
func newBridge(conn stdnet.Conn) (fd int, _ *bridge, err error) {
	fds, err := sys.NewSocketPair()
	if err != nil {
		return -1, nil, err
	}
	b := &bridge{conn: conn, socket: os.NewFile(uintptr(fds[1]), "bridge")}
	b.input.done, b.output.done = make(chan struct{}), make(chan struct{})
	b.closer.expedited, b.closer.done = make(chan struct{}), make(chan struct{})
	b.closer.serverClosed = make(chan struct{})
	return fds[0], b, nil
}

// startCopying starts the goroutines. If setup is not nil, it runs before the first Read, and its error ends the input.
func (b *bridge) startCopying(setup func() error) {
	go b.copyOutput()
	go func() {
		var err error
		if setup != nil {
			err = setup()
		}
		if err == nil {
			err = b.copyInput()
		}
		b.endInput(err)
	}()
}

// copyInput returns the error of conn.Read. During a graceful close or a wait for the peer it discards input, so
// that a peer which writes before it reads still receives the remaining output.
func (b *bridge) copyInput() (err error) {
	defer recoverAsError(&err)
	for size := bridgeIdleBytes; err == nil; {
		chunk := buffer.Get(size)
		var n int
		n, err = b.conn.Read(chunk.Available()[:size])
		if n > 0 {
			b.isForwarding.Store(true)
			_, _ = b.socket.Write(chunk.Available()[:n])
			b.input.recordProgress()
			b.isForwarding.Store(false)
		}
		chunk.Release()
		select {
		case <-b.closer.expedited:
			if !b.closer.waitsForPeer.Load() {
				return ErrClosed
			}
		default:
		}
		size = bridgeIdleBytes
		if n >= bridgeIdleBytes {
			size = bridgeChunkBytes
		}
	}
	return err
}

// endInput makes the stream's read fail with cause, after the input that has been copied.
func (b *bridge) endInput(cause error) {
	// The kernel reports a reset only once, and a Write may have consumed it.
	if writeErr := b.output.getError(); errors.Is(cause, io.EOF) && errors.Is(writeErr, syscall.ECONNRESET) {
		cause = writeErr
	}
	b.input.recordEnd(cause)
	b.shutdownSocket(unix.SHUT_WR)
}

func (b *bridge) shutdownSocket(how int) {
	_ = sys.WithDescriptor(b.socket, func(fd int) error { return sys.Shutdown(fd, how) }) // it fails after the close
}

func (b *bridge) copyOutput() {
	for chunk := b.receiveOutput(); chunk != nil; chunk = b.receiveOutput() {
		err := b.writeChunk(chunk.B)
		chunk.Release()
		if err != nil {
			b.failOutput(err)
			return
		}
		b.output.recordProgress()
	}
	if conn, ok := b.conn.(writeCloser); ok && !b.closer.hasBegun.Load() {
		b.setResetOnClose(false)
		_ = conn.CloseWrite() // it fails if the peer has disconnected, which Read reports
	}
	if b.closer.sendsInvalidRecord.Load() {
		if below := findConnBelowTLS(b.conn); below != nil {
			_, _ = below.Write(invalidRecord[:recordHeaderSize]) // it fails if the peer has disconnected
		}
	}
	b.output.recordEnd(io.EOF)
}

func (b *bridge) writeChunk(p []byte) (err error) {
	defer recoverAsError(&err)
	n, err := b.conn.Write(p)
	if err == nil && n < len(p) || errors.Is(err, io.EOF) {
		return io.ErrShortWrite
	}
	return err
}

// receiveOutput waits for the stream's next output, without holding a buffer. It returns nil at the end.
func (b *bridge) receiveOutput() (chunk *buffer.Buffer) {
	raw, err := b.socket.SyscallConn()
	if err != nil {
		return nil
	}
	_ = raw.Read(func(fd uintptr) bool { // it fails after the close
		chunk = buffer.Get(bridgeChunkBytes)
		n, errno := sys.Recv(int(fd), chunk.Available()[:bridgeChunkBytes])
		chunk.Extend(n)
		if n == 0 {
			chunk.Release()
			chunk = nil
		}
		return errno != syscall.EAGAIN
	})
	return chunk
}

// failOutput makes the stream's writes fail with cause. The failed write has already succeeded for the stream, which
// may now wait for a reply, so its reads fail too, once no more input arrives.
func (b *bridge) failOutput(cause error) {
	b.output.recordEnd(cause)
	b.shutdownSocket(unix.SHUT_RD)
	_, _ = io.Copy(io.Discard, b.socket) // this wakes a writer that waits for capacity
	for {
		wasForwarding := b.isForwarding.Load()
		if b.input.waitUntilStalled(b.input.done, nil, bridgeGrace) {
			return
		}
		if !wasForwarding && !b.isForwarding.Load() { // back-pressure is not a stall
			b.endInput(cause)
			return
		}
	}
}

// translateError replaces an error of the socket pair with the error of conn that caused it.
func (b *bridge) translateError(err error) error {
	cause := b.output.getError()
	if errors.Is(err, syscall.EPIPE) && cause != nil && !errors.Is(cause, io.EOF) {
		return cause
	}
	return err
}

// getTLSState returns nil unless conn uses TLS.
func (b *bridge) getTLSState() *tls.ConnectionState {
	if conn, ok := b.conn.(tlsStateGetter); ok {
		return new(conn.ConnectionState())
	}
	return nil
}

// canHalfClose reports whether the peer observes a shutdown of the stream's write side.
func (config *connConfig) canHalfClose() bool {
	if config.bridge == nil {
		return true
	}
	_, ok := config.bridge.conn.(writeCloser)
	return ok
}
