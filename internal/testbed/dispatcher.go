package testbed

import (
	"testing"

	"github.com/baton/baton/dispatcher"
)

// NewDispatcher returns a dispatcher that closes when the test ends. opts may be nil.
func NewDispatcher(t testing.TB, opts *dispatcher.Options) *dispatcher.Dispatcher {
	t.Helper()
	d, err := dispatcher.New(opts)
	RequireNoError(t, err)
	t.Cleanup(func() { RequireNoError(t, d.Close()) })
	return d
}
