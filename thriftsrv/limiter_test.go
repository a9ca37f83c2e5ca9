package thriftsrv_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// newConcurrencyLimiter returns middleware that runs one call of each method at a time. Other calls block if
// wait is true, and are shed otherwise.
func newConcurrencyLimiter(wait bool) thrift.ProcessorMiddleware {
	return func(name string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
		var running sync.Mutex
		return thrift.WrappedTProcessorFunction{Wrapped: func(ctx context.Context, seqID int32, in, out thrift.TProtocol) (bool, thrift.TException) {
			if wait {
				running.Lock()
			} else if !running.TryLock() {
				busy := thrift.NewTApplicationException(thrift.INTERNAL_ERROR, "busy")
				return true, thrift.WrapTException(errors.Join(out.WriteMessageBegin(ctx, name, thrift.EXCEPTION, seqID),
					busy.Write(ctx, out), out.WriteMessageEnd(ctx), out.Flush(ctx)))
			}
			defer running.Unlock()
			return next.Process(ctx, seqID, in, out)
		}}
	}
}

func TestDisconnectCancelsContextWithQueueingMiddleware(t *testing.T) {
	testbed.CheckLeaks(t)
	blocker := newBlockingStub(t)
	blocker.waitForDisconnects(t, tcpDeployment.startServer(t, serverConfig{processor: thrift.WrapProcessor(sample.NewProcessor(blocker.handleCall), newConcurrencyLimiter(true))}))
}

func TestDisconnectDoesNotCancelOnewayWithSheddingMiddleware(t *testing.T) {
	testbed.CheckLeaks(t)
	blocker := newBlockingStub(t)
	e := tcpDeployment.startServer(t, serverConfig{processor: thrift.WrapProcessor(sample.NewProcessor(blocker.handleCall), newConcurrencyLimiter(false))})
	c := e.connect(t, defaultEncoding)
	testbed.RequireNoError(t, c.Fire(t.Context(), "block"))
	oneway := blocker.waitForCall(t)
	testbed.RequireNoError(t, c.conn.Close())
	blocker.waitForDisconnects(t, e)
	testbed.RequireNoError(t, oneway.Err())
}

func TestShedOnewayGetsNoReply(t *testing.T) {
	testbed.CheckLeaks(t)
	blocker := newBlockingStub(t)
	e := tcpDeployment.startServer(t, serverConfig{processor: thrift.WrapProcessor(sample.NewProcessor(blocker.handleCall), newConcurrencyLimiter(false))})
	c := e.connect(t, defaultEncoding)
	testbed.RequireNoError(t, c.Fire(t.Context(), "first"))
	expectAlive(t, c)
	testbed.RequireNoError(t, e.connect(t, defaultEncoding).Fire(t.Context(), "block"))
	blocker.waitForCall(t)
	testbed.RequireNoError(t, c.Fire(t.Context(), "shed"))
	expectAlive(t, c)
}
