package servers

import (
	"sync"

	"github.com/panjf2000/gnet/v2"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/net"
)

// The stream servers answer each read with a fixed HTTP response, as the floor does, so that an HTTP load
// generator can measure a handler that parses nothing.

func addStreamServers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	response := NewHTTPResponse([]byte(Greeting))
	buffers := sync.Pool{New: func() any { return new([4096]byte) }}
	registry["stream/baton"] = func(network, addr string) error {
		return (&net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
			buffer := buffers.Get().(*[4096]byte)
			defer buffers.Put(buffer)
			_, err := s.Read(buffer[:])
			if err == nil {
				_, err = s.Write(response)
			}
			return err
		})}).ListenAndServe(network, addr)
	}
	registry["stream/gnet"] = func(network, addr string) error { return runGnet(&gnetResponder{response: response}, network, addr) }
	return registry
}

type gnetResponder struct {
	gnet.BuiltinEventEngine
	response []byte
}

func (g *gnetResponder) OnTraffic(c gnet.Conn) gnet.Action {
	_, _ = c.Next(-1)
	_, _ = c.Write(g.response)
	return gnet.None
}
