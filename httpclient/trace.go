package httpclient

import (
	"cmp"
	"context"
	"crypto/tls"
	stdnet "net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"

	"github.com/baton/baton/internal/addrcache"
	"github.com/baton/baton/internal/roundtrip"
)

// This file reports httptrace's events up to GotConn. Package roundtrip reports the later ones.

// hasDialTrace reports whether ctx has a trace with hooks for the name lookup or the connect.
func hasDialTrace(ctx context.Context) bool {
	trace := httptrace.ContextClientTrace(ctx)
	return trace != nil && (trace.DNSStart != nil || trace.DNSDone != nil || trace.ConnectStart != nil || trace.ConnectDone != nil)
}

func traceGetConn(trace *httptrace.ClientTrace, r route) {
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(formatHostPort(r.getFirstHop()))
	}
}

// traceTLSHandshake calls handshake between the TLS hooks of ctx's trace, and returns its error.
func traceTLSHandshake(ctx context.Context, handshake func() (*tls.ConnectionState, error)) error {
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.TLSHandshakeStart != nil {
		trace.TLSHandshakeStart()
	}
	state, err := handshake()
	if trace != nil && trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeDone(*cmp.Or(state, new(tls.ConnectionState)), err)
	}
	return err
}

// getTracedConn returns httptrace.GotConnInfo.Conn.
func (c *conn) getTracedConn() stdnet.Conn {
	if c.extension == nil {
		c.extension = &connExtension{tracedConn: addrcache.NewStream(c.stream)}
	}
	return c.extension.tracedConn
}

func traceGotConn(trace *httptrace.ClientTrace, c *conn, isReused bool) {
	if trace == nil || trace.GotConn == nil {
		return
	}
	info := httptrace.GotConnInfo{Conn: c.getTracedConn(), Reused: isReused}
	info.IdleTime, info.WasIdle = c.slot.GetIdleTime()
	trace.GotConn(info)
}

// setFieldReporter sets policy.ReportHeaderFields, if policy.Trace needs it. serialized is the request's
// header section, and header and requestsClose are the Request.Header and Request.Close that it was made from.
func setFieldReporter(policy *roundtrip.Policy, serialized []byte, header http.Header, requestsClose bool) {
	trace := policy.Trace
	if trace == nil || trace.WroteHeaderField == nil {
		return
	}
	fields := splitHeaderFields(string(serialized))
	slices.SortFunc(fields, func(a, b headerField) int {
		return cmp.Or(cmp.Compare(getFieldRank(a.name, header, requestsClose), getFieldRank(b.name, header, requestsClose)), cmp.Compare(a.name, b.name))
	})
	policy.ReportHeaderFields = func() {
		for _, field := range fields {
			trace.WroteHeaderField(field.name, field.values)
		}
	}
}

type headerField struct {
	name   string
	values []string
}

// splitHeaderFields returns a field for each run of lines with the same name. Trailer has a value for each name that it lists.
func splitHeaderFields(serialized string) (fields []headerField) {
	serialized, _, _ = strings.Cut(serialized, "\r\n\r\n")
	for _, line := range strings.Split(serialized, "\r\n")[1:] {
		name, value, _ := strings.Cut(line, ":")
		value = textproto.TrimString(value)
		switch last := len(fields) - 1; {
		case name == "Trailer":
			fields = append(fields, headerField{name, strings.Split(value, ",")})
		case last >= 0 && fields[last].name == name:
			fields[last].values = append(fields[last].values, value)
		default:
			fields = append(fields, headerField{name, []string{value}})
		}
	}
	return fields
}

// getFieldRank orders fields as net/http reports them: those that it derives from the request, then the
// request's own, then those that the transport adds. Fields of equal rank are in order of name.
func getFieldRank(name string, header http.Header, requestsClose bool) int {
	derivedNames := []string{"Host", "User-Agent", "Connection", "Content-Length", "Transfer-Encoding", "Trailer"}
	_, isOwn := header[name]
	index := slices.Index(derivedNames, name)
	switch {
	case index >= 0 && (name != "Connection" || requestsClose && !isOwn):
		return index
	case isOwn:
		return len(derivedNames)
	default:
		return len(derivedNames) + 1
	}
}
