package thriftsrv_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

// Package sample is code that the Thrift compiler generated.
func Example() {
	processor := sample.NewProcessor(func(ctx context.Context, text string) (string, error) {
		return text + ", " + thriftsrv.Var(ctx, "REMOTE_USER"), nil
	})
	server := &uwsgi.Server{Handler: thriftsrv.NewHandler(processor, nil)}
	defer server.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Print(err)
		return
	}
	go func() { _ = server.Serve(l) }()

	// This transport simulates nginx.
	gateway := &uwsgi.Transport{Addr: l.Addr().String(), Vars: map[string]string{"REMOTE_USER": "ada"}}
	client, err := thriftsrv.NewClient("http://localhost/", &thriftsrv.ClientOptions{Transport: gateway})
	if err != nil {
		log.Print(err)
		return
	}
	// Goroutines may share client but not the generated wrapper, so each call makes its own.
	fmt.Println(sample.NewSampleClient(client).Run(context.Background(), "Hello"))
	// Output: Hello, ada <nil>
}
