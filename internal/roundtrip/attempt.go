package roundtrip

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/net"
)

// errStaleConn is a 408 that the server sent for an idle connection, before it received the request.
var errStaleConn = errors.New("the server closed the idle connection with status 408")

// A Conn is the connection of an attempt.
type Conn struct {
	Stream net.Stream
	Pooled PooledConn // nil only if Policy.CloseConn is set
	Reused bool       // it was idle in the pool, so the server may have closed it
	TLS    bool       // Stream is encrypted up to the origin server
}

// A PooledConn is the pool's handle of a connection.
type PooledConn interface {
	// Release makes the connection available to another request, or else closes it and returns the reason.
	Release() error
	// Close closes the stream, and removes the connection from the pool.
	Close()
	// RemoveFromPool stops counting the connection against the pool's limits, and leaves it open.
	RemoveFromPool()
}

// The flags of Attempt.state. Begin sets all three, and each is cleared once, atomically.
//
//	writePending  cleared by endWrite
//	readPending   cleared by EndRead
//	connOwned     cleared by the goroutine that then closes or releases the connection
//
// The write and the read end in either order, possibly on different goroutines. The one that ends
// last finishes the attempt: it releases the connection if that is reusable, and otherwise closes it.
// Closing the connection earlier is what interrupts a pending write or read.
const (
	writePending uint32 = 1 << iota
	readPending
	connOwned
)

// An Attempt is one use of one connection by a request. The writer calls Write, or endWrite after an
// upload. The reader calls ParseHeader, consumes Body, and calls EndRead. The attempt is finished when
// both have ended. Any goroutine may call Cancel.
type Attempt struct {
	exchange
	conn Conn // constant after Begin

	state atomic.Uint32
	cause atomic.Pointer[error] // of the first cancellation

	// The writer sets these before it clears writePending.
	wroteBytes, writeFailed bool

	// The reader sets the rest before it clears readPending.

	// Body is the framing of the response body, after ParseHeader has succeeded.
	Body http1.Body
	// KeepAlive is whether the response allows the connection to be reused. ParseHeader sets it,
	// and the reader clears it if any input follows the response.
	KeepAlive       bool
	responseStarted bool // a byte of the response has arrived
	hasHeader       bool // the final response's header is parsed
	gotContinue     bool // the expected 100 Continue has arrived
	status          int  // of the final response, which may be 000
	readErr         error
}

// Begin starts an attempt on conn. a must be new or finished. ctx is the request's context,
// whose error takes precedence over others; the caller watches it.
func (a *Attempt) Begin(ctx context.Context, conn Conn, policy *Policy) {
	*a = Attempt{conn: conn}
	a.init(ctx, policy)
	a.state.Store(writePending | readPending | connOwned)
}

// Write writes a request that is entirely in memory, calls onWritten, and reports whether that finished the attempt.
func (a *Attempt) Write(header, body []byte, onWritten func()) (finished bool) {
	a.traceHeader()
	var result writeResult
	switch {
	case a.policy.WriteMode == WriteInline:
		a.traceWroteRequest(nil) // first, as in net/http, whose buffered write cannot fail
		result.write(a.conn.Stream, header, body)
	case a.policy.ExpectsContinue:
		result.write(a.conn.Stream, header, nil)
		result.bodySkipped = result.writeErr == nil && !a.waitForContinue()
		if result.writeErr == nil && !result.bodySkipped {
			result.write(a.conn.Stream, nil, body)
		}
		a.traceWroteRequest(result.writeErr)
	default:
		result.write(a.conn.Stream, header, body)
		a.traceWroteRequest(result.writeErr)
	}
	onWritten()
	return a.endWrite(result)
}

// A writeResult is the outcome of writing a request.
type writeResult struct {
	bytesWritten int64 // including the header and the framing
	writeErr     error // the first error of the connection
	bodyErr      error // an error of the request body, if writeErr is nil
	bodySkipped  bool  // the server did not approve the body
}

func (r *writeResult) write(stream net.Stream, buffers ...[]byte) {
	n, err := stream.WriteBuffers(buffers...)
	r.bytesWritten, r.writeErr = r.bytesWritten+n, err
}

// endWrite records the result of writing the request.
func (a *Attempt) endWrite(result writeResult) (finished bool) {
	a.wroteBytes, a.writeFailed = result.bytesWritten > 0, result.writeErr != nil || result.bodySkipped
	// After any other writeErr the read continues: a server that has closed the connection
	// may have sent a response that gives the reason.
	switch {
	case result.bodyErr != nil:
		a.cancel(result.bodyErr, a.policy.ResetOnUploadError)
	case errors.Is(result.writeErr, os.ErrDeadlineExceeded):
		a.cancel(a.policy.Transport.NewTimeoutError(), a.policy.ResetOnUploadError)
	}
	return a.endOperation(writePending)
}

// ResetParser prepares parser for the attempt's response. Call it after Begin.
func (a *Attempt) ResetParser(parser *http1.ResponseParser) {
	parser.Reset()
	parser.Limits.MaxBytes, parser.OnInterim = a.policy.Transport.MaxHeaderBytes, nil
	if a.policy.Trace != nil || a.policy.ExpectsContinue {
		parser.OnInterim = func(head []byte) error { return a.handleInterim(parser, head) }
	}
}

// ParseHeader parses the final response's header section from input, the stream's unconsumed bytes.
// It returns http1.ErrIncomplete until all of it has arrived. In either case the caller must discard
// consumed bytes, which include header.
func (a *Attempt) ParseHeader(parser *http1.ResponseParser, input []byte) (consumed int, header []byte, err error) {
	if !a.responseStarted && len(input) > 0 {
		a.responseStarted = true
		if trace := a.policy.Trace; trace != nil && trace.GotFirstResponseByte != nil {
			trace.GotFirstResponseByte()
		}
	}
	consumed, header, err = parser.FindHeader(input)
	if err != nil {
		return consumed, nil, err
	}
	if a.conn.Reused && a.policy.Replayable && parser.Status == http.StatusRequestTimeout && parser.Close {
		a.responseStarted = false
		return consumed, nil, errStaleConn
	}
	switchesProtocol := parser.SwitchesProtocol(a.policy.isConnect)
	a.hasHeader, a.status, a.Body = true, parser.Status, parser.ResponseBody(a.policy.isHead || switchesProtocol)
	expectsNextRequest := !a.policy.CloseConn && !parser.PeerCloses() && !switchesProtocol && !a.Body.UntilEOF()
	a.KeepAlive = expectsNextRequest && !parser.Close
	a.decideContinue(expectsNextRequest) // such a server reads the body first
	return consumed + len(header), header, nil
}

// HasHeader reports whether ParseHeader has succeeded.
func (a *Attempt) HasHeader() bool { return a.hasHeader }

// EndInput converts inputErr, the stream's read error before the end of the response, to the
// argument for EndRead. That is nil if inputErr is the EOF that delimits the body.
func (a *Attempt) EndInput(inputErr error) error {
	switch {
	case !errors.Is(inputErr, io.EOF) || !a.responseStarted:
		return inputErr
	case a.HasHeader() && a.Body.End(inputErr) == io.EOF:
		return nil
	default:
		return io.ErrUnexpectedEOF
	}
}

// EndRead records that the response is complete, or has failed with err. It reports whether
// that finished the attempt.
func (a *Attempt) EndRead(err error) (finished bool) {
	a.readErr, a.KeepAlive = err, a.KeepAlive && err == nil && !a.Body.IsAmbiguous()
	if err != nil || a.isWriting() && !a.shouldFinishWrite() {
		a.closeConn()
	}
	return a.endOperation(readPending)
}

func (a *Attempt) isWriting() bool { return a.state.Load()&writePending != 0 }

// shouldFinishWrite reports whether a write continues after the response is complete. A server that
// sends a 2xx and keeps the connection open must read the whole body (RFC 9112, 9.3), and stopping
// would report success for a truncated request. After other responses it may never read the rest.
func (a *Attempt) shouldFinishWrite() bool {
	mode := a.policy.WriteMode
	return mode == WriteInline || mode == WriteKnownLength && a.KeepAlive && a.status/100 == 2
}

// endOperation clears flag, which is writePending or readPending. If it returns false, another
// goroutine may already have finished and reused a.
func (a *Attempt) endOperation(flag uint32) (finished bool) {
	if a.state.And(^flag)&(writePending|readPending) != flag {
		return false
	}
	if !a.KeepAlive || a.writeFailed {
		a.closeConn()
	} else if a.takeConn() {
		err := a.conn.Pooled.Release()
		if trace := a.policy.Trace; trace != nil && trace.PutIdleConn != nil {
			trace.PutIdleConn(err)
		}
	}
	return true
}

// takeConn reports whether the caller is the one goroutine that closes or releases the connection.
func (a *Attempt) takeConn() bool { return a.state.And(^connOwned)&connOwned != 0 }

// closeConn closes the connection, unless it is already closed or released.
func (a *Attempt) closeConn() { a.closeOrResetConn(false) }

func (a *Attempt) closeOrResetConn(reset bool) {
	if !a.takeConn() {
		return
	}
	a.decideContinue(false)
	// These calls fail only if the stream is already closed.
	if reset {
		_ = a.conn.Stream.Abort()
	}
	if a.conn.Pooled != nil {
		a.conn.Pooled.Close()
	} else {
		_ = a.conn.Stream.Close()
	}
}

// Cancel interrupts the write and the read. Err returns cause, unless the response was complete.
// It must not be concurrent with Begin.
func (a *Attempt) Cancel(cause error) { a.cancel(cause, false) }

func (a *Attempt) cancel(cause error, reset bool) {
	a.cause.CompareAndSwap(nil, &cause)
	a.closeOrResetConn(reset)
}

// failedOnStaleConn reports whether the failure may be due to a server that closed the connection while it was idle.
func (a *Attempt) failedOnStaleConn() bool {
	return a.conn.Reused && !a.responseStarted && a.getCancelCause() == nil && !errors.Is(a.readErr, os.ErrDeadlineExceeded)
}

// ConsumeRetry reports whether the request of a finished, failed attempt gets another one, and
// updates its policy.
func (a *Attempt) ConsumeRetry(policy *Policy) bool {
	switch {
	case !a.failedOnStaleConn():
		return false
	case !a.wroteBytes:
		return true
	default:
		return policy.consumeReplay()
	}
}
