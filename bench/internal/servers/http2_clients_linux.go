package servers

import (
	"log"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

// A loopStarter starts one sequence of validated GET requests in the background. It calls handleResult after
// each, and the sequence continues while that returns true.
type loopStarter func(u *url.URL, expected []byte, handleResult func(error) bool)

// newHTTP2Client repeats a Call with InFlight streams on one connection, and reports its progress as
// newSelfDrivenClient does.
func newHTTP2Client(startLoop loopStarter) child.ServeFunc {
	return func(network, addr string) error {
		c, err := readCall()
		if err != nil {
			return err
		}
		u, err := url.Parse(c.URL)
		if err != nil {
			return err
		}
		// Concurrent first requests could each open a connection.
		expected, firstResult := NewBody(c.DownloadSize), make(chan error)
		startLoop(u, expected, func(err error) bool {
			firstResult <- err
			return false
		})
		err = <-firstResult
		if err != nil {
			return err
		}
		var callCount atomic.Uint64
		for range c.InFlight {
			startLoop(u, expected, func(err error) bool {
				if err != nil {
					log.Fatal(err)
				}
				callCount.Add(1)
				return true
			})
		}
		return serveCounter(network, addr, &callCount)
	}
}

func newRoundTripStarter(transport http.RoundTripper) loopStarter {
	return func(u *url.URL, expected []byte, handleResult func(error) bool) {
		call := NewRoundTripCall(transport, u, NewAPIHeader(), expected)
		go func() {
			for continues := true; continues; {
				continues = handleResult(call())
			}
		}()
	}
}

func newSendStarter(transport *httpclient.Transport) loopStarter {
	return func(u *url.URL, expected []byte, handleResult func(error) bool) {
		startSendLoop(transport, &httpclient.Request{URL: u, Header: NewAPIHeader()}, expected, handleResult)
	}
}

func addHTTP2Clients(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	baton := &httpclient.Transport{TLSConfig: newInsecureTLSConfig(), Protocols: testbed.NewHTTP2Protocols()}
	registry["caller/http2/send"] = newHTTP2Client(newSendStarter(baton))
	registry["caller/http2/roundtrip"] = newHTTP2Client(newRoundTripStarter(baton))
	registry["caller/http2/std"] = newHTTP2Client(newRoundTripStarter(&http.Transport{TLSClientConfig: newInsecureTLSConfig(), Protocols: testbed.NewHTTP2Protocols()}))
	return registry
}
