package thriftsrv_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// withHeader returns a context that makes a client send the header.
func withHeader(ctx context.Context, name, value string) context.Context {
	return thrift.SetWriteHeaderList(thrift.SetHeader(ctx, name, value), append(thrift.GetWriteHeaderList(ctx), name))
}

// newQueryConfig returns a configuration whose method run returns the result of query.
func newQueryConfig(query func(ctx context.Context, text string) string) serverConfig {
	return serverConfig{stub: func(ctx context.Context, text string) (string, error) { return query(ctx, text), nil }}
}

func TestVar(t *testing.T) {
	forEachDeployment(t, allDeployments, func(t *testing.T, dep deployment) {
		c := dep.startServer(t, newQueryConfig(thriftsrv.Var)).connect(t, defaultEncoding)
		expectRun(t, c, "NO_SUCH_VARIABLE", "")
		if dep == unixDeployment {
			expectRun(t, c, "REMOTE_ADDR", "unix:")
		} else {
			expectRun(t, c, "REMOTE_ADDR", "127.0.0.1")
		}
		if dep.server == uwsgiServer || dep.server == httpListener {
			expectRun(t, c, "PATH_INFO", "/rpc")
		}
	})
}

func TestHeaderPrefersTHeaderToHTTP(t *testing.T) {
	forEachCombination(t, slices.Concat(directDeployments, nginxDeployments), newQueryConfig(thriftsrv.Header), func(t *testing.T, e *endpoint, enc encoding) {
		c, outer := e.connect(t, enc), ""
		if c.http != nil {
			outer = "outer"
			c.http.SetHeader("X-Trace", outer)
		}
		if enc.hasHeaders() {
			if got, err := c.Run(withHeader(contextWithTimeout(t), "x-trace", "inner"), "x-trace"); got != "inner" || err != nil {
				t.Fatalf("the header is %q, %v", got, err)
			}
		}
		expectRun(t, c, "x-trace", outer)
		expectRun(t, c, "X-Absent", "")
	})
}

func TestAddHeaderAffectsOnlyCurrentReply(t *testing.T) {
	config := newQueryConfig(func(ctx context.Context, text string) string {
		if text != "" {
			thriftsrv.AddHeader(ctx, "X-Reply", text)
		}
		return text
	})
	forEachCombination(t, slices.Concat(directDeployments, nginxDeployments), config, func(t *testing.T, e *endpoint, enc encoding) {
		c := e.connect(t, enc)
		for _, expected := range []string{"first", "", "third"} {
			expectRun(t, c, expected, expected)
			if got := c.LastResponseMeta_().Headers["X-Reply"]; enc.hasHeaders() && got != expected {
				t.Errorf("the THeader header is %q; expected %q", got, expected)
			}
			if e.isSocket() {
				continue
			}
			if got := e.post(t, bytes.NewReader(enc.encodeRun(t, expected))).header.Get("X-Reply"); got != expected {
				t.Errorf("the HTTP header is %q; expected %q", got, expected)
			}
		}
	})
}

func TestAddHeaderPreventsHeaderInjection(t *testing.T) {
	config := newQueryConfig(func(ctx context.Context, text string) string {
		thriftsrv.AddHeader(ctx, "X-Reply", text)
		return "done"
	})
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		got := dep.startServer(t, config).post(t, bytes.NewReader(defaultEncoding.encodeRun(t, "a\r\nX-Injected: 1")))
		got.expectStatus(t, http.StatusOK, "done")
		if got.header["X-Injected"] != nil {
			t.Fatalf("the headers are %v", got.header)
		}
	})
}

func TestContextSupportsApacheHeaderFunctions(t *testing.T) {
	config := newQueryConfig(func(ctx context.Context, name string) string {
		value, _ := thrift.GetHeader(ctx, name)
		if helper, ok := thrift.GetResponseHelper(ctx); ok && value != "" {
			helper.SetHeader("seen", value)
		}
		return fmt.Sprint(thrift.GetReadHeaderList(ctx))
	})
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, config)
		forEachEncoding(t, headerEncodings, func(t *testing.T, enc encoding) {
			c := e.connect(t, enc)
			got, err := c.Run(withHeader(contextWithTimeout(t), "trace", "abc"), "trace")
			if headers := c.LastResponseMeta_().Headers; got != "[trace]" || err != nil || headers["seen"] != "abc" {
				t.Fatalf("the reply is %q, %v, with headers %v", got, err, headers)
			}
			expectRun(t, c, "trace", "[]")
			if len(c.LastResponseMeta_().Headers) > 0 {
				t.Fatalf("the next reply has the headers %v", c.LastResponseMeta_().Headers)
			}
		})
	})
}

func TestConnectionState(t *testing.T) {
	config := newQueryConfig(func(ctx context.Context, _ string) string {
		state := thriftsrv.ConnectionState(ctx)
		return strconv.FormatBool(state != nil && state.HandshakeComplete)
	})
	forEachDeployment(t, slices.Concat(directDeployments, httpsDeployments), func(t *testing.T, dep deployment) {
		expectRun(t, dep.startServer(t, config).connect(t, defaultEncoding), "", strconv.FormatBool(dep.tls))
	})
}

func TestContextFunctionsReturnZeroOutsideCall(t *testing.T) {
	ctx := t.Context()
	thriftsrv.AddHeader(ctx, "X-Reply", "1")
	if thriftsrv.Var(ctx, "REMOTE_ADDR") != "" || thriftsrv.Header(ctx, "X-Reply") != "" || thriftsrv.ConnectionState(ctx) != nil {
		t.Fatal("a plain context has values")
	}
}

func TestCallContextInheritsBaseContext(t *testing.T) {
	type key struct{}
	config := newQueryConfig(func(ctx context.Context, _ string) string { return fmt.Sprint(ctx.Value(key{})) })
	config.baseContext = context.WithValue(t.Context(), key{}, "inherited")
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		expectRun(t, dep.startServer(t, config).connect(t, defaultEncoding), "", "inherited")
	})
}

// A recordingService records the context and the argument of each echo call.
type recordingService struct {
	*sample.Service
	calls chan recordedCall
}

type recordedCall struct {
	ctx    context.Context
	value  *sample.Value
	header string
}

func (k recordingService) Echo(ctx context.Context, value *sample.Value) (*sample.Value, error) {
	k.calls <- recordedCall{ctx, value, thriftsrv.Header(ctx, "X-Nonce")}
	return value, nil
}

func TestMethodMayRetainArgumentsAndContext(t *testing.T) {
	value := func(i int) *sample.Value {
		return &sample.Value{Text: fmt.Sprintf("text %04d", i), Data: testbed.NewPayload(i, 64), Names: []string{strconv.Itoa(i)}}
	}
	forEachDeployment(t, []deployment{unixDeployment, uwsgiDeployment, listenerDeployment, netHTTPDeployment}, func(t *testing.T, dep deployment) {
		calls := 1000 + len(allEncodings)
		k := recordingService{sample.NewService(nil), make(chan recordedCall, calls)}
		e := dep.startServer(t, serverConfig{processor: sample.NewSampleProcessor(k)})
		var clients []apacheClient
		for _, enc := range allEncodings {
			clients = append(clients, e.connect(t, enc))
		}
		// Each encoding is used once. Later calls skip the zlib encodings, which are slow.
		getEncodingIndex := func(i int) int {
			if i < len(allEncodings) {
				return i
			}
			return i % (len(allEncodings) - 2)
		}
		for i := range calls {
			c, nonce := clients[getEncodingIndex(i)], strconv.Itoa(i)
			if c.http != nil {
				c.http.DelHeader("X-Nonce")
				c.http.SetHeader("X-Nonce", nonce)
			}
			_, err := c.Echo(withHeader(t.Context(), "X-Nonce", nonce), value(i))
			testbed.RequireNoError(t, err)
		}
		for i := range calls {
			got, expected := <-k.calls, strconv.Itoa(i)
			if e.isSocket() && !allEncodings[getEncodingIndex(i)].hasHeaders() {
				expected = ""
			}
			thriftsrv.AddHeader(got.ctx, "X-Late", "ignored")
			if later := thriftsrv.Header(got.ctx, "X-Nonce"); !got.value.Equals(value(i)) || got.header != expected || later != expected {
				t.Fatalf("call %d now has %v, with the header %q, and %q from its context", i, got.value, got.header, later)
			}
		}
		expectAlive(t, clients[len(clients)-1])
		if headers := clients[len(clients)-1].LastResponseMeta_().Headers; len(headers) > 0 {
			t.Fatalf("a later reply has the headers %v", headers)
		}
	})
}
