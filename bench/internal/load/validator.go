package load

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/baton/baton/internal/http1"
)

// ErrUnexpectedResponse reports a response that was received but failed validation.
var ErrUnexpectedResponse = errors.New("unexpected response")

// A Validator checks the responses on one connection.
type Validator interface {
	// Consume processes the next input, which is nil at EOF. It reports whether the response is complete,
	// and is then ready for the next one. An error other than ErrUnexpectedResponse means that the
	// connection failed.
	Consume(input []byte) (complete bool, err error)
	// IsReusable reports whether the connection can carry another request.
	IsReusable() bool
}

// NewExactValidatorFactory returns a constructor of validators that expect exactly response, followed by EOF
// if expectsClose is set.
func NewExactValidatorFactory(response []byte, expectsClose bool) func() Validator {
	return func() Validator { return &exactValidator{expected: response, expectsClose: expectsClose} }
}

type exactValidator struct {
	expected      []byte
	expectsClose  bool
	receivedBytes int
}

func (v *exactValidator) IsReusable() bool { return !v.expectsClose }

func (v *exactValidator) Consume(input []byte) (bool, error) {
	if !bytes.HasPrefix(v.expected[v.receivedBytes:], input) {
		return false, fmt.Errorf("%w: got %.200q after %d bytes, expected %.200q", ErrUnexpectedResponse, input, v.receivedBytes, v.expected[v.receivedBytes:])
	}
	v.receivedBytes += len(input)
	switch isComplete := v.receivedBytes == len(v.expected); {
	case isComplete && (input == nil || !v.expectsClose):
		v.receivedBytes = 0
		return true, nil
	case input == nil:
		return false, io.ErrUnexpectedEOF
	default:
		return false, nil
	}
}

// An HTTPExpectation describes a valid HTTP response, received over HTTP or uwsgi.
type HTTPExpectation struct {
	Status int    // zero for any from 200 to 299
	Body   []byte // nil for any
	// CheckBody validates the complete body. It may be nil.
	CheckBody     func(body []byte) error
	IsHead        bool // the request is a HEAD
	ExpectsClose  bool // the connection carries one request
	PipelineDepth int  // the number of such responses that complete an HTTP/1.1 exchange, if above 1
}

func (expected *HTTPExpectation) checkResponse(status int, body *bodyChecker) error {
	switch {
	case status != expected.Status && (expected.Status != 0 || status < http.StatusOK || status >= http.StatusMultipleChoices):
		return fmt.Errorf("%w: status %d", ErrUnexpectedResponse, status)
	case body.differs || expected.Body != nil && body.size != len(expected.Body):
		return fmt.Errorf("%w: the body of %d bytes differs from the expected body of %d bytes", ErrUnexpectedResponse, body.size, len(expected.Body))
	case expected.CheckBody != nil:
		return expected.CheckBody(body.content)
	default:
		return nil
	}
}

// A bodyChecker compares a response body with the expected one as it arrives.
type bodyChecker struct {
	size    int
	differs bool
	content []byte // kept only for CheckBody
}

func (b *bodyChecker) consume(expected *HTTPExpectation, chunk []byte) {
	b.differs = b.differs || expected.Body != nil && !bytes.HasPrefix(expected.Body[b.size:], chunk)
	b.size += len(chunk)
	if expected.CheckBody != nil {
		b.content = append(b.content, chunk...)
	}
}

func (b *bodyChecker) reset() { *b = bodyChecker{content: b.content[:0]} }

// NewValidator returns a validator for one HTTP/1.1 or uwsgi connection.
func (expected HTTPExpectation) NewValidator() Validator {
	return &httpValidator{HTTPExpectation: expected}
}

type httpValidator struct {
	HTTPExpectation
	parser        http1.ResponseParser
	body          http1.Body
	inBody        bool
	pending       []byte // an incomplete header section or chunk size line
	checker       bodyChecker
	reusable      bool
	responseCount int // of the current exchange that are complete
}

func (v *httpValidator) IsReusable() bool { return v.reusable }

func (v *httpValidator) Consume(input []byte) (bool, error) {
	if input == nil {
		if !v.inBody || v.responseCount+1 < v.PipelineDepth || v.parser.Chunked || v.parser.Length != http1.NoLength && !v.body.Done() {
			return false, io.ErrUnexpectedEOF
		}
		return v.finishResponse(false)
	}
	if len(v.pending) > 0 {
		input = append(v.pending, input...)
	}
	consumed, err := v.parse(input)
	for err == nil && v.body.Done() && v.responseCount+1 < v.PipelineDepth {
		if _, err := v.finishResponse(false); err != nil {
			return false, err
		}
		v.responseCount++
		input = input[consumed:]
		consumed, err = v.parse(input)
	}
	v.pending = append(v.pending[:0], input[consumed:]...)
	switch {
	case errors.Is(err, http1.ErrIncomplete):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("%w: %w", ErrUnexpectedResponse, err)
	case !v.body.Done():
		return false, nil
	case len(v.pending) > 0:
		return false, fmt.Errorf("%w: extra data %.100q after the response", ErrUnexpectedResponse, v.pending)
	case v.ExpectsClose: // wait for EOF, so that the server closes first, as it does behind nginx
		return false, nil
	default:
		v.responseCount = 0
		return v.finishResponse(!v.parser.Close)
	}
}

func (v *httpValidator) parse(input []byte) (consumed int, err error) {
	if !v.inBody {
		skipped, header, err := v.parser.FindHeader(input)
		consumed = skipped
		if err != nil {
			return consumed, err
		}
		consumed += len(header)
		v.body, v.inBody = v.parser.ResponseBody(v.IsHead), true
	}
	n, err := v.body.Skip(input[consumed:], v.compareBody)
	return consumed + n, err
}

func (v *httpValidator) compareBody(chunk []byte) { v.checker.consume(&v.HTTPExpectation, chunk) }

func (v *httpValidator) finishResponse(reusable bool) (bool, error) {
	err := v.checkResponse(v.parser.Status, &v.checker)
	v.parser.Reset()
	v.checker.reset()
	v.inBody, v.reusable = false, reusable
	return true, err
}
