package thriftsrv_test

import (
	"log/slog"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

var http2Deployments = []deployment{
	{name: "cleartext", server: httpListener, network: "tcp"},
	{name: "tls", server: httpListener, network: "tcp", tls: true},
}

// startHTTP2Server serves the sample service to net/http's HTTP/2 transport. stub may be nil.
func (dep deployment) startHTTP2Server(t *testing.T, stub sample.StubFunc) *endpoint {
	t.Helper()
	logger := slog.New(slog.DiscardHandler)
	server := &uwsgi.Server{Handler: thriftsrv.NewHandler(sample.NewProcessor(stub), &thriftsrv.Options{Logger: logger}), Logger: logger}
	if dep.tls {
		server.TLSConfig = getCertificate().Server.Clone()
	} else {
		server.Protocols = testbed.NewAllProtocols()
	}
	e := dep.newEndpoint(t, testbed.ServeHTTP(t, dep.network, server))
	e.client = testbed.NewHTTP2Client(t, getCertificate().Client)
	return e
}

func TestHandlerServesApacheClientOverHTTP2(t *testing.T) {
	large := &sample.Value{Data: testbed.NewPayload(1, 2<<20)}
	forEachDeployment(t, http2Deployments, func(t *testing.T, dep deployment) {
		e := dep.startHTTP2Server(t, nil)
		forEachEncoding(t, allEncodings, func(t *testing.T, enc encoding) { checkAllFeatures(t, e.connect(t, enc).newServiceClient) })
		expectEcho(t, e.connect(t, defaultEncoding), large)
	})
}

func TestVarDescribesHTTP2Request(t *testing.T) {
	forEachDeployment(t, http2Deployments, func(t *testing.T, dep deployment) {
		e := dep.startHTTP2Server(t, newQueryConfig(thriftsrv.Var).stub)
		c := e.connect(t, defaultEncoding)
		c.http.SetHeader("X-Trace", "7")
		for name, expected := range map[string]string{"SERVER_PROTOCOL": "HTTP/2.0", "REMOTE_ADDR": "127.0.0.1", "PATH_INFO": "/rpc", "HTTP_X_TRACE": "7"} {
			expectRun(t, c, name, expected)
		}
	})
}

func TestBlockedHTTP2CallDelaysNoOtherAndIsCancelledByReset(t *testing.T) {
	forEachDeployment(t, http2Deployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		e := dep.startHTTP2Server(t, blocker.handleCall)
		_, cancel := e.startBlockedCall(t)
		ctx := blocker.waitForCall(t)
		expectAlive(t, e.connect(t, defaultEncoding))
		testbed.RequireNoError(t, ctx.Err())
		cancel()
		testbed.Receive(t, ctx.Done(), "the context to end")
		expectAlive(t, e.connect(t, defaultEncoding))
	})
}
