package redisstore

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// A replyFault is what the proxy does with the reply to a request. The server executes the request in every
// case.
type replyFault int32

const (
	noFault         replyFault = iota
	closeConnection            // the connection is closed instead
	dropReplies                // the connection stays open, and all further replies are dropped
)

// A proxy forwards connections to a server, and injects reply faults.
type proxy struct {
	url         string
	target      atomic.Pointer[net.TCPAddr]   // where new connections go; nil closes them
	faultCounts [dropReplies + 1]atomic.Int64 // connections, by fault
}

// startProxy calls getFault with each chunk of request data that it forwards.
func startProxy(t *testing.T, server *net.TCPAddr, getFault func(request []byte) replyFault) *proxy {
	l := testbed.Listen(t, "tcp")
	p := &proxy{url: "redis://" + l.Addr().String() + "?write_timeout=500ms"} // so that a connection without replies soon times out
	p.setTarget(server)
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go p.relay(client, p.target.Load(), getFault)
		}
	}()
	return p
}

func deliverAll([]byte) replyFault { return noFault }

// setTarget moves the proxy's address to another server, and leaves open connections as they are.
func (p *proxy) setTarget(server *net.TCPAddr) { p.target.Store(server) }

func (p *proxy) relay(client net.Conn, addr *net.TCPAddr, getFault func([]byte) replyFault) {
	defer client.Close()
	if addr == nil {
		return
	}
	server, err := net.Dial(addr.Network(), addr.String())
	if err != nil {
		return
	}
	defer server.Close()
	var fault atomic.Int32
	go func() {
		defer server.Close()
		_, _ = io.Copy(writerFunc(func(request []byte) (int, error) {
			fault.CompareAndSwap(int32(noFault), int32(getFault(request)))
			return server.Write(request)
		}), client)
	}()
	count := sync.OnceFunc(func() { p.faultCounts[fault.Load()].Add(1) })
	_, _ = io.Copy(writerFunc(func(reply []byte) (int, error) {
		switch replyFault(fault.Load()) {
		case closeConnection:
			count()
			return 0, net.ErrClosed
		case dropReplies:
			count()
			return len(reply), nil
		default:
			return client.Write(reply)
		}
	}), server)
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }
