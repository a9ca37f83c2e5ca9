package thriftsrv_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

// A deployment is a server type, its network and its optional front end.
type deployment struct {
	name    string
	server  serverKind
	network string
	tls     bool
	nginx   bool
}

type serverKind int

const (
	socketServer serverKind = iota
	uwsgiServer
	httpListener
	netHTTPServer
)

var (
	tcpDeployment     = deployment{name: "tcp", server: socketServer, network: "tcp"}
	unixDeployment    = deployment{name: "unix", server: socketServer, network: "unix"}
	tlsDeployment     = deployment{name: "tls", server: socketServer, network: "tcp", tls: true}
	socketDeployments = []deployment{tcpDeployment, unixDeployment, tlsDeployment}

	uwsgiDeployment    = deployment{name: "uwsgi", server: uwsgiServer, network: "unix"}
	listenerDeployment = deployment{name: "listener", server: httpListener, network: "tcp"}
	netHTTPDeployment  = deployment{name: "nethttp", server: netHTTPServer, network: "tcp"}
	httpDeployments    = []deployment{uwsgiDeployment, listenerDeployment, netHTTPDeployment}

	httpsDeployments = []deployment{
		{name: "listener+tls", server: httpListener, network: "tcp", tls: true},
		{name: "nethttp+tls", server: netHTTPServer, network: "tcp", tls: true},
	}
	nginxDeployments = []deployment{
		{name: "uwsgi_pass", server: uwsgiServer, network: "unix", nginx: true},
		{name: "proxy_pass", server: httpListener, network: "tcp", nginx: true},
	}

	directDeployments = slices.Concat(socketDeployments, httpDeployments)
	allDeployments    = slices.Concat(directDeployments, httpsDeployments, nginxDeployments)
)

func (dep deployment) isSocket() bool { return dep.server == socketServer }

// forEachDeployment runs test for each deployment, and checks each run for leaks.
func forEachDeployment(t *testing.T, deployments []deployment, test func(t *testing.T, dep deployment)) {
	t.Helper()
	for _, dep := range deployments {
		t.Run(dep.name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			test(t, dep)
		})
	}
}

// forEachCombination serves config in each deployment, and runs test there in each encoding.
func forEachCombination(t *testing.T, deployments []deployment, config serverConfig, test func(t *testing.T, e *endpoint, enc encoding)) {
	t.Helper()
	forEachDeployment(t, deployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, config)
		forEachEncoding(t, allEncodings, func(t *testing.T, enc encoding) { test(t, e, enc) })
	})
}

var getCertificate = sync.OnceValue(func() testbed.Certificate {
	c, err := testbed.MakeCertificate()
	if err != nil {
		panic(err)
	}
	return c
})

// A serverConfig is what a test serves. The zero value is the sample service with no stub.
type serverConfig struct {
	stub        sample.StubFunc
	processor   thrift.TProcessor // replaces the sample service
	options     thriftsrv.Options
	baseContext context.Context
	configure   func(*thriftsrv.Server)
}

type server interface {
	testbed.Server
	Shutdown(context.Context) error
}

// An endpoint is a running server and the means to connect to it.
type endpoint struct {
	deployment
	addr    net.Addr
	url     string       // empty for a socket
	client  *http.Client // nil for a socket
	server  server       // nil if it is another process
	log     *testbed.Log
	handler *thriftsrv.Handler // nil if it is another process
}

// listenerServer makes testbed.Serve use the HTTP listener.
type listenerServer struct{ *uwsgi.Server }

func (s listenerServer) Serve(l net.Listener) error { return s.ServeHTTPListener(l) }

// startServer serves config until the test ends.
func (dep deployment) startServer(t *testing.T, config serverConfig) *endpoint {
	t.Helper()
	log := new(testbed.Log)
	config.options.Logger = log.Logger()
	if config.processor == nil {
		config.processor = sample.NewProcessor(config.stub)
	}
	var tlsConfig *tls.Config
	if dep.tls {
		tlsConfig = getCertificate().Server.Clone()
	}
	l, handler := testbed.Listen(t, dep.network), thriftsrv.NewHandler(config.processor, &config.options)
	gateway := &uwsgi.Server{Handler: handler, BaseContext: config.baseContext, Logger: log.Logger(), TLSConfig: tlsConfig}
	var s server
	switch dep.server {
	case socketServer:
		socket := &thriftsrv.Server{
			Processor: config.processor, BaseContext: config.baseContext, Logger: log.Logger(), TLSConfig: tlsConfig,
			MaxMessageSize: config.options.MaxMessageSize, MaxDepth: config.options.MaxDepth,
			MaxExpansion: config.options.MaxExpansion, MaxMemory: config.options.MaxMemory,
		}
		if config.configure != nil {
			config.configure(socket)
		}
		s = socket
	case uwsgiServer:
		s = gateway
	case httpListener:
		s = listenerServer{gateway}
	case netHTTPServer:
		s = &http.Server{
			Handler:     handler,
			BaseContext: func(net.Listener) context.Context { return cmp.Or(config.baseContext, context.Background()) },
			ErrorLog:    slog.NewLogLogger(log.Logger().Handler(), slog.LevelError),
		}
		if dep.tls {
			l = tls.NewListener(l, tlsConfig)
		}
	}
	e := dep.newEndpoint(t, testbed.ServeOn(t, l, s))
	e.server, e.log, e.handler = s, log, handler
	return e
}

// newEndpoint returns the endpoint of the server at addr, behind nginx if dep.nginx is set.
func (dep deployment) newEndpoint(t *testing.T, addr net.Addr) *endpoint {
	t.Helper()
	if dep.nginx {
		pass := `proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "";`
		if dep.server == uwsgiServer {
			pass = testbed.UWSGIParams + "uwsgi_pass app;"
		}
		addr = testbed.StartNginx(t, testbed.NginxConfig{
			HTTP:   "upstream app { server " + testbed.FormatUpstream(addr) + "; keepalive 8; }",
			Server: "location / { " + pass + " }",
		}).Addr
	}
	e := &endpoint{deployment: dep, addr: addr}
	switch {
	case dep.isSocket():
	case dep.server == uwsgiServer && !dep.nginx:
		e.url = "http://localhost/rpc"
		e.client = &http.Client{Transport: &uwsgi.Transport{
			Network: addr.Network(), Addr: addr.String(), Vars: map[string]string{"REMOTE_ADDR": "127.0.0.1"},
			Dispatcher: testbed.NewDispatcher(t, nil), // its own would linger for a second
		}}
	default:
		e.url = "http://" + addr.String() + "/rpc"
		if dep.tls {
			e.url = "https://" + addr.String() + "/rpc"
		}
		e.client = &http.Client{Transport: &http.Transport{TLSClientConfig: getCertificate().Client.Clone()}}
		t.Cleanup(e.client.CloseIdleConnections)
	}
	return e
}

// dial opens a connection to a socket server.
func (e *endpoint) dial(t *testing.T) net.Conn {
	t.Helper()
	c := testbed.Dial(t, e.addr)
	if !e.tls {
		return c
	}
	tlsConfig := getCertificate().Client.Clone()
	tlsConfig.ServerName = "localhost"
	tlsConn := tls.Client(c, tlsConfig)
	testbed.RequireNoError(t, tlsConn.Handshake())
	return tlsConn
}
