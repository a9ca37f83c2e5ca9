package interop

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const (
	// procedure is in the service that the example's nginx.conf passes to grpc_pass.
	procedure = "/calculator.Calculator/Test"
	nginxFile = "../../examples/grpc/nginx.conf"
)

// A message is the request and response type of every method.
type message = wrapperspb.BytesValue

// A method is the server's side of a call.
type method func(ctx context.Context, stream connect.ServerStream) error

// forEachMessage calls handle with each request message, until the client ends its stream.
func forEachMessage(stream connect.ServerStream, handle func(*message) error) error {
	for {
		request := new(message)
		err := stream.Receive(request)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = handle(request)
		}
		if err != nil {
			return err
		}
	}
}

func echoOneMessage(_ context.Context, stream connect.ServerStream) error {
	request := new(message)
	err := stream.Receive(request)
	if err != nil {
		return err
	}
	return stream.Send(request)
}

func echoEachMessage(_ context.Context, stream connect.ServerStream) error {
	return forEachMessage(stream, func(request *message) error { return stream.Send(request) })
}

// errorText needs percent-encoding in the grpc-message trailer.
const errorText = "100% of the quota\nis used: größe"

// failWithDetail returns an error with errorText, one detail and the trailer x-reason.
func failWithDetail(ctx context.Context, _ connect.ServerStream) error {
	call, _ := connect.CallInfoForServerContext(ctx)
	call.ResponseTrailer().Set("X-Reason", "quota")
	detail, err := connectproto.NewErrorDetail(wrapperspb.String("detail"))
	if err != nil {
		return err
	}
	return connect.NewError(connect.CodeResourceExhausted, errorText).WithDetail(detail)
}

// A route is a way from grpc-go's client to the server.
type route struct {
	name  string
	tls   bool
	nginx testbed.FrontEnd // empty for a direct connection
}

var routes = []route{
	{name: "cleartext"},
	{name: "TLS", tls: true},
	{name: "nginx", nginx: testbed.DebianNginx},
	{name: "nginx-current", nginx: testbed.CurrentNginx},
}

func forEachRoute(t *testing.T, test func(t *testing.T, r route)) {
	t.Helper()
	t.Parallel()
	for _, r := range routes {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

// start serves m as procedure with connect-go on Baton, and returns a client that reaches it over r.
func (r route) start(t *testing.T, streamType connect.StreamType, m method) *grpc.ClientConn {
	t.Helper()
	return r.connect(t, newGRPCServer(streamType, m))
}

func newGRPCServer(streamType connect.StreamType, m method) *uwsgi.Server {
	services, mux := connect.NewServer(), http.NewServeMux()
	services.Register(connect.Method{
		Spec:    connect.Spec{Procedure: procedure, StreamType: streamType},
		Handler: func(ctx context.Context, _ connect.Spec, stream connect.ServerStream) error { return m(ctx, stream) },
	})
	connecthttp.Mount(mux, services)
	return &uwsgi.Server{Handler: uwsgi.HTTP(mux), Protocols: testbed.NewAllProtocols(), TrustedProxies: []string{"127.0.0.1"}}
}

// connect runs server until the test ends, and returns a client that reaches it over r.
func (r route) connect(t *testing.T, server *uwsgi.Server) *grpc.ClientConn {
	t.Helper()
	security := insecure.NewCredentials()
	if r.tls {
		certificate := testbed.NewCertificate(t)
		server.Protocols, server.TLSConfig, security = nil, certificate.Server, credentials.NewTLS(certificate.Client)
	}
	addr := testbed.ServeHTTP(t, "tcp", server)
	if r.nginx != "" {
		addr = r.nginx.StartGRPC(t, nginxFile, addr.String()).Addr
	}
	client, err := grpc.NewClient(addr.String(), grpc.WithTransportCredentials(security), grpc.WithDisableRetry(), grpc.WithNoProxy())
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
