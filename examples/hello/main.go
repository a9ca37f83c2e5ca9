// Hello serves one http.Handler over two protocols: uwsgi for nginx's uwsgi_pass, and HTTP/1.1 for
// proxy_pass and curl.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/baton/baton/uwsgi"
)

const instructions = `Try it:
  curl http://%s/world

Or put this in a server block of nginx:
  location / { include uwsgi_params; uwsgi_pass %s; }

examples/hello/nginx.conf is a complete configuration that needs no root. It
also shows proxy_pass with keep-alive, which is faster.
`

func handleGreeting(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "Hello, %s!\n", r.PathValue("name"))
}

func main() {
	uwsgiAddr := flag.String("uwsgi", "127.0.0.1:3031", "the TCP `address` to serve uwsgi on")
	httpAddr := flag.String("http", "127.0.0.1:8000", "the TCP `address` to serve HTTP on")
	flag.Parse()
	if err := run(*uwsgiAddr, *httpAddr); err != nil {
		log.Fatal(err)
	}
}

func run(uwsgiAddr, httpAddr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	uwsgiListener, err := net.Listen("tcp", uwsgiAddr)
	if err != nil {
		return fmt.Errorf("%w (choose another address with -uwsgi)", err)
	}
	httpListener, err := net.Listen("tcp", httpAddr)
	if err != nil {
		return fmt.Errorf("%w (choose another address with -http)", err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{name...}", handleGreeting)
	server := &uwsgi.Server{Handler: uwsgi.HTTP(mux), TrustedProxies: []string{"127.0.0.1"}}
	serveErr := make(chan error, 2)
	go func() { serveErr <- server.Serve(uwsgiListener) }()
	go func() { serveErr <- server.ServeHTTPListener(httpListener) }()
	fmt.Printf(instructions, httpListener.Addr(), uwsgiListener.Addr())

	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
		shutdownCtx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return server.Shutdown(shutdownCtx)
	}
}
