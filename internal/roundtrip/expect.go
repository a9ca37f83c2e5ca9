package roundtrip

import (
	"net/http"
	"time"

	"github.com/baton/baton/internal/http1"
)

// waitForContinue is called by the writer after it has sent the header of a request with
// Policy.ExpectsContinue. It reports whether to send the body.
func (e *exchange) waitForContinue() (sendBody bool) {
	if trace := e.policy.Trace; trace != nil && trace.Wait100Continue != nil {
		trace.Wait100Continue()
	}
	timeout := e.policy.Transport.ContinueTimeout
	if timeout <= 0 {
		return true
	}
	select {
	case sendBody = <-e.continueDecision:
		return sendBody
	case <-time.After(timeout):
		return true
	}
}

// decideContinue sets the result of waitForContinue, unless it is already set.
func (e *exchange) decideContinue(sendBody bool) {
	if e.continueDecision == nil {
		return
	}
	select {
	case e.continueDecision <- sendBody:
	default:
	}
}

// handleContinue is called for a 100 Continue.
func (e *exchange) handleContinue() {
	if trace := e.policy.Trace; trace != nil && trace.Got100Continue != nil {
		trace.Got100Continue()
	}
	e.decideContinue(true)
}

// handleInterim processes the 1xx response that parser has just found in head.
func (a *Attempt) handleInterim(parser *http1.ResponseParser, head []byte) error {
	if parser.Status == http.StatusContinue && a.policy.ExpectsContinue && !a.gotContinue {
		a.gotContinue = true
		a.handleContinue()
	}
	return a.traceInterim(parser, head)
}
