// Echo is a TCP server that writes its input back to the client, and prints statistics from a timer on the
// same dispatcher.
package main

import (
	"flag"
	"fmt"
	"log"
	stdnet "net"
	"sync/atomic"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/net"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7007", "the TCP `address` to listen on")
	interval := flag.Duration("every", 5*time.Second, "the interval between statistics lines")
	flag.Parse()
	if *interval <= 0 {
		log.Fatalf("-every is %v; it must be positive", *interval)
	}
	log.Fatal(run(*addr, *interval))
}

func run(addr string, interval time.Duration) error {
	d, err := dispatcher.New(nil)
	if err != nil {
		return err
	}
	defer d.Close()
	l, err := stdnet.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())

	var echoedBytes atomic.Int64
	d.Every(interval, func() {
		stats := d.Stats()
		fmt.Printf("%d bytes echoed, %d descriptors, %d workers\n", echoedBytes.Load(), stats.Watches, stats.Workers)
	})
	server := net.Server{Dispatcher: d, Handler: net.HandlerFunc(func(s net.Stream) error {
		input, _ := s.Pending()
		echoedBytes.Add(int64(s.Discard(len(input))))
		// This blocks while the client is not reading, which applies back-pressure to its input.
		return s.WriteLater(input)
	})}
	return server.Serve(l)
}
