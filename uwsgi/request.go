package uwsgi

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/baton/baton/internal/reqtrack"
	"github.com/baton/baton/internal/uwsgiwire"
)

// A Request is the request of a native Handler. The handler borrows it, and the
// slices that its methods return, and must not use them after it returns.
//
// One goroutine at a time may use a Request, while another uses the Response.
type Request struct {
	owner *requestState
	// The protocol sets these from the method, if it gives them their HTTP semantics.
	isHead, isConnect bool
	mountPrefix       string // the prefix that Mounts has stripped from the path
	body              requestBody
	context           *requestContext // created on demand
	// logContext is the last value of context that was not nil, for the goroutines that write log records.
	logContext atomic.Pointer[requestContext]
}

func (r *Request) reset() {
	r.body.reset()
	r.isHead, r.isConnect, r.mountPrefix, r.context = false, false, "", nil
	if r.logContext.Load() != nil { // a load is cheaper than a store
		r.logContext.Store(nil)
	}
}

// Var returns a gateway variable, such as REMOTE_ADDR, or nil if there is none.
// The values of a repeated HTTP_ variable are joined; for any other name, the last value is returned.
// Over HTTP the server derives the standard variables itself.
func (r *Request) Var(name string) []byte {
	switch {
	case r.mountPrefix != "" && name == "SCRIPT_NAME":
		return []byte(r.mountPrefix)
	case r.mountPrefix != "" && name == "PATH_INFO":
		return r.Path()
	}
	value, _ := lookupVar(r.owner.protocol.getVarBlock(), name)
	return slices.Clip(value)
}

// Vars yields the variables in the order received, including repeated names.
func (r *Request) Vars() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for name, value := range uwsgiwire.All(r.owner.protocol.getVarBlock()) {
			if !uwsgiwire.IsFilteredVar(name) && !yield(slices.Clip(name), slices.Clip(value)) {
				return
			}
		}
	}
}

// Header returns a header that the client sent, or nil. The case of name does
// not matter. Repeated values are joined.
func (r *Request) Header(name string) []byte {
	var scratch [64]byte
	variable := uwsgiwire.AppendVarName(scratch[:0], name)
	if rawHeader, index := r.owner.protocol.getRawHeader(); index != nil && isHeaderVar(variable) {
		// This avoids building the variable block.
		if value, count := index.Lookup(rawHeader, name); count < 2 && !strings.Contains(name, "_") {
			return slices.Clip(value)
		}
	}
	return r.Var(string(variable))
}

// Method returns the request's method.
func (r *Request) Method() []byte { return slices.Clip(r.owner.protocol.getMethod()) }

// Query returns the query, still encoded and without its "?".
func (r *Request) Query() []byte { return slices.Clip(r.owner.protocol.getQuery()) }

// Path returns the full path as the front end decoded, normalised and rewrote
// it, which is what its access rules matched. Do not decode it again. It may
// contain any byte, CR and LF included.
//
// Over HTTP the server decodes it, and resolves "//", "." and "..", as nginx does.
// Under Mounts, it lacks the prefix.
func (r *Request) Path() []byte { return slices.Clip(r.owner.protocol.getPath()[len(r.mountPrefix):]) }

// ContentLength returns the size of the body, or -1 if it was not declared.
func (r *Request) ContentLength() int64 { return r.body.length }

// Read reads the body. The error is io.ErrUnexpectedEOF if the body is truncated, os.ErrDeadlineExceeded
// if it stalls, and ErrBodyTooLarge if it exceeds an explicit Server.MaxBodySize.
// After such an error the status is 400, 408 or 413, unless the handler sets one.
func (r *Request) Read(p []byte) (int, error) { return r.body.Read(p) }

// Body reads and returns the rest of the body. Above Server.MaxBodySize it returns
// ErrBodyTooLarge, and the status is then 413 unless the handler sets one. Above
// Server.MaxMemory it also fails, with status 503.
func (r *Request) Body() ([]byte, error) { return r.body.readAll() }

// Context returns a context that is cancelled when the client disconnects, the server
// is closed or the handler returns. Unlike r, it may be retained.
func (r *Request) Context() context.Context { return r.getContext() }

func (r *Request) getContext() *requestContext {
	if r.context == nil {
		rawHeader, _ := r.owner.protocol.getRawHeader()
		r.bindContext(new(requestContext), string(rawHeader))
	}
	return r.context
}

// bindContext makes c the request's context. rawHeader is a copy of the protocol's raw header.
func (r *Request) bindContext(c *requestContext, rawHeader string) {
	rs := r.owner
	c.init(rs, rawHeader, rs.deadline, rs.protocol)
	if r.mountPrefix != "" {
		c.mount.Store(r.newMountVars())
	}
	if previous := r.logContext.Load(); previous != nil { // startDeadline has discarded it
		reqtrack.AddLogAttrs(c, reqtrack.GetLogAttrs(previous))
	}
	r.context = c
	r.logContext.Store(c)
}

func (r *Request) endContext() (disconnected bool) { return r.context != nil && r.context.End() }
