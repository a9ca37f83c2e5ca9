package lifecycle_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/baton/baton/net/lifecycle"
	"github.com/baton/baton/uwsgi"
)

func Example() {
	// A real service passes context.Background(), and runs until a signal stops it.
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()

	server := &uwsgi.Server{Handler: uwsgi.HTTP(http.NotFoundHandler())}
	options := &lifecycle.Options{
		DrainTimeout: 10 * time.Second,
		OnStop:       func() { fmt.Println("stopping") },
	}
	err := lifecycle.Run(ctx, options,
		lifecycle.Endpoint{Addr: "127.0.0.1:0", Server: server},
		lifecycle.Endpoint{Addr: "127.0.0.1:0", Server: server, HTTP: true},
	)
	fmt.Println("drained:", err)
	// Output:
	// stopping
	// drained: <nil>
}
