// Service is a JSON API for notes with attachments, configured for production. It drains on SIGTERM,
// restarts on SIGHUP without losing requests, sheds load, and enforces a request timeout. nginx.conf,
// notes.socket and notes.service deploy it.
//
//	go build ./examples/service && ./service -http 127.0.0.1:8000 -pidfile notes.pid
//	curl -d '{"text": "Buy milk"}' http://127.0.0.1:8000/notes
//	kill -HUP "$(cat notes.pid)"
//
// api.go lists the routes.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"path"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/baton/baton/net/lifecycle"
	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/metrics"
	"github.com/baton/baton/uwsgi/statsocket"
)

var (
	uwsgiAddr   = flag.String("uwsgi", "", "the `address` to serve uwsgi on; one with a slash is a unix socket")
	httpAddr    = flag.String("http", "", "the `address` to serve HTTP on")
	metricsAddr = flag.String("metrics", "", "the `address` that serves /metrics to Prometheus")
	statsAddr   = flag.String("stats", "", "the `address` that uwsgitop reads")
	socketGroup = flag.String("socket-group", "", "the `group` that may use the -uwsgi and -http unix sockets")
	pidFile     = flag.String("pidfile", "", "the `file` to write the serving process's ID to; outside systemd, a restart requires it")
	dataDir     = flag.String("data", defaultDataDir(), "the `directory` that holds the notes")
	prefix      = flag.String("prefix", "", "the `path` under which the API is mounted")
	maxInFlight = flag.Int("max-in-flight", 1000, "the maximum number of concurrent requests, except /healthz")
	timeout     = flag.Duration("timeout", 10*time.Second, "the timeout of each request, except event streams and attachments")
	drainDelay  = flag.Duration("drain-delay", 0, "how long to continue serving after SIGTERM, with /healthz failing")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if *uwsgiAddr == "" && *httpAddr == "" {
		return errors.New("-uwsgi and -http are both empty: set one to an address, such as 127.0.0.1:8000")
	}
	notes, err := openStore(*dataDir)
	if err != nil {
		return errors.Join(err, errors.New("choose another directory with -data"))
	}
	slog.Info("opened the note store", "dir", *dataDir)
	app := &api{store: notes}
	server := &uwsgi.Server{
		Handler:           mountAPI(app, path.Clean("/"+*prefix)),
		SocketGroup:       *socketGroup,
		TrustedProxies:    []string{"127.0.0.1", "unix"},
		MaxInFlight:       *maxInFlight,
		MaxInFlightExempt: isHealthProbe,
		RequestTimeout:    *timeout,
		TimeoutExempt:     isStreamingRequest,
		AccessLog:         &uwsgi.AccessLog{Errors: true, Slow: time.Second},
	}
	options := &lifecycle.Options{
		PIDFile:    *pidFile,
		DrainDelay: *drainDelay,
		OnStop: func() {
			app.stopping.Store(true)
			slog.Info("stopping: health checks now fail")
		},
	}
	// Run skips an endpoint whose Addr is empty.
	return lifecycle.Run(context.Background(), options,
		lifecycle.Endpoint{Addr: *uwsgiAddr, Server: server},
		lifecycle.Endpoint{Addr: *httpAddr, Server: server, HTTP: true},
		lifecycle.Endpoint{Addr: *statsAddr, Server: statsocket.NewServer(server)},
		newMetricsEndpoint(*metricsAddr, server),
	)
}

// mountAPI serves app under prefix. It also serves /healthz at the root, so that a health probe does not
// depend on prefix.
func mountAPI(app *api, prefix string) uwsgi.Handler {
	root := http.NewServeMux()
	root.HandleFunc("GET /healthz", app.checkHealth)
	mounts := uwsgi.Mounts{"/": uwsgi.HTTP(root)}
	mounts[prefix] = uwsgi.HTTP(addRequestID(app.newRouter()))
	return mounts
}

// newMetricsEndpoint uses a separate server, which still responds when source is overloaded.
func newMetricsEndpoint(addr string, source *uwsgi.Server) lifecycle.Endpoint {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("notes", source))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &uwsgi.Server{Handler: uwsgi.HTTP(mux)}
	return lifecycle.Endpoint{Addr: addr, Server: server, HTTP: true}
}
