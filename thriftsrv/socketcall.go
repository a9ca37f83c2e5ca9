package thriftsrv

import (
	"sync/atomic"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/requestctx"
	"github.com/baton/baton/net"
)

// A socketCall is the state of a call to a Server.
type socketCall struct {
	methodContext callContext // passed to the method; ctx is its parent
	ctx           requestctx.Context
	*socketConn
	stream   net.Stream
	outcome  reqtrack.Outcome
	deadline *reqtrack.Deadline // nil without RequestTimeout
	// disconnected is set for a call of unknown kind, whose context a disconnect must not cancel.
	disconnected atomic.Bool
}

// OnDisconnect implements requestctx.DisconnectNotifier. A call that may be a oneway is cancelled only by Server.Close or
// its deadline, because its client may disconnect as soon as it has sent the call.
func (c *socketCall) OnDisconnect(cancel func()) error {
	if cancel == nil {
		return c.stream.OnHangup(nil)
	}
	return c.stream.OnHangup(func() {
		kind := c.protocol.getCallKind(c.methodContext.messageHeader)
		switch {
		case kind == kindTwoWay, c.deadline.Exceeded():
			cancel()
			return
		case kind == kindUnknown && thrift.ServerConnectivityCheckInterval > 0:
			c.disconnected.Store(true) // generated code polls this through IsOpen, but only for a two-way call
		}
		go func() {
			select {
			case <-c.protocol.tracker.CloseContext().Done():
				cancel()
			case <-c.ctx.Done():
			}
		}()
	})
}

func (c *socketCall) processAndRecordKind(state *callState, message []byte) error {
	state.codec.SetDisconnectFlag(&c.disconnected)
	err := state.processCall(&c.methodContext, message)
	kinds, header := &c.protocol.kinds, &c.methodContext.messageHeader
	switch {
	case state.panicked && c.protocol.getCallKind(*header) == kindUnknown:
		// An exception in reply to a oneway would permanently desynchronise the client, which justifies one
		// extra call through the middleware. The middleware has already accepted this call's context.
		isCalledMethod := func(name string, _ thrift.TProcessorFunction) bool { return name == header.Name }
		kinds.probeFunctions(&c.methodContext, state.processor, isCalledMethod)
	case err == nil:
		kinds.recordKind(*header, state.codec.OutputType())
	}
	return err
}

func (c *socketCall) isOneway() bool {
	return c.protocol.kinds.getKind(c.methodContext.messageHeader) == kindOneway
}
