// Chat is a TCP server that broadcasts each line from a client to all other clients. A client that stops
// reading is disconnected, and does not block the others.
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
	addr := flag.String("addr", "127.0.0.1:7008", "the TCP `address` to listen on")
	maxOutputBytes := flag.Int("behind", 1<<20, "the maximum `bytes` of unsent output for each client")
	flag.Parse()
	if *maxOutputBytes <= 0 {
		log.Fatalf("-behind is %d; it must be positive", *maxOutputBytes)
	}
	if err := run(*addr, *maxOutputBytes); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, maxOutputBytes int) error {
	signalCtx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	l, err := stdnet.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())

	r := &room{names: make(map[net.Stream]string)}
	server := net.Server{Handler: r, OnOpen: r.addClient, OnClose: r.removeClient, MaxInput: maxLineBytes, MaxOutput: maxOutputBytes}
	defer server.Close()
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(l) }()
	select {
	case err := <-serveErr:
		return err
	case <-signalCtx.Done():
	}
	// After this timeout, the deferred Close aborts the connections that still have unsent output.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}
