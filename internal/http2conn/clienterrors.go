package http2conn

import (
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"reflect"

	"github.com/baton/baton/internal/http2"
)

// ErrConnUnusable reports that a connection has no stream for a request, of which nothing was sent.
var ErrConnUnusable = errors.New("the HTTP/2 connection is closing, or has reached the server's SETTINGS_MAX_CONCURRENT_STREAMS")

// errFromPeer is the cause of a RST_STREAM frame. connect-go matches its text.
var errFromPeer = errors.New("received from peer")

// A StreamError is the error of a stream that was reset. It has the fields and the text of golang.org/x/net/http2's.
type StreamError struct {
	StreamID uint32
	Code     http2.ErrorCode
	Cause    error
}

func (e StreamError) Error() string {
	return fmt.Sprintf("stream error: stream ID %d; %v; %v", e.StreamID, e.Code, e.Cause)
}

// As lets errors.As convert e to any struct with the same fields, so that callers can use x/net's type without Baton linking it.
func (e StreamError) As(target any) bool {
	destination, source := reflect.ValueOf(target).Elem(), reflect.ValueOf(e)
	if destination.Kind() != reflect.Struct || destination.NumField() != source.NumField() {
		return false
	}
	converted := reflect.New(destination.Type()).Elem()
	for field, value := range source.Fields() {
		counterpart := converted.FieldByName(field.Name)
		if !counterpart.IsValid() || counterpart.Kind() != value.Kind() || !value.CanConvert(counterpart.Type()) {
			return false
		}
		counterpart.Set(value.Convert(counterpart.Type()))
	}
	destination.Set(converted)
	return true
}

// A GoAwayError is the error of a stream that did not complete after a GOAWAY frame.
type GoAwayError struct {
	LastStreamID uint32
	Code         http2.ErrorCode
	DebugData    string
}

// Error has net/http's text, because libraries match it.
func (e *GoAwayError) Error() string {
	return fmt.Sprintf("http2: server sent GOAWAY and closed the connection; LastStreamID=%d, ErrCode=%v, debug=%.200q", e.LastStreamID, e.Code, e.DebugData)
}

// newStartError returns the error of a connection that failed before the server's settings.
func newStartError(cause error) error {
	return fmt.Errorf("the server did not respond in HTTP/2: %w", cause)
}

// A Failure says what a stream's error implies for a retry.
type Failure uint8

const (
	// FailureOther allows no retry.
	FailureOther Failure = iota
	// FailureUnprocessed means that the server has not processed the request (RFC 9113, section 8.7).
	FailureUnprocessed
	// FailureRequiresHTTP1 is FailureUnprocessed from a server that requires HTTP/1.1 for the request.
	FailureRequiresHTTP1
	// FailureStaleConn means that a connection which worked before the request was lost before any response.
	FailureStaleConn
)

// classifyError returns the error that the caller gets for s.err, and its consequence if no response has begun.
func (c *ClientConn) classifyError(s *ClientStream) (Failure, error) {
	if s.isCancelled { // the cause may be the error of another stream, which the request body reads
		return FailureOther, s.err
	}
	if c.err != nil && !c.hasSettings {
		return FailureOther, newStartError(c.err)
	}
	switch err := s.err.(type) {
	case *GoAwayError:
		switch {
		case err.Code == http2.CodeHTTP11Required:
			return FailureRequiresHTTP1, err
		case err.Code == http2.CodeNoError || s.id > 1: // a server that rejects the first stream would reject the next connection too
			return FailureUnprocessed, err
		}
		return FailureOther, err
	case *http2.Error:
		return c.classifyProtocolError(err)
	}
	if c.err == nil {
		return FailureOther, s.err
	}
	failure := FailureOther
	if s.isConnReused {
		failure = FailureStaleConn
	}
	_, isSocketError := s.err.(*stdnet.OpError)
	switch {
	case c.goAway != nil && (isSocketError || s.err == errPeerClosed):
		return failure, c.goAway
	case s.err == errPeerClosed:
		return failure, io.ErrUnexpectedEOF // callers compare it with ==
	default:
		return failure, s.err
	}
}

func (c *ClientConn) classifyProtocolError(err *http2.Error) (Failure, error) {
	switch {
	case err.StreamID == 0:
		return FailureOther, err
	case err.IsTruncation:
		return FailureOther, io.ErrUnexpectedEOF
	case err.Reason != "":
		return FailureOther, StreamError{err.StreamID, err.Code, errors.New(err.Reason)}
	}
	if err.Code != http2.CodeNoError {
		c.countError("recv_rststream_", err.Code)
	}
	converted := StreamError{err.StreamID, err.Code, errFromPeer}
	switch err.Code {
	case http2.CodeRefusedStream:
		return FailureUnprocessed, converted
	case http2.CodeHTTP11Required:
		return FailureRequiresHTTP1, converted
	default:
		return FailureOther, converted
	}
}
