package thriftsrv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

var clientProtocols = map[protocol]thriftsrv.Protocol{binary: thriftsrv.Binary, compact: thriftsrv.Compact, json: thriftsrv.JSON}

func forEachProtocol(t *testing.T, test func(t *testing.T, p protocol)) {
	t.Helper()
	for p := range clientProtocols {
		t.Run(string(p), func(t *testing.T) { test(t, p) })
	}
}

// newClient returns Baton's client, over uwsgi.Transport or httpclient.
func (e *endpoint) newClient(t *testing.T, opts thriftsrv.ClientOptions) *thriftsrv.Client {
	t.Helper()
	opts.Transport = e.client.Transport
	if e.deployment != uwsgiDeployment {
		transport := &httpclient.Transport{Dispatcher: testbed.NewDispatcher(t, nil)}
		t.Cleanup(transport.CloseIdleConnections)
		opts.Transport = transport
	}
	client, err := thriftsrv.NewClient(e.url, &opts)
	testbed.RequireNoError(t, err)
	return client
}

func TestClientSupportsEachProtocol(t *testing.T) {
	forEachDeployment(t, slices.Concat(httpDeployments, nginxDeployments), func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		forEachProtocol(t, func(t *testing.T, p protocol) {
			checkAllFeatures(t, func(service string) thrift.TClient {
				return e.newClient(t, thriftsrv.ClientOptions{Protocol: clientProtocols[p], Service: service})
			})
		})
	})
}

func TestClientCallsApacheHandler(t *testing.T) {
	factories := map[protocol]thrift.TProtocolFactory{
		binary:  thrift.NewTBinaryProtocolFactoryConf(&thrift.TConfiguration{TBinaryStrictRead: new(true)}),
		compact: thrift.NewTCompactProtocolFactoryConf(nil),
		json:    thrift.NewTJSONProtocolFactory(),
	}
	forEachProtocol(t, func(t *testing.T, p protocol) {
		testbed.CheckLeaks(t)
		handler := http.HandlerFunc(thrift.NewThriftHandlerFunc(sample.NewProcessor(nil), factories[p], factories[p]))
		e := netHTTPDeployment.newEndpoint(t, testbed.Serve(t, "tcp", &http.Server{Handler: handler}))
		checkAllFeatures(t, func(service string) thrift.TClient {
			return e.newClient(t, thriftsrv.ClientOptions{Protocol: clientProtocols[p], Service: service})
		})
	})
}

func TestClientServiceReportsUnknownMethodWithoutMultiplexer(t *testing.T) {
	testbed.CheckLeaks(t)
	e := listenerDeployment.startServer(t, serverConfig{processor: sample.NewSampleProcessor(sample.NewService(nil))})
	forEachProtocol(t, func(t *testing.T, p protocol) {
		s := sample.NewSampleClient(e.newClient(t, thriftsrv.ClientOptions{Protocol: clientProtocols[p], Service: "Sample"}))
		_, err := s.Run(contextWithTimeout(t), "text")
		expectException(t, err, thrift.UNKNOWN_METHOD, "Sample:run")
		expectException(t, s.Fire(contextWithTimeout(t), "text"), thrift.UNKNOWN_METHOD, "Sample:fire")
	})
}

func TestNewClientAcceptsNilOptions(t *testing.T) {
	client, err := thriftsrv.NewClient(listenerDeployment.startServer(t, serverConfig{}).url, nil)
	testbed.RequireNoError(t, err)
	expectAlive(t, sample.NewSampleClient(client))
}

func TestNewClientRejectsInvalidArguments(t *testing.T) {
	for url, protocol := range map[string]thriftsrv.Protocol{"": thriftsrv.Binary, "http://[": thriftsrv.Binary, "localhost:9090": thriftsrv.Binary, "http://localhost/": 99} {
		if _, err := thriftsrv.NewClient(url, &thriftsrv.ClientOptions{Protocol: protocol}); err == nil {
			t.Errorf("%q with protocol %d is accepted", url, protocol)
		}
	}
}

func TestClientSupportsConcurrentCalls(t *testing.T) {
	config := newQueryConfig(func(ctx context.Context, text string) string {
		thriftsrv.AddHeader(ctx, "X-Reply", text)
		return thriftsrv.Header(ctx, "X-Fixed") + " " + thriftsrv.Header(ctx, "X-Nonce")
	})
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, config)
		forEachProtocol(t, func(t *testing.T, p protocol) {
			client := e.newClient(t, thriftsrv.ClientOptions{Protocol: clientProtocols[p], Header: http.Header{"X-Fixed": {"fixed"}}})
			ctx := contextWithTimeout(t)
			var clients sync.WaitGroup
			for i := range 16 {
				clients.Go(func() {
					s := sample.NewSampleClient(client) // the generated wrapper cannot be shared
					for j := range 10 {
						nonce := fmt.Sprint(i, "-", j)
						got, err := s.Run(withHeader(ctx, "X-Nonce", nonce), nonce)
						if headers := s.LastResponseMeta_().Headers; got != "fixed "+nonce || err != nil || headers["X-Reply"] != nonce {
							t.Errorf("call %s returned %q, %v, with headers %v", nonce, got, err, headers)
						}
					}
				})
			}
			clients.Wait()
			expectRun(t, sample.NewSampleClient(client), "", "fixed ")
		})
	})
}

func expectError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("the error is %v; expected one with %q", err, text)
		}
	}
}

func TestClientErrorIncludesStatusAndBody(t *testing.T) {
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		s := sample.NewSampleClient(dep.startServer(t, smallLimitConfig).newClient(t, thriftsrv.ClientOptions{}))
		_, err := s.Run(contextWithTimeout(t), newRandomText(smallMaxSize))
		expectError(t, err, "413", "MaxMessageSize")
		expectError(t, s.Fire(contextWithTimeout(t), newRandomText(smallMaxSize)), "413", "MaxMessageSize")
		expectAlive(t, s)
	})
}

func TestClientCallHonoursCancellation(t *testing.T) {
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		blocker := newBlockingStub(t)
		s := sample.NewSampleClient(dep.startServer(t, serverConfig{stub: blocker.handleCall}).newClient(t, thriftsrv.ClientOptions{}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		returned := make(chan error, 1)
		go func() {
			_, err := s.Run(ctx, "block")
			returned <- err
		}()
		methodContext := blocker.waitForCall(t)
		cancel()
		if err := testbed.Receive(t, returned, "the call"); !errors.Is(err, context.Canceled) {
			t.Fatalf("the error is %v", err)
		}
		testbed.Receive(t, methodContext.Done(), "the method's context to end")
		expectAlive(t, s)
	})
}

func TestClientLimitsReplies(t *testing.T) {
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		forEachProtocol(t, func(t *testing.T, p protocol) {
			s := sample.NewSampleClient(e.newClient(t, thriftsrv.ClientOptions{Protocol: clientProtocols[p], MaxMessageSize: smallMaxSize, MaxDepth: 6}))
			_, err := s.Run(contextWithTimeout(t), newRandomText(smallMaxSize))
			expectError(t, err, "MaxMessageSize")
			_, err = s.Echo(contextWithTimeout(t), newNestedValue(7))
			expectError(t, err, "MaxDepth")
			expectEcho(t, s, newNestedValue(6))
		})
	})
}

// A stubTransport responds with a body of unknown length.
type stubTransport struct {
	io.Reader
	status int
	closed bool
}

func (c *stubTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: c.status, Status: fmt.Sprint(c.status), ContentLength: -1, Body: c}, r.Body.Close()
}

func (c *stubTransport) Close() error {
	c.closed = true
	return nil
}

// callEchoWithResponse makes a new client's first call, which receives status and body.
func callEchoWithResponse(t *testing.T, p protocol, status int, body io.Reader) error {
	t.Helper()
	transport := &stubTransport{Reader: body, status: status}
	client, err := thriftsrv.NewClient("http://localhost/", &thriftsrv.ClientOptions{Transport: transport, Protocol: clientProtocols[p]})
	testbed.RequireNoError(t, err)
	_, err = sample.NewSampleClient(client).Echo(t.Context(), sample.NewValue())
	if !transport.closed {
		t.Error("the reply's body is left open")
	}
	return err
}

func TestClientRejectsInvalidReply(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p protocol) {
		result := &sample.BaseEchoResult{Success: sample.NewValue()}
		validReply := p.encodeMessage(t, "echo", thrift.REPLY, result)
		testbed.RequireNoError(t, callEchoWithResponse(t, p, http.StatusOK, bytes.NewReader(validReply)))
		replies := map[string][]byte{
			"an empty body":      nil,
			"an HTML page":       []byte("<html>Welcome</html>"),
			"half a reply":       validReply[:len(validReply)/2],
			"trailing bytes":     bytes.Repeat(validReply, 2),
			"another method":     p.encodeMessage(t, "run", thrift.REPLY, result),
			"a call":             p.encodeMessage(t, "echo", thrift.CALL, result),
			"false element type": p.encodeMessage(t, "echo", thrift.REPLY, newStructWithField(0, thrift.STRUCT, newMistypedDeepList(p))),
		}
		for name, declaration := range oversizedDeclarations {
			replies[name] = p.encodeMessage(t, "echo", thrift.REPLY, newStructWithField(0, thrift.STRUCT, declaration))
		}
		for name, body := range replies {
			expectSmallAllocation(t, name, func() {
				if callEchoWithResponse(t, p, http.StatusOK, bytes.NewReader(body)) == nil {
					t.Errorf("%s is accepted", name)
				}
			})
		}
	})
}

type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte("more "), 1000)), nil
}

func TestClientErrorQuotesNonThriftReply(t *testing.T) {
	expectError(t, callEchoWithResponse(t, binary, http.StatusOK, strings.NewReader("<html>Welcome</html>")), "<html>", "not the start of a Thrift message")
}

func TestClientStopsReadingInfiniteReply(t *testing.T) {
	expectError(t, callEchoWithResponse(t, binary, http.StatusOK, infiniteReader{}), "MaxMessageSize")
	err := callEchoWithResponse(t, binary, http.StatusBadGateway, infiniteReader{})
	expectError(t, err, "502", "more")
	if len(err.Error()) > 4<<10 {
		t.Fatalf("the error has %d bytes", len(err.Error()))
	}
}
