package thriftsrv_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

func TestAddLogAttrsReachesRecordsOfFailedMethods(t *testing.T) {
	config := serverConfig{stub: func(ctx context.Context, text string) (string, error) {
		uwsgi.AddLogAttrs(ctx, slog.String("id", text))
		if text == "second" {
			panic("requested by the test")
		}
		return "", errors.New("requested by the test")
	}}
	forEachDeployment(t, []deployment{tcpDeployment, uwsgiDeployment, listenerDeployment}, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, config)
		for id, message := range map[string]string{"first": "method failed", "second": "method panicked"} {
			_, err := e.connect(t, defaultEncoding).Run(contextWithTimeout(t), id)
			expectException(t, err, thrift.INTERNAL_ERROR, "run")
			e.log.WaitForMatch(t, `(`+message+`.*" id=`+id+`)\n`)
		}
	})
}

// A clientLogHandler adds to each record the client's address, which it reads from the record's context.
type clientLogHandler struct{ slog.Handler }

func (h clientLogHandler) Handle(ctx context.Context, record slog.Record) error {
	record.Add("client", thriftsrv.Var(ctx, "REMOTE_ADDR"))
	return h.Handler.Handle(ctx, record)
}

func TestTimeoutAndAccessRecordsHaveCallContext(t *testing.T) {
	resume := testbed.NewLatch(t)
	e := tcpDeployment.startServer(t, serverConfig{
		stub: func(ctx context.Context, text string) (string, error) {
			uwsgi.AddLogAttrs(ctx, slog.String("id", text))
			resume.Wait()
			return "", nil
		},
		configure: func(s *thriftsrv.Server) {
			s.Logger, s.AccessLog, s.RequestTimeout = slog.New(clientLogHandler{s.Logger.Handler()}), &uwsgi.AccessLog{}, 200*time.Millisecond
		},
	})
	_, err := e.connect(t, defaultEncoding).Run(contextWithTimeout(t), "first")
	expectException(t, err, thrift.INTERNAL_ERROR, "RequestTimeout")
	e.log.WaitForMatch(t, `(exceeded RequestTimeout.* id=first client=127.0.0.1)\n`)
	resume.Open()
	e.log.WaitForMatch(t, `(status=504.* id=first client=127.0.0.1)\n`)
}

func TestConnectionStateUnderUWSGITLSConfig(t *testing.T) {
	handler := thriftsrv.NewHandler(sample.NewProcessor(func(ctx context.Context, _ string) (string, error) {
		return thriftsrv.ConnectionState(ctx).ServerName, nil
	}), nil)
	for name, gatewayHandler := range map[string]uwsgi.Handler{"native": handler, "http.Handler": uwsgi.HTTP(handler)} {
		t.Run(name, func(t *testing.T) {
			certificate := getCertificate()
			addr := testbed.Serve(t, "tcp", &uwsgi.Server{Handler: gatewayHandler, UWSGITLSConfig: certificate.Server})
			nginx := testbed.StartNginx(t, testbed.NginxConfig{Server: testbed.UWSGIParams +
				"location / { uwsgi_pass suwsgi://" + addr.String() + "; uwsgi_ssl_server_name on; uwsgi_ssl_name app.test; }"})
			expectRun(t, listenerDeployment.newEndpoint(t, nginx.Addr).connect(t, defaultEncoding), "", "app.test")
		})
	}
}
