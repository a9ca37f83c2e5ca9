// Udp is an SNTP server (RFC 4330) that reports this machine's time, and ignores all other datagrams.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	stdnet "net"
	"os"
	"os/signal"
	"time"

	"github.com/baton/baton/net"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:12300", "the UDP `address` to listen on")
	flag.Parse()
	if err := run(*addr); !errors.Is(err, net.ErrServerClosed) {
		log.Fatal(err)
	}
}

func run(addr string) error {
	server := net.DatagramServer{MaxMessageSize: packetSize, Handler: net.DatagramHandlerFunc(handleRequest)}
	signalCtx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// No handler blocks, so Shutdown needs no deadline. Serve returns when the shutdown is complete.
	context.AfterFunc(signalCtx, func() { _ = server.Shutdown(context.Background()) })

	conn, err := stdnet.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", conn.LocalAddr())
	return server.Serve(conn)
}

func handleRequest(d *net.Datagram) {
	// A truncated request had extension fields or an authenticator, which this server does not support.
	if reply, ok := buildReply(d.Data, time.Now()); ok && !d.Truncated {
		_ = d.Reply(reply[:]) // the client retries if the reply is lost
	}
}
