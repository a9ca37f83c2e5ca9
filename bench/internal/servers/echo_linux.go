package servers

import (
	"context"
	stdnet "net"
	"runtime"
	"strconv"

	"github.com/cloudwego/netpoll"
	"github.com/lesismal/nbio"
	nbiolog "github.com/lesismal/nbio/logging"
	"github.com/panjf2000/gnet/v2"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/net"
)

// newBatonEcho uses the server's default dispatcher if loops is 0, and otherwise one with that many loops.
func newBatonEcho(loops int) child.ServeFunc {
	return func(network, addr string) (err error) {
		server := &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			input, _ := s.Pending()
			s.Discard(len(input))
			return s.WriteLater(input)
		})}
		if loops > 0 {
			server.Dispatcher, err = dispatcher.New(&dispatcher.Options{Loops: loops})
			if err != nil {
				return err
			}
		}
		return server.ListenAndServe(network, addr)
	}
}

func serveBatonUDP(network, addr string) error {
	return (&net.DatagramServer{Handler: net.DatagramHandlerFunc(func(d *net.Datagram) { _ = d.Reply(d.Data) })}).ListenAndServe(network, addr)
}

type gnetEcho struct{ gnet.BuiltinEventEngine }

func (*gnetEcho) OnTraffic(c gnet.Conn) gnet.Action {
	input, _ := c.Next(-1)
	_, _ = c.Write(input)
	return gnet.None
}

func serveGnetEcho(network, addr string) error { return runGnet(&gnetEcho{}, network, addr) }

// serveNetpollEcho uses netpoll's zero-copy API.
func serveNetpollEcho(network, addr string) error {
	l, err := netpoll.CreateListener(network, addr)
	if err != nil {
		return err
	}
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error {
		r, w := c.Reader(), c.Writer()
		defer func() { _ = r.Release() }()
		input, err := r.Next(r.Len())
		if err == nil {
			_, err = w.WriteBinary(input)
		}
		if err != nil {
			return err
		}
		return w.Flush()
	})
	if err != nil {
		return err
	}
	return loop.Serve(l)
}

func serveNbioEcho(network, addr string) error {
	nbiolog.SetLevel(nbiolog.LevelError)
	engine := nbio.NewEngine(nbio.Config{Network: network, Addrs: []string{addr}})
	engine.OnData(func(c *nbio.Conn, input []byte) { _, _ = c.Write(input) })
	if err := engine.Start(); err != nil {
		return err
	}
	select {}
}

// newStdEcho allocates bufferSize bytes per connection, which the caller matches to the message size.
func newStdEcho(bufferSize int) child.ServeFunc {
	return func(network, addr string) error {
		return runAcceptLoop(network, addr, func(conn stdnet.Conn) {
			for buf, err := make([]byte, bufferSize), error(nil); err == nil; {
				var n int
				n, err = conn.Read(buf)
				if err == nil {
					_, err = conn.Write(buf[:n])
				}
			}
		})
	}
}

// newStdUDPEcho responds on the reading goroutine, which is fastest. With mayBlock it starts a goroutine for
// each datagram, as a server whose handlers may block must.
func newStdUDPEcho(mayBlock bool) child.ServeFunc {
	return func(network, addr string) error {
		packets, err := stdnet.ListenPacket(network, addr)
		if err != nil {
			return err
		}
		conn, buf := packets.(*stdnet.UDPConn), make([]byte, 64<<10)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			switch {
			case err != nil:
				return err
			case mayBlock:
				data := append([]byte(nil), buf[:n]...)
				go func() { _, _ = conn.WriteToUDPAddrPort(data, from) }()
			default:
				_, _ = conn.WriteToUDPAddrPort(buf[:n], from)
			}
		}
	}
}

// ListLoopCounts returns the powers of two up to twice the number of cores.
func ListLoopCounts() (counts []int) {
	for n := 1; n <= 2*runtime.NumCPU(); n *= 2 {
		counts = append(counts, n)
	}
	return counts
}

func addLoopCountServers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	for _, loops := range ListLoopCounts() {
		registry["echo/baton/"+strconv.Itoa(loops)] = newBatonEcho(loops)
	}
	return registry
}
