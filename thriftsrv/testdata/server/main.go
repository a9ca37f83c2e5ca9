// Server serves the sample on three inherited listeners: Thrift's own socket
// protocol, uwsgi and HTTP.
package main

import (
	"log"
	"net"
	"os"

	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

func main() {
	processor := sample.NewProcessor(nil)
	socket := &thriftsrv.Server{Processor: processor}
	gateway := &uwsgi.Server{Handler: thriftsrv.NewHandler(processor, nil)}
	failed := make(chan error)
	for i, serve := range []func(net.Listener) error{socket.Serve, gateway.Serve, gateway.ServeHTTPListener} {
		l, err := net.FileListener(os.NewFile(uintptr(3+i), "listener"))
		if err != nil {
			log.Fatal(err)
		}
		go func() { failed <- serve(l) }()
	}
	log.Fatal(<-failed)
}
