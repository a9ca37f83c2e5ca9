package load

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A tlsTransport is the net.Conn under crypto/tls. The handshake does blocking I/O on fd, which blocks the
// generator. After it, Read and Write only use the in and out buffers.
type tlsTransport struct {
	net.Conn      // only Read and Write are called
	fd            int
	handshakeDone bool
	in, out       []byte
}

// errWouldBlock is a Temporary error, the only kind after which crypto/tls permits another Read.
var errWouldBlock error = &net.OpError{Op: "read", Err: unix.EAGAIN}

func (p *tlsTransport) Read(dst []byte) (int, error) {
	if !p.handshakeDone {
		n, err := retryOnEINTR(func() (int, error) { return unix.Read(p.fd, dst) })
		if n == 0 {
			return 0, io.EOF
		}
		return max(n, 0), os.NewSyscallError("read", err)
	}
	if len(p.in) == 0 {
		return 0, errWouldBlock
	}
	n := copy(dst, p.in)
	p.in = p.in[n:]
	return n, nil
}

func (p *tlsTransport) Write(record []byte) (int, error) {
	if !p.handshakeDone {
		return len(record), sendAll(p.fd, record)
	}
	p.out = append(p.out, record...)
	return len(record), nil
}

type tlsClient struct {
	conn      *tls.Conn
	transport tlsTransport
	plaintext [16 << 10]byte
}

// startTLS performs the client handshake on fd, which must be a blocking socket.
func startTLS(fd int, config *tls.Config, requiresHTTP2 bool) (*tlsClient, error) {
	if requiresHTTP2 {
		config = config.Clone()
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	c := &tlsClient{transport: tlsTransport{fd: fd}}
	c.conn = tls.Client(&c.transport, config)
	err := setIOTimeouts(fd)
	if err == nil {
		err = c.conn.Handshake()
	}
	if err == nil && requiresHTTP2 && c.conn.ConnectionState().NegotiatedProtocol != "h2" {
		err = fmt.Errorf("the server selected the ALPN protocol %q, not h2", c.conn.ConnectionState().NegotiatedProtocol)
	}
	c.transport.handshakeDone = true
	return c, err
}

func (c *tlsClient) encrypt(request []byte) []byte {
	c.transport.out = c.transport.out[:0]
	_, _ = c.conn.Write(request) // after an error, the request times out
	return c.transport.out
}

// decrypt passes the plaintext of input to consume, until that reports completion or an error.
func (c *tlsClient) decrypt(input []byte, consume func([]byte) (bool, error)) (complete bool, err error) {
	for c.transport.in = input; !complete && err == nil; {
		var n int
		n, err = c.conn.Read(c.plaintext[:])
		switch {
		case n > 0:
			complete, err = consume(c.plaintext[:n])
		case errors.Is(err, io.EOF):
			return consume(nil)
		case errors.Is(err, errWouldBlock):
			return false, nil
		}
	}
	return complete, err
}
