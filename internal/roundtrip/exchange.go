package roundtrip

import "context"

// An exchange is the part of an attempt that HTTP/1.1 and HTTP/2 share.
type exchange struct {
	// These are constant after init.
	ctx    context.Context
	policy Policy
	// continueDecision passes the writer whether to send the body. It is nil without Policy.ExpectsContinue.
	continueDecision chan bool
}

func (e *exchange) init(ctx context.Context, policy *Policy) {
	e.ctx, e.policy = ctx, *policy
	if policy.ExpectsContinue {
		e.continueDecision = make(chan bool, 1)
	}
}
