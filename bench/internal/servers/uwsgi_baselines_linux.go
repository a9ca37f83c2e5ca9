package servers

import (
	"errors"
	"net"
	"sync"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/internal/uwsgiwire"
)

// The Go baselines use Baton's decoder, so that the comparison excludes parsing. They send this precomputed
// response and set no deadline, which favours them.
var uwsgiResponse = []byte(UWSGIResponse)

// runAcceptLoop is the conventional server on the standard net package: a goroutine for each connection.
func runAcceptLoop(network, addr string, serve func(net.Conn)) error {
	l, err := net.Listen(network, addr)
	for err == nil {
		var conn net.Conn
		conn, err = l.Accept()
		if err == nil {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}
	return err
}

func newStdUWSGI(work func()) child.ServeFunc {
	buffers := sync.Pool{New: func() any { return new([4096]byte) }}
	serve := func(conn net.Conn) {
		buf := buffers.Get().(*[4096]byte)
		defer buffers.Put(buf)
		for receivedBytes := 0; receivedBytes < len(buf); {
			n, err := conn.Read(buf[receivedBytes:])
			if err != nil {
				return
			}
			receivedBytes += n
			_, err = uwsgiwire.Decode(buf[:receivedBytes])
			if err == nil {
				work()
				_, _ = conn.Write(uwsgiResponse)
			}
			if !errors.Is(err, uwsgiwire.ErrIncomplete) {
				return
			}
		}
	}
	return func(network, addr string) error { return runAcceptLoop(network, addr, serve) }
}

type gnetUWSGI struct{ gnet.BuiltinEventEngine }

func (*gnetUWSGI) OnTraffic(c gnet.Conn) gnet.Action {
	input, _ := c.Peek(-1)
	_, err := uwsgiwire.Decode(input)
	if errors.Is(err, uwsgiwire.ErrIncomplete) {
		return gnet.None
	}
	if err == nil {
		_, _ = c.Write(uwsgiResponse)
	}
	return gnet.Close
}

func serveGnetUWSGI(network, addr string) error { return runGnet(&gnetUWSGI{}, network, addr) }

func runGnet(h gnet.EventHandler, network, addr string) error {
	return gnet.Run(h, network+"://"+addr, gnet.WithMulticore(true), gnet.WithLogLevel(logging.ErrorLevel))
}
