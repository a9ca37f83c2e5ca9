package load

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/internal/http1"
)

// KeepAliveConns is a set of persistent connections, on either the client or the server side.
type KeepAliveConns struct {
	sockets
	input  []byte
	parser http1.ResponseParser
}

// Connect opens n connections to addr.
func Connect(addr net.Addr, n int) (*KeepAliveConns, error) {
	k := new(KeepAliveConns)
	for range n {
		fd, err := dial(addr, 0)
		if err == nil {
			err = k.add(fd)
		}
		if err != nil {
			k.Close()
			return nil, err
		}
	}
	return k, nil
}

// Accept accepts connections from l until n of them have each sent a request.
func Accept(l *net.TCPListener, n int) (*KeepAliveConns, error) {
	k := new(KeepAliveConns)
	for len(k.sockets) < n {
		if err := k.acceptOne(l); err != nil {
			k.Close()
			return nil, err
		}
	}
	return k, nil
}

func (k *KeepAliveConns) acceptOne(l *net.TCPListener) error {
	conn, err := l.AcceptTCP()
	if err != nil {
		return err
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return err
	}
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = errors.Join(k.add(fd), unix.SetNonblock(fd, false))
	if err == nil {
		err = k.readRequest(fd)
	}
	if errors.Is(err, io.EOF) { // a readiness probe, which sends no request
		k.sockets = k.sockets[:len(k.sockets)-1]
		return unix.Close(fd)
	}
	return err
}

// Send writes message on each connection.
func (k *KeepAliveConns) Send(message []byte) error {
	for _, fd := range k.sockets {
		if err := sendAll(fd, message); err != nil {
			return err
		}
	}
	return nil
}

// readMore appends one read to k.input.
func (k *KeepAliveConns) readMore(fd int) error {
	k.input = slices.Grow(k.input, 256<<10)
	n, err := retryOnEINTR(func() (int, error) { return unix.Read(fd, k.input[len(k.input):cap(k.input)]) })
	if n == 0 {
		return io.EOF
	}
	k.input = k.input[:len(k.input)+max(n, 0)]
	return os.NewSyscallError("read", err)
}

// ReadResponses checks that each connection receives an HTTP response with status 200 and body.
func (k *KeepAliveConns) ReadResponses(body []byte) error {
	return k.validateResponses(HTTPExpectation{Status: http.StatusOK, Body: body}.NewValidator())
}

// ExpectBytes checks that each connection receives exactly response.
func (k *KeepAliveConns) ExpectBytes(response []byte) error {
	return k.validateResponses(NewExactValidatorFactory(response, false)())
}

// validateResponses starts with the last connection, as Batch.Collect does.
func (k *KeepAliveConns) validateResponses(validator Validator) (err error) {
	for _, fd := range slices.Backward(k.sockets) {
		for complete := false; !complete && err == nil; {
			k.input = k.input[:0]
			err = k.readMore(fd)
			if err == nil {
				complete, err = validator.Consume(k.input)
			}
		}
	}
	return err
}

// ReadRequests checks that each connection receives one HTTP request.
func (k *KeepAliveConns) ReadRequests() error {
	for _, fd := range slices.Backward(k.sockets) {
		if err := k.readRequest(fd); err != nil {
			return err
		}
	}
	return nil
}

func (k *KeepAliveConns) readRequest(fd int) error {
	k.input = k.input[:0]
	for {
		if err := k.readMore(fd); err != nil {
			return err
		}
		if err := k.parser.ParseRequest(k.input); !errors.Is(err, http1.ErrIncomplete) {
			return err
		}
	}
}
