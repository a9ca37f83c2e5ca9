package roundtrip

import (
	"net/http"
	"net/http/httptrace"
	"slices"
	"time"

	"github.com/baton/baton/internal/http1"
)

// DefaultResponseTimeout is the default of ResponseTimeout in both transports.
const DefaultResponseTimeout = 2 * time.Minute

// A TransportConfig has the settings that are the same for all requests of a transport.
type TransportConfig struct {
	ErrorPrefix     string        // the package name that starts each error message
	ResponseTimeout time.Duration // or limit.NoTimeout
	// HeaderTimeout, if positive, is http.Transport.ResponseHeaderTimeout. Do applies it; other readers must do so themselves.
	HeaderTimeout time.Duration
	// ContinueTimeout is how long a body waits for 100 Continue, with Policy.ExpectsContinue.
	ContinueTimeout time.Duration
	MaxHeaderBytes  int // of a response; zero selects http1's default
}

// getHeaderTimeout returns the shorter of ResponseTimeout and HeaderTimeout.
func (c *TransportConfig) getHeaderTimeout() time.Duration {
	if c.HeaderTimeout > 0 {
		return min(c.ResponseTimeout, c.HeaderTimeout)
	}
	return c.ResponseTimeout
}

// A WriteMode is how a request is written.
type WriteMode uint8

const (
	// WriteInline is one write that fits in the socket buffer, so it ends even if the server does not read.
	WriteInline WriteMode = iota
	// WriteKnownLength writes a body of known length on its own goroutine.
	WriteKnownLength
	// WriteUnknownLength writes a body that may never end on its own goroutine.
	WriteUnknownLength
)

// A Policy has the properties of a request that determine how its response is framed,
// whether its connection is reused, and whether it is retried.
type Policy struct {
	Transport TransportConfig
	// Trace, which may be nil, receives the events from WroteHeaders to PutIdleConn.
	Trace *httptrace.ClientTrace
	// ReportHeaderFields, which may be nil, calls Trace.WroteHeaderField for each field.
	ReportHeaderFields func()
	WriteMode          WriteMode
	// ExpectsContinue delays the body until 100 Continue. WriteMode must not be WriteInline.
	ExpectsContinue bool
	// CloseConn prevents reuse of the connection.
	CloseConn bool
	// AllowUpgrade makes Do return the connection as the body of a 101 response.
	AllowUpgrade bool
	// ResetOnUploadError resets the connection, instead of closing it, if the request body fails or a write
	// times out. After a clean close the server would accept the truncated body as complete.
	ResetOnUploadError bool
	// Replayable allows one more attempt after the request may have reached the server.
	Replayable bool
	// PreferNewConn is set by Attempt.ConsumeRetry when it clears Replayable. The replay should use a new
	// connection, since the cause of the failure may also affect the other idle connections.
	PreferNewConn bool

	// NamesVersionInUserAgent means that the User-Agent is net/http's default, which differs in HTTP/2.
	NamesVersionInUserAgent bool
	// AllowsHTTP1 lets StreamAttempt.ConsumeRetry set RequiresHTTP1, for a server that refuses the request in HTTP/2.
	AllowsHTTP1, RequiresHTTP1 bool

	isHead, isConnect bool
	refusalCount      uint8 // streams of the request that the server has not processed
}

// NewPolicy returns the policy for a request with this method and header. Its WriteMode is WriteInline.
func NewPolicy(config TransportConfig, method string, header http.Header) Policy {
	return Policy{
		Transport:    config,
		CloseConn:    hasToken(header["Connection"], "close"),
		AllowUpgrade: len(header["Upgrade"]) > 0,
		Replayable:   isReplayable(method, header),
		isHead:       method == http.MethodHead,
		isConnect:    method == http.MethodConnect,
	}
}

// consumeReplay reports whether a request that may have reached the server is sent again. That happens at most once
// (RFC 9110, 9.2.2): otherwise one that crashes its handler would be sent on every idle connection.
func (p *Policy) consumeReplay() bool {
	if !p.Replayable {
		return false
	}
	p.Replayable, p.PreferNewConn = false, true
	return true
}

// HasExpectContinue reports whether header asks the server to approve the request's body.
func HasExpectContinue(header http.Header) bool { return hasToken(header["Expect"], "100-continue") }

// IsUpgrade reports whether header requests or accepts a protocol switch.
func IsUpgrade(header http.Header) bool {
	return len(header["Upgrade"]) > 0 && hasToken(header["Connection"], "upgrade")
}

func hasToken(values []string, lowerToken string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return http1.HasToken(value, lowerToken) })
}

// isReplayable is net/http's condition for sending a request a second time.
func isReplayable(method string, header http.Header) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	_, hasKey := header["Idempotency-Key"]
	_, hasLegacyKey := header["X-Idempotency-Key"]
	return hasKey || hasLegacyKey
}
