package roundtrip

import (
	"context"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"os"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/net"
)

// These have net/http's text, because libraries match it.
var (
	// ErrHeaderTimeout reports that TransportConfig.HeaderTimeout has expired.
	ErrHeaderTimeout error = &timeoutError{"net/http: timeout awaiting response headers", context.DeadlineExceeded}
	// ErrTLSHandshakeTimeout reports that http.Transport.TLSHandshakeTimeout has expired.
	ErrTLSHandshakeTimeout error = &timeoutError{message: "net/http: TLS handshake timeout"}
	// ErrReadAfterClose is the error of a read from a closed response body.
	ErrReadAfterClose error = readAfterCloseError{}
)

// A timeoutError is a net.Error whose Timeout method returns true.
type timeoutError struct {
	message string
	wrapped error // may be nil
}

func (e *timeoutError) Error() string { return e.message }
func (*timeoutError) Timeout() bool   { return true }
func (*timeoutError) Temporary() bool { return true }
func (e *timeoutError) Unwrap() error { return e.wrapped }

type readAfterCloseError struct{}

func (readAfterCloseError) Error() string { return "http: read on closed response body" }
func (readAfterCloseError) Unwrap() error { return http.ErrBodyReadAfterClose }

// NewTimeoutError returns an error that names c.ResponseTimeout and wraps os.ErrDeadlineExceeded.
func (c *TransportConfig) NewTimeoutError() error {
	message := fmt.Sprintf("%s: no response within Transport.ResponseTimeout of %v", c.ErrorPrefix, c.ResponseTimeout)
	return &timeoutError{message, os.ErrDeadlineExceeded}
}

// newHeaderTimeoutError returns the error for the expiry of getHeaderTimeout.
func (c *TransportConfig) newHeaderTimeoutError() error {
	if c.HeaderTimeout == c.getHeaderTimeout() {
		return ErrHeaderTimeout
	}
	return c.NewTimeoutError()
}

func (c *TransportConfig) newHeaderSizeError() error {
	return fmt.Errorf("%s: server response headers exceeded %d bytes: see Transport.MaxResponseHeaderBytes", c.ErrorPrefix, c.MaxHeaderBytes)
}

// UnwrapStreamError returns the error that a standard net.Conn or a tls.Conn would give instead of err, an error
// of a net.Stream. A Stream wraps every error in a *net.OpError, and they wrap only those of the socket.
func UnwrapStreamError(err error) error {
	opErr, ok := err.(*stdnet.OpError)
	if !ok || opErr.Err == net.ErrClosed || opErr.Err == os.ErrDeadlineExceeded {
		return err
	}
	if syscallErr, ok := opErr.Err.(*os.SyscallError); ok {
		return &stdnet.OpError{Op: syscallErr.Syscall, Net: opErr.Net, Addr: opErr.Addr, Err: syscallErr}
	}
	return opErr.Err
}

// convertBodyError returns the error of a response body that err has interrupted. A context's cause may be io.EOF,
// with which the body would appear complete.
func convertBodyError(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Err returns the request's error after EndRead, or nil if the response is complete.
func (a *Attempt) Err() error {
	if a.readErr == nil {
		return nil
	}
	return a.resolveError(a.readErr)
}

// resolveError returns the error that the request reports for readErr. As in net/http, only an error
// within the header section is wrapped: callers compare the others with == or assert their types.
func (a *Attempt) resolveError(readErr error) error {
	if cause := a.getCancelCause(); cause != nil {
		return cause
	}
	config := a.policy.Transport
	isTimeout := errors.Is(readErr, os.ErrDeadlineExceeded) && !a.HasHeader()
	switch {
	case isTimeout && config.getHeaderTimeout() != limit.NoTimeout:
		return config.newHeaderTimeoutError()
	case errors.Is(readErr, http1.ErrHeaderTooLarge) && !a.HasHeader() && config.MaxHeaderBytes > 0:
		return config.newHeaderSizeError()
	case !a.responseStarted || a.HasHeader():
		return UnwrapStreamError(readErr)
	default:
		return fmt.Errorf("%s: HTTP/1.x transport connection broken: %w", config.ErrorPrefix, UnwrapStreamError(readErr))
	}
}

// getCancelCause returns why the attempt was cancelled, or nil.
func (a *Attempt) getCancelCause() error {
	if a.ctx.Err() != nil {
		return context.Cause(a.ctx)
	}
	if cause := a.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}
