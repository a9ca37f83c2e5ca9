package testbed

import (
	"errors"
	"net"
	"sync"
	"time"
)

// A timeoutConn gives each read and write a deadline of DefaultTimeout from its start, so that a
// long test does not depend on the machine's speed. A deadline that the test sets disables that for
// its direction.
type timeoutConn struct {
	Conn
	mu                                sync.Mutex // guards the two flags
	hasReadDeadline, hasWriteDeadline bool
}

// GetTCPConn returns the socket behind a connection from Dial or Accept, for its options.
func GetTCPConn(c net.Conn) *net.TCPConn { return c.(*timeoutConn).Conn.(*net.TCPConn) }

func (c *timeoutConn) Read(p []byte) (int, error) {
	c.renewDeadline(&c.hasReadDeadline, c.Conn.SetReadDeadline)
	return c.Conn.Read(p)
}

func (c *timeoutConn) Write(p []byte) (int, error) {
	c.renewDeadline(&c.hasWriteDeadline, c.Conn.SetWriteDeadline)
	return c.Conn.Write(p)
}

func (c *timeoutConn) renewDeadline(hasDeadline *bool, setDeadline func(time.Time) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !*hasDeadline {
		_ = setDeadline(time.Now().Add(DefaultTimeout)) // the Read or Write reports a closed connection
	}
}

func (c *timeoutConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasReadDeadline = true
	return c.Conn.SetReadDeadline(t)
}

func (c *timeoutConn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasWriteDeadline = true
	return c.Conn.SetWriteDeadline(t)
}

func (c *timeoutConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
