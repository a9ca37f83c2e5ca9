package servers

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strconv"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/lesismal/fib"
	fibhttp "github.com/lesismal/fib/http"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// APIPath is the path and query of the HTTP/2 suite's requests.
const APIPath = "/api/v1/items/48213?fields=name,price"

// NewAPIHeader returns the header of a typical call between services.
func NewAPIHeader() http.Header {
	return http.Header{
		"Accept":          {"application/json"},
		"Accept-Encoding": {"gzip"},
		"Authorization":   {"Bearer 6f1c2a9be0d34c57a8f1b2c3d4e5f607"},
		"User-Agent":      {"inventory-client/2.4.1"},
	}
}

// GRPCProcedure is a unary method that returns its argument, a google.protobuf.StringValue.
const GRPCProcedure = "/baton.bench.v1.EchoService/Echo"

// The applications that the HTTP/2 servers run, besides a fixed response of each of BodySizes.
const (
	UploadApp = "upload" // responds with the size of the request body
	GRPCApp   = "grpc"   // serves GRPCProcedure
)

// FormatHTTP2Name returns the key in All of an HTTP/2 server. app is UploadApp, GRPCApp or one of BodySizes.
func FormatHTTP2Name(app, server string, useTLS bool) string {
	if useTLS {
		server = "tls/" + server
	}
	return "http2/" + app + "/" + server
}

// An http2App is one application, implemented with each server's own API.
type http2App struct {
	native       uwsgi.HandlerFunc
	standard     http.Handler
	fib          fibhttp.HandlerFunc
	isBulkUpload bool // selects newFibBulkConfig
}

func addHTTP2Servers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	apps := map[string]func() http2App{UploadApp: newUploadApp, GRPCApp: newGRPCApp}
	for _, size := range BodySizes {
		apps[strconv.Itoa(size)] = func() http2App { return newDownloadApp(NewBody(size)) }
	}
	for appName, newApp := range apps {
		for serverName, newServer := range map[string]func(http2App, *tls.Config) child.ServeFunc{
			"native":     func(app http2App, c *tls.Config) child.ServeFunc { return newBatonHTTP2(app.native, c) },
			"handler":    func(app http2App, c *tls.Config) child.ServeFunc { return newBatonHTTP2(uwsgi.HTTP(app.standard), c) },
			"std":        func(app http2App, c *tls.Config) child.ServeFunc { return newStdHTTP2(app.standard, c) },
			"fib":        func(app http2App, c *tls.Config) child.ServeFunc { return newFibHTTP2(app, c, false) },
			"fib/inline": func(app http2App, c *tls.Config) child.ServeFunc { return newFibHTTP2(app, c, true) },
		} {
			factory := appFactory(func(c *tls.Config) child.ServeFunc { return newServer(newApp(), c) })
			registry[FormatHTTP2Name(appName, serverName, false)] = factory.serveCleartext
			registry[FormatHTTP2Name(appName, serverName, true)] = factory.serveTLS
		}
	}
	return registry
}

func newDownloadApp(body []byte) http2App {
	return http2App{
		native: newNativeBodyHandler(body), standard: newBodyHandler(body),
		fib: newFibBodyHandler(body),
	}
}

func newUploadApp() http2App {
	return http2App{
		native: func(w *uwsgi.Response, r *uwsgi.Request) {
			w.AddHeader("Content-Type", "text/plain")
			_, _ = w.WriteString(readBodySize(r))
		},
		standard: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			_, _ = io.WriteString(w, readBodySize(r.Body))
		}),
		// fib buffers the whole body by default, which costs it less than its streaming API does.
		fib:          respondWithFibBodySize,
		isBulkUpload: true,
	}
}

// newGRPCApp registers the method as connect-go's generated code does.
func newGRPCApp() http2App {
	server, mux := connect.NewServer(), http.NewServeMux()
	server.Register(connect.Method{
		Spec: connect.Spec{StreamType: connect.StreamTypeUnary, Procedure: GRPCProcedure},
		Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
			var request wrapperspb.StringValue
			if err := stream.Receive(&request); err != nil {
				return err
			}
			return stream.Send(wrapperspb.String(request.GetValue()))
		},
	})
	connecthttp.Mount(mux, server)
	return http2App{standard: mux}
}

func newBatonHTTP2(h uwsgi.Handler, config *tls.Config) child.ServeFunc {
	return (&uwsgi.Server{Handler: h, TLSConfig: config, Protocols: testbed.NewAllProtocols()}).ListenAndServeHTTP
}

func newStdHTTP2(h http.Handler, config *tls.Config) child.ServeFunc {
	server := &http.Server{Handler: h, TLSConfig: config, Protocols: testbed.NewAllProtocols()}
	if config == nil {
		return serveOnListener(server.Serve)
	}
	return serveOnListener(func(l net.Listener) error { return server.ServeTLS(l, "", "") })
}

// newFibHTTP2 starts from fib's defaults, which recycle requests and coalesce writes.
// With runsInline, handlers run on the goroutine that reads the connection, so they must not block.
func newFibHTTP2(app http2App, config *tls.Config, runsInline bool) child.ServeFunc {
	engineConfig, httpConfig := fib.DefaultConfig(), fibhttp.DefaultConfig()
	if app.isBulkUpload {
		engineConfig = newFibBulkConfig()
	}
	httpConfig.HTTP2Only, httpConfig.StreamPool.Disable = true, runsInline
	return newFibServer(engineConfig, httpConfig, config, app.fib)
}
