package roundtrip

import (
	"net/http"
	"net/http/httptrace"
	"net/textproto"

	"github.com/baton/baton/internal/http1"
)

// traceHeader reports the fields of the request's header, and then its end. Like net/http, the writer
// calls it before the system call, so that these events precede those of the response.
func (a *Attempt) traceHeader() {
	if report := a.policy.ReportHeaderFields; report != nil {
		report()
	}
	if trace := a.policy.Trace; trace != nil && trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
}

func (e *exchange) traceWroteRequest(err error) {
	if trace := e.policy.Trace; trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}

// traceInterim reports the 1xx response that parser has just found in head.
func (a *Attempt) traceInterim(parser *http1.ResponseParser, head []byte) error {
	trace := a.policy.Trace
	if trace == nil || trace.Got1xxResponse == nil {
		return nil
	}
	parser.InterimBytes = 0 // as in net/http, the hook is responsible for limiting their number
	var response http.Response
	parser.FillResponse(&response, head, a.policy.isHead)
	return trace.Got1xxResponse(response.StatusCode, textproto.MIMEHeader(response.Header))
}
