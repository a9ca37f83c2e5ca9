package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/examples/ipservice/iplookup"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

const tableHelp = `a CSV ` + "`file`" + ` to use instead of the built-in table. Each row assigns one value to a range:
  ` + csvHeader + `
  192.0.2.0/24,1,country,10,Freedonia
A range is a prefix or one address. The header is optional, and # starts a comment line.`

const instructions = `Serving %d ranges. Try it:
  go run ./examples/ipservice lookup -url http://%s/ 192.0.2.1
  go run ./examples/ipservice lookup -uwsgi %s 2001:db8:1::1

Thrift clients that use a plain socket connect to %s

examples/ipservice/nginx.conf puts nginx in front, and needs no root.
`

// service implements iplookup.IPService.
type service struct{ table *table }

func (s service) Lookup(_ context.Context, address *iplookup.Address) ([]*iplookup.Attribute, error) {
	addr, err := decodeAddress(address)
	if err != nil {
		return nil, err
	}
	if attributes := s.table.find(addr); attributes != nil {
		return attributes, nil
	}
	// Generated code encodes nil as a missing result, which clients in other languages raise as an error.
	return []*iplookup.Attribute{}, nil
}

func runServe(args []string) error {
	flags := flag.NewFlagSet("ipservice serve", flag.ExitOnError)
	tablePath := flags.String("table", "", tableHelp)
	uwsgiAddr := flags.String("uwsgi", "127.0.0.1:3031", "the TCP `address` to serve uwsgi on")
	httpAddr := flags.String("http", "127.0.0.1:8000", "the TCP `address` to serve HTTP on")
	thriftAddr := flags.String("thrift", "127.0.0.1:9090", "the TCP `address` to serve Thrift on, without HTTP")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("serve takes only flags, not %q (name a table with -table)", flags.Arg(0))
	}
	ranges, err := loadTable(*tablePath)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	uwsgiListener, err := net.Listen("tcp", *uwsgiAddr)
	if err != nil {
		return fmt.Errorf("%w (choose another address with -uwsgi)", err)
	}
	httpListener, err := net.Listen("tcp", *httpAddr)
	if err != nil {
		return fmt.Errorf("%w (choose another address with -http)", err)
	}
	thriftListener, err := net.Listen("tcp", *thriftAddr)
	if err != nil {
		return fmt.Errorf("%w (choose another address with -thrift)", err)
	}

	// This saves a goroutine and a ticker per call. Baton already cancels the context when the client
	// disconnects.
	thrift.ServerConnectivityCheckInterval = 0
	processor := iplookup.NewIPServiceProcessor(service{ranges})
	httpServer := &uwsgi.Server{Handler: thriftsrv.NewHandler(processor, nil)}
	thriftServer := &thriftsrv.Server{Processor: processor}
	serveErr := make(chan error, 3)
	go func() { serveErr <- httpServer.Serve(uwsgiListener) }()
	go func() { serveErr <- httpServer.ServeHTTPListener(httpListener) }()
	go func() { serveErr <- thriftServer.Serve(thriftListener) }()
	fmt.Printf(instructions, len(ranges.ranges), httpListener.Addr(), uwsgiListener.Addr(), thriftListener.Addr())

	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
		stop() // A second signal terminates the program immediately.
		shutdownCtx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		thriftDone := make(chan error, 1)
		go func() { thriftDone <- thriftServer.Shutdown(shutdownCtx) }()
		return errors.Join(httpServer.Shutdown(shutdownCtx), <-thriftDone)
	}
}
