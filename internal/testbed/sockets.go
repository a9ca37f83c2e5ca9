package testbed

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"
)

// NewShortTempDir returns a temporary directory whose path is short enough for a unix socket in it.
func NewShortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "baton")
	RequireNoError(t, err)
	t.Cleanup(func() { RequireNoError(t, os.RemoveAll(dir)) })
	return dir
}

// Listen returns a listener on loopback or on a new unix socket.
func Listen(t testing.TB, network string) net.Listener {
	t.Helper()
	addr := "127.0.0.1:0"
	switch network {
	case "unix":
		addr = filepath.Join(NewShortTempDir(t), "s.sock")
	case "tcp6":
		addr = "[::1]:0"
	}
	l, err := net.Listen(network, addr)
	if err != nil && network == "tcp6" {
		t.Skipf("no IPv6 on loopback: %v", err)
	}
	RequireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// FindFreeAddr returns an address on which nothing listens at the moment.
func FindFreeAddr(t testing.TB, network string) net.Addr {
	t.Helper()
	l := Listen(t, network)
	RequireNoError(t, l.Close())
	return l.Addr()
}

// ReserveRefusingAddr returns a TCP address that refuses connections until the test ends. Another test could
// listen on the result of FindFreeAddr. This is the local address of a connection, which keeps its port in use.
func ReserveRefusingAddr(t testing.TB) net.Addr {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	c, err := dialer.Dial("tcp", Listen(t, "tcp").Addr().String())
	RequireNoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c.LocalAddr()
}

// ClampToBacklog returns n, or fewer where a listener's backlog is too short for n clients.
func ClampToBacklog(n int) int {
	if runtime.GOOS != "linux" {
		return min(n, 120)
	}
	return n
}

// A Conn is a client's end of a TCP or unix connection.
type Conn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// Dial connects to addr. Each read and write times out after DefaultTimeout. The connection closes
// when the test ends.
func Dial(t testing.TB, addr net.Addr) Conn {
	t.Helper()
	c, err := net.Dial(addr.Network(), addr.String())
	RequireNoError(t, err)
	return wrapConn(t, c)
}

// Accept is Dial for the server's end. It waits at most DefaultTimeout for a client.
func Accept(t testing.TB, l net.Listener) Conn {
	t.Helper()
	RequireNoError(t, l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(DefaultTimeout)))
	c, err := l.Accept()
	RequireNoError(t, err)
	return wrapConn(t, c)
}

func wrapConn(t testing.TB, c net.Conn) Conn {
	t.Helper()
	t.Cleanup(func() { _ = c.Close() })
	return &timeoutConn{Conn: c.(Conn)}
}

// WaitForListener waits until addr accepts connections.
func WaitForListener(t testing.TB, addr net.Addr) {
	t.Helper()
	WaitUntil(t, addr.String()+" listens", func() bool {
		c, err := net.Dial(addr.Network(), addr.String())
		return err == nil && c.Close() == nil
	})
}

// Send writes all of data.
func Send[T string | []byte](t testing.TB, w io.Writer, data T) {
	t.Helper()
	_, err := w.Write([]byte(data))
	RequireNoError(t, err)
}

// Expect reads len(expected) bytes, which must equal expected.
func Expect[T string | []byte](t testing.TB, r io.Reader, expected T) {
	t.Helper()
	got := make([]byte, len(expected))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != string(expected) {
		t.Fatalf("read %d bytes %.60q with error %v; expected %d bytes %.60q", n, got[:n], err, len(expected), expected)
	}
}

// ExpectEOF requires a clean end of input, with nothing before it.
func ExpectEOF(t testing.TB, r io.Reader) {
	t.Helper()
	if rest, err := io.ReadAll(r); err != nil || len(rest) > 0 {
		t.Fatalf("read %.60q with error %v; expected EOF", rest, err)
	}
}

// ExpectReset reads to the end, which must be a reset.
func ExpectReset(t testing.TB, r io.Reader) {
	t.Helper()
	if _, err := io.Copy(io.Discard, r); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the input ended with error %v; expected a reset", err)
	}
}

// ExpectClosed reads to the end, which may be clean or a reset.
func ExpectClosed(t testing.TB, r io.Reader) {
	t.Helper()
	if _, err := io.Copy(io.Discard, r); err != nil && !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the input ended with error %v; expected EOF or a reset", err)
	}
}

// A Server is what Baton's servers have in common.
type Server interface {
	Serve(net.Listener) error
	Close() error
}

// Serve runs s on a new listener until the test ends, and returns its address.
func Serve(t testing.TB, network string, s Server) net.Addr {
	t.Helper()
	return ServeOn(t, Listen(t, network), s)
}

// ServeOn is Serve on a listener that may have clients waiting already.
func ServeOn(t testing.TB, l net.Listener, s Server) net.Addr {
	t.Helper()
	returned := make(chan error, 1)
	go func() { returned <- s.Serve(l) }()
	t.Cleanup(func() {
		RequireNoError(t, s.Close())
		if Receive(t, returned, "Serve to return") == nil {
			t.Error("Serve returned nil")
		}
	})
	return l.Addr()
}

// NewOwnedSocketPair returns a non-blocking descriptor, which the caller must
// close, and the other end of its connection.
func NewOwnedSocketPair(t testing.TB) (fd int, peer Conn) {
	t.Helper()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	RequireNoError(t, err)
	syscall.CloseOnExec(ends[0])
	RequireNoError(t, syscall.SetNonblock(ends[0], true))
	file := os.NewFile(uintptr(ends[1]), "peer")
	defer file.Close()
	c, err := net.FileConn(file)
	RequireNoError(t, err)
	return ends[0], wrapConn(t, c)
}

// NewSocketPair is NewOwnedSocketPair with a descriptor that closes when the test ends.
func NewSocketPair(t testing.TB) (fd int, peer Conn) {
	t.Helper()
	fd, peer = NewOwnedSocketPair(t)
	t.Cleanup(func() { RequireNoError(t, syscall.Close(fd)) })
	return fd, peer
}

// StartStubServer serves each connection to a new listener with serve, and then closes it.
func StartStubServer(t testing.TB, network string, serve func(c Conn)) net.Addr {
	t.Helper()
	l := Listen(t, network)
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			stop := context.AfterFunc(t.Context(), func() { _ = c.Close() })
			go func() {
				defer stop()
				defer c.Close()
				serve(c.(Conn))
			}()
		}
	}()
	return l.Addr()
}
