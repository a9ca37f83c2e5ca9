package load

import (
	"errors"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A Batch is a set of requests in a stopped server's listen backlog, one per connection.
type Batch struct {
	exchange *Exchange
	sockets
}

// QueueBatch opens n connections to addr and sends e.Request on each.
func QueueBatch(addr net.Addr, e *Exchange, n int) (*Batch, error) {
	b := &Batch{exchange: e}
	for range n {
		fd, err := dialAndSend(addr, e.Request)
		if err == nil {
			err = b.add(fd)
		}
		if err != nil {
			b.Close()
			return nil, err
		}
	}
	return b, nil
}

// Collect validates each response. It starts with the last connection, so that the server's CPU time does
// not include waking the generator for each of the others.
func (b *Batch) Collect() error {
	response := make([]byte, len(b.exchange.Response)+1)
	for _, fd := range slices.Backward(b.sockets) {
		n, err := readUntilEOF(fd, response)
		err = errors.Join(err, b.exchange.checkResponse(response[:n]))
		if err != nil {
			return err
		}
	}
	return nil
}

func readUntilEOF(fd int, p []byte) (total int, err error) {
	for total < len(p) {
		n, err := retryOnEINTR(func() (int, error) { return unix.Read(fd, p[total:]) })
		if n <= 0 {
			return total, os.NewSyscallError("read", err)
		}
		total += n
	}
	return total, nil
}
