package uwsgi

import (
	"io"
	stdnet "net"
	"net/http"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/requestctx"
)

// A protocol carries one request and its response. Request, Response and requestState reach the
// client only through it, and make no assumption that the request has a connection to itself.
//
// An implementation owns a requestState. When it has parsed a request's header section, it calls
// begin, sets the request's body with initBuffered or initStreamed, and calls serve and then reset.
// serve calls the response methods in this order, from one goroutine at a time:
//
//	complete response:  closeBody, writeHeader, finish
//	streamed response:  writeHeader, writeBody..., closeBody, finish
//
// sendInformational may precede either. abort, expire or a hijack ends the sequence at any point, and only
// abort may follow a hijack.
// The request methods may run concurrently on another goroutine, until the handler returns.
// An implementation may also be a hijacker and a fileSender.
type protocol interface {
	requestHeaderReader
	requestBodyReader
	responseSender
	requestController
}

// A requestHeaderReader gives access to the request's header section. The slices are valid until reset.
type requestHeaderReader interface {
	getMethod() []byte
	getQuery() []byte
	// getPath returns the decoded and normalised path.
	getPath() []byte
	// getClientHost returns the value of REMOTE_ADDR.
	getClientHost() string
	// getVarBlock returns the gateway variables, in uwsgi's encoding.
	getVarBlock() []byte
	// getRawHeader returns the header section, and an index of its fields. The index is nil
	// if the fields are available only as variables.
	getRawHeader() (rawHeader []byte, index *http1.HeaderSection)
	// getMetadata returns what the request's context needs after the request has ended.
	getMetadata() requestMetadata
	// fillRequest fills in c.request, except for its Body. If callsHandler is false, the
	// server responds with an empty 200.
	fillRequest(c *adaptedRequest) (callsHandler bool, err error)
}

// A requestBodyReader reads a body that was set up with requestBody.initStreamed.
type requestBodyReader interface {
	// readBody is io.Reader's Read. It enforces Server.BodyTimeout, MinBodyRate and MaxBodySize, and
	// passes an error other than io.EOF to requestBody.recordError.
	readBody(p []byte) (int, error)
	// mergeTrailers adds the request's trailers to *trailer, after readBody has returned io.EOF.
	mergeTrailers(trailer *http.Header)
	// failBody drops the input that the protocol has buffered, and makes readBody fail with cause.
	// It returns the error that readBody will.
	failBody(cause error) error
	// cancelRead is called when Body.Close finds a readBody in progress. It ends that, if it can do so and still send the response.
	cancelRead()
	// interruptRead makes a concurrent readBody fail, and calls wait, which returns once that call has.
	interruptRead(wait func())
	// enableFullDuplex declares that the client interleaves the body with reading the response.
	enableFullDuplex()
	// closeBody is called when the handler has returned, also for a fully buffered body. It does not block.
	closeBody()
}

// A responseSender encodes and sends the response. A write that fails is followed by abort, except in finish.
type responseSender interface {
	// sendInformational sends a 1xx response at once, unless the peer might take it for the final one.
	sendInformational(status int, fields []headerField) error
	// writeHeader queues the header section for the next writeBody or finish, replacing any that is queued.
	// It may modify header.fields, and may block. It sends nothing of the final response, because
	// expire may still replace that.
	writeHeader(header *responseHeader)
	// writeBody sends what is queued and both parts of the body, which may be empty. It
	// returns when they are in the kernel, and enforces Server.WriteTimeout.
	writeBody(first, second []byte) error
	// cork declares that the next writeBody is one of a burst, and so may share a packet with later ones.
	cork()
	// finish sends what is queued, body and trailers, and ends the response. It may copy them and
	// send them later, unless goroutineExiting is set: then serve does not return to its caller.
	finish(body []byte, trailers []headerField, goroutineExiting bool) error
	// abort ends the response so that the client cannot take it for a complete one. With
	// deliversOutput, the client first receives what writeBody has sent, if that is possible.
	abort(deliversOutput bool)
	// hasFrontEnd reports whether the peer is known to be a proxy.
	hasFrontEnd() bool
	getTrailerSupport() trailerSupport
}

// A trailerSupport says which responses finish sends trailers for.
type trailerSupport uint8

const (
	trailersUnsupported   trailerSupport = iota
	trailersWithoutLength                // only those with no contentLength
	trailersAlways
)

// A requestController has the deadlines and the disconnect detection of one request. Any goroutine may
// call its methods, except hasDisconnected.
type requestController interface {
	requestctx.DisconnectNotifier
	// hasDisconnected is called when the handler has returned. Unless mustCheck is set, it may
	// return false to avoid a system call.
	hasDisconnected(mustCheck bool) bool
	// setReadDeadline replaces Server.BodyTimeout and MinBodyRate. The zero time means no limit.
	setReadDeadline(t time.Time) error
	// setWriteDeadline replaces Server.WriteTimeout. The zero time means no limit.
	setWriteDeadline(t time.Time) error
	// expire ends the request at Server.RequestTimeout, while the handler still runs and may be in any other
	// method. It aborts the response if outputStarted is set, and otherwise sends timeoutHeader and timeoutBody.
	expire(outputStarted bool)
}

// A hijacker is a protocol that can transfer its connection to the handler.
type hijacker interface {
	// beginHijack declares that the remaining input is tunnel data, which writes must not spool or discard.
	beginHijack()
	// hijack returns the connection. Its input starts with the unread part of the body.
	hijack() (stdnet.Conn, error)
}

// A fileSender is a protocol that can send a file without copying it.
type fileSender interface {
	// requiresLength reports whether sendFile works only for a response with a contentLength.
	requiresLength() bool
	// sendFile continues the body after writeBody with a prefix of file, which may be empty.
	sendFile(file io.Reader) (sent int64, err error)
}

// A headerField is one field of a response's header or trailer section. name is a token in any
// case. value is as the handler gave it, and the protocol must replace its control characters.
type headerField struct{ name, value string }

// A responseHeader is a response's header section before it is encoded.
type responseHeader struct {
	status int
	// fields has no Content-Length or Transfer-Encoding. It may have other connection-specific
	// fields from the handler, which the protocol interprets or drops.
	fields []headerField
	// handlerFieldCount is the number of fields from the handler. The server's own follow them.
	handlerFieldCount int
	contentLength     int64         // or noLength to send none
	date              clock.Instant // when the header section was completed
	// transferCodings lists the codings that the handler has applied to the body, such as gzip, without chunked.
	transferCodings string

	hasBody    bool // the status and the request's method allow a body
	hasDate    bool // the handler has set or suppressed Date, so the protocol adds none
	isStreamed bool // the handler is still running
	isTunnel   bool // tunnel data follows, after a Hijack or a successful CONNECT
	isIdentity bool // the handler's Transfer-Encoding is identity, so the body is not to be chunked
	isFailure  bool // this is the server's error page, and the rest of the request's input cannot be trusted
}
