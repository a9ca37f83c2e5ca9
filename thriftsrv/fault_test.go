package thriftsrv_test

import (
	"bytes"
	"context"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// expectFaultsAreExceptions triggers the failures that generated code does not report. Each call also verifies
// that the previous one left requests and replies synchronised.
func expectFaultsAreExceptions(t *testing.T, c apacheClient) {
	t.Helper()
	ctx := contextWithTimeout(t)
	for _, service := range []string{"", "Sample"} {
		s := sample.NewSampleClient(c.newServiceClient(service))
		_, err := s.Run(ctx, "panic")
		expectException(t, err, thrift.INTERNAL_ERROR, "")
		if strings.Contains(err.Error(), "boom") {
			t.Fatalf("the exception discloses the panic's value: %v", err)
		}
		_, err = s.Echo(ctx, &sample.Value{Text: "invalid result", Data: make([]byte, 10_000)})
		expectException(t, err, thrift.INTERNAL_ERROR, "")
		expectAlive(t, s)
	}
}

func TestPanicAndUnwritableResultAreExceptions(t *testing.T) {
	forEachCombination(t, directDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		expectFaultsAreExceptions(t, e.connect(t, enc))
		for _, text := range []string{"boom", "sample.(*Service).Run", "exactly one field must be set"} {
			e.log.WaitForText(t, text)
		}
	})
}

func TestOnlyAnUndeclaredErrorIsLogged(t *testing.T) {
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		c := e.connect(t, defaultEncoding)
		_, _ = c.Run(contextWithTimeout(t), "reject")
		_, err := c.Run(contextWithTimeout(t), "fail")
		expectException(t, err, thrift.INTERNAL_ERROR, "undeclared")
		e.log.WaitForText(t, "method=run error=undeclared")
		if strings.Count(e.log.String(), "method failed") != 1 {
			t.Fatalf("the log is\n%s", e.log)
		}
	})
}

func TestOnewayPanicSendsNoReply(t *testing.T) {
	forEachCombination(t, socketDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		for _, messageType := range onewayMessageTypes {
			expectResult(t, e.sendRaw(t, enc, slices.Concat(enc.encodeFire(t, messageType, "first"), enc.encodeFire(t, messageType, "panic"), enc.encodeRun(t, "fired"))), "first")
		}
		e.log.WaitForText(t, "sample.(*Service).Fire")
	})
}

func TestServerDetectsOnewayOnFirstCall(t *testing.T) {
	multiplexer := thrift.NewTMultiplexedProcessor()
	multiplexer.RegisterDefault(sample.NewProcessor(nil))
	for _, p := range []thrift.TProcessor{sample.NewProcessor(nil), multiplexer} {
		c := tcpDeployment.startServer(t, serverConfig{processor: p}).connect(t, defaultEncoding)
		testbed.RequireNoError(t, c.Fire(t.Context(), "panic"))
		expectAlive(t, c)
	}
}

func TestHandlerLogsOnewayPanic(t *testing.T) {
	forEachDeployment(t, httpDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		e.post(t, bytes.NewReader(defaultEncoding.encodeFire(t, thrift.ONEWAY, "panic")))
		e.log.WaitForText(t, "sample.(*Service).Fire")
		expectAlive(t, e.connect(t, defaultEncoding))
	})
}

func TestHandlerRespondsToOnewayWithEmpty200(t *testing.T) {
	forEachCombination(t, httpDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		for _, messageType := range onewayMessageTypes {
			if got := e.post(t, bytes.NewReader(enc.encodeFire(t, messageType, "fail"))); got.status != http.StatusOK || len(got.body) > 0 {
				t.Fatalf("the reply is %d %q", got.status, got.body)
			}
		}
	})
}

func TestGoexitFailsCall(t *testing.T) {
	config := serverConfig{stub: func(_ context.Context, text string) (string, error) {
		if text == "exit" {
			runtime.Goexit()
		}
		return text, nil
	}}
	forEachDeployment(t, directDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, config)
		ctx := contextWithTimeout(t)
		if _, err := e.connect(t, defaultEncoding).Run(ctx, "exit"); err == nil || ctx.Err() != nil {
			t.Fatalf("the error is %v", err)
		}
		expectAlive(t, e.connect(t, defaultEncoding))
	})
}

func TestUnknownMethodIsAnException(t *testing.T) {
	forEachCombination(t, directDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		c := e.connect(t, enc)
		for service, method := range map[string]string{"": "missing", "Second": "run"} {
			_, err := c.newServiceClient(service).Call(contextWithTimeout(t), method, &sample.SampleRunArgs{Text: "text"}, new(sample.SampleRunResult))
			expectException(t, err, thrift.UNKNOWN_METHOD, method)
			expectAlive(t, c)
		}
	})
}

func TestUnknownOnewaySendsNoReply(t *testing.T) {
	forEachCombination(t, socketDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		unknown := enc.addEnvelope(t, enc.protocol.encodeMessage(t, "missing", thrift.ONEWAY, new(sample.SampleFireArgs)))
		expectResult(t, e.sendRaw(t, enc, append(unknown, enc.encodeRun(t, "next")...)), "next")
	})
}

func TestRejectedOnewayPreservesPipelinedCalls(t *testing.T) {
	forEachCombination(t, []deployment{tcpDeployment}, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		calls := enc.addEnvelope(t, enc.protocol.encodeMessage(t, "Nowhere:fire", thrift.ONEWAY, new(sample.SampleFireArgs)))
		expectResult(t, e.sendRaw(t, enc, slices.Concat(calls, enc.encodeFire(t, thrift.CALL, "next"), enc.encodeRun(t, "fired"))), "next")
		e.log.WaitForText(t, "Nowhere")
	})
	testbed.CheckLeaks(t)
	enc := encoding{binary, framed}
	e := tcpDeployment.startServer(t, serverConfig{})
	unreadable := enc.addEnvelope(t, []byte("\x80\x01\x00\x01\x00\x00\x00\x04fire\x00\x00\x00\x01\x0b\x00\x01"))
	expectResult(t, e.sendRaw(t, enc, append(unreadable, enc.encodeRun(t, "next")...)), "next")
	e.log.WaitForText(t, "method=fire")
}

func TestUnknownServiceIsRejected(t *testing.T) {
	forEachCombination(t, directDeployments, newUnreachableConfig(t), func(t *testing.T, e *endpoint, enc encoding) {
		call := enc.protocol.encodeMessage(t, "Nowhere:run", thrift.CALL, &sample.SampleRunArgs{Text: "text"})
		e.expectFatalRejection(t, enc, enc.addEnvelope(t, call), http.StatusBadRequest, "Nowhere")
	})
}

func TestMissingRequiredFieldIsAnException(t *testing.T) {
	forEachCombination(t, directDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) {
		in := e.sendRaw(t, enc, enc.addEnvelope(t, enc.protocol.encodeMessage(t, "echo", thrift.CALL, newStructWithField(1, thrift.STRUCT, new(sample.Node)))))
		expectProtocolError(t, in, "Flag")
	})
}
