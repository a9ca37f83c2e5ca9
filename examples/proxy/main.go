// Proxy forwards TCP connections to another address, and propagates half-closes and resets. Both connections
// of a pair use one dispatcher, so an idle pair has no goroutine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	stdnet "net"
	"os"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/net"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7009", "the TCP `address` to listen on")
	upstreamAddr := flag.String("to", "127.0.0.1:7007", "the TCP `address` to forward connections to")
	flag.Parse()
	if err := run(*addr, *upstreamAddr); !errors.Is(err, net.ErrServerClosed) {
		log.Fatal(err)
	}
}

func run(addr, upstreamAddr string) error {
	d, err := dispatcher.New(nil)
	if err != nil {
		return err
	}
	defer d.Close()
	dialer := net.Dialer{Dispatcher: d}
	server := net.Server{
		Dispatcher: d,
		OnOpen: func(client net.Stream) error {
			upstream, err := dialer.DialContext(context.Background(), "tcp", upstreamAddr)
			if err != nil {
				log.Print(err)
				return client.Abort()
			}
			startRelays(client, upstream)
			return nil
		},
	}
	// Close, because Shutdown would close idle clients gracefully, as if the upstream had finished.
	d.OnSignal(func(os.Signal) { _ = server.Close() }, os.Interrupt)

	l, err := stdnet.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())
	return server.Serve(l)
}
