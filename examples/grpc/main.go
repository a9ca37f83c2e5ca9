// Grpc serves gRPC and REST on one port, with connect-go. Try it:
//
//	go run ./examples/grpc
//	curl http://127.0.0.1:8000/negate/7
//	grpcurl -plaintext -proto examples/grpc/calculator.proto -d '{"value": 3}' 127.0.0.1:8000 calculator.Calculator/CountTo
//
// nginx.conf puts nginx in front of it.
package main

//go:generate sh -c "protoc --plugin=$(go tool -n protoc-gen-go) --plugin=$(go tool -n protoc-gen-connect-go) --go_out=paths=source_relative:calculatorpb --connect-go_out=paths=source_relative,package_suffix:calculatorpb calculator.proto"

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/baton/baton/examples/grpc/calculatorpb"
	"github.com/baton/baton/net/lifecycle"
	"github.com/baton/baton/uwsgi"
)

const clientStreamTimeout = time.Hour

func main() {
	addr := flag.String("http", "127.0.0.1:8000", "the `address` to serve gRPC and REST on")
	flag.Parse()
	err := lifecycle.Run(context.Background(), nil, lifecycle.Endpoint{Addr: *addr, Server: newServer(), HTTP: true})
	if err != nil {
		log.Fatal(err)
	}
}

func newServer() *uwsgi.Server {
	services := connect.NewServer()
	calculatorpb.RegisterCalculatorHandler(services, calculator{})
	mux := http.NewServeMux()
	connecthttp.Mount(mux, services)
	mux.HandleFunc("GET /negate/{value}", handleNegate)

	// gRPC needs HTTP/2, which is off by default without TLS.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &uwsgi.Server{
		Handler:        uwsgi.HTTP(withClientStreamDeadline(mux)),
		Protocols:      protocols,
		TrustedProxies: []string{"127.0.0.1"},
	}
}

// withClientStreamDeadline lets client streams pause. Until the response is flushed, the server
// applies BodyTimeout and MinBodyRate to them as to any upload. A read deadline replaces both.
func withClientStreamDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case calculatorpb.CalculatorSumProcedure, calculatorpb.CalculatorAccumulateProcedure:
			// It fails only if the stream has ended, which the handler's first read reports too.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(clientStreamTimeout))
		}
		next.ServeHTTP(w, r)
	})
}
