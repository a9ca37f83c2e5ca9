package requestctx

import "context"

type drainKey struct{}

// Draining returns the Tracker.Draining channel of the server that ctx belongs to, or nil.
func Draining(ctx context.Context) <-chan struct{} {
	draining, _ := ctx.Value(drainKey{}).(<-chan struct{})
	return draining
}

// VarsKey is the context key of a request's Vars.
type VarsKey struct{}

// Vars are the gateway variables of a request.
type Vars interface {
	// LookupVar returns the value of the variable name, or "" if there is none.
	LookupVar(name string) string
}

// LookupVar returns a gateway variable of the request that ctx belongs to, or "" if there is none.
func LookupVar(ctx context.Context, name string) string {
	if vars, ok := ctx.Value(VarsKey{}).(Vars); ok {
		return vars.LookupVar(name)
	}
	return ""
}
