package thriftsrv_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

func TestMiddlewareWrapsEachMethod(t *testing.T) {
	type nameKey struct{}
	processor := sample.NewProcessor(func(ctx context.Context, _ string) (string, error) {
		return ctx.Value(nameKey{}).(string), nil
	})
	returned := make(chan error, 1)
	wrapped := thrift.WrapProcessor(processor, func(name string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
		return thrift.WrappedTProcessorFunction{Wrapped: func(ctx context.Context, seqID int32, in, out thrift.TProtocol) (bool, thrift.TException) {
			ok, err := next.Process(context.WithValue(ctx, nameKey{}, name), seqID, in, out)
			returned <- err
			return ok, err
		}}
	})
	forEachCombination(t, directDeployments, serverConfig{processor: wrapped}, func(t *testing.T, e *endpoint, enc encoding) {
		c := e.connect(t, enc)
		for service, expected := range map[string]string{"": "run", "Sample": "Sample:run"} {
			expectRun(t, sample.NewSampleClient(c.newServiceClient(service)), "", expected)
			testbed.RequireNoError(t, testbed.Receive(t, returned, "the middleware"))
		}
		expectDeclaredException(t, sample.NewSecondClient(c.newServiceClient("Second")).Check(contextWithTimeout(t), false), "not ok")
		expectDeclaredException(t, testbed.Receive(t, returned, "the middleware"), "not ok")
	})
}

// newAuthMiddleware returns middleware that accepts only calls with the THeader "key", and counts them.
func newAuthMiddleware(passed *atomic.Int32) thrift.ProcessorMiddleware {
	return func(_ string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
		return thrift.WrappedTProcessorFunction{Wrapped: func(ctx context.Context, seqID int32, in, out thrift.TProtocol) (bool, thrift.TException) {
			if thriftsrv.Header(ctx, "key") == "" {
				return false, thrift.WrapTException(thrift.ErrAbandonRequest)
			}
			passed.Add(1)
			return next.Process(ctx, seqID, in, out)
		}}
	}
}

func TestFirstCallPanicWithMiddlewareKeepsRepliesSynchronised(t *testing.T) {
	testbed.CheckLeaks(t)
	var passed atomic.Int32
	c := tcpDeployment.startServer(t, serverConfig{processor: thrift.WrapProcessor(sample.NewProcessor(nil), newAuthMiddleware(&passed))}).connect(t, encoding{binary, header})
	ctx := withHeader(contextWithTimeout(t), "key", "1")
	for range 2 {
		testbed.RequireNoError(t, c.Fire(ctx, "panic"))
		_, err := c.Run(ctx, "panic")
		expectException(t, err, thrift.INTERNAL_ERROR, "run")
	}
	if n := passed.Load(); n != 5 {
		t.Fatalf("the middleware saw %d calls; expected the 4, and one more for the void method", n)
	}
}

func TestMiddlewarePanicDoesNotMarkMethodOneway(t *testing.T) {
	testbed.CheckLeaks(t)
	broken := func(string, thrift.TProcessorFunction) thrift.TProcessorFunction {
		return thrift.WrappedTProcessorFunction{} // it has no function to call
	}
	c := tcpDeployment.startServer(t, serverConfig{processor: thrift.WrapProcessor(sample.NewProcessor(nil), broken)}).connect(t, defaultEncoding)
	for range 2 {
		_, err := c.Run(contextWithTimeout(t), "text")
		expectException(t, err, thrift.INTERNAL_ERROR, "run")
	}
}
