package http2conn

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/membudget"
)

const (
	// defaultConnWindowBytes exceeds the sum of the streams' windows, so that a stream which is not read delays no other.
	defaultConnWindowBytes = 1 << 30
	defaultPingTimeout     = 15 * time.Second
	// maxTableSize is the exclusive limit that net/http documents for both HPACK tables.
	maxTableSize = 4 << 20
	// headerListAllowance is added to a limit on HTTP/1.1's header bytes, because HTTP/2 counts 32 more for each field.
	headerListAllowance = 10 * 32
)

// A Config has the limits of a connection. It must not change once a connection uses it.
type Config struct {
	Local http2.Settings // what is sent to the peer
	// MaxStreamWindowBytes is the size to which the window of a bulk transfer grows, from Local.InitialWindowSize.
	MaxStreamWindowBytes int
	ConnWindowBytes      int
	MaxEncoderTableSize  uint32
	MaxTrailerCount      int // or zero for no limit
	// Memory counts the header sections, unread bodies and grown windows of each connection. It may be nil.
	Memory *membudget.Budget

	// Each of these may be limit.NoTimeout.
	IdleTimeout   time.Duration // with no stream
	WindowTimeout time.Duration // for a write that flow control blocks
	PingInterval  time.Duration // with no input, before a PING
	PingTimeout   time.Duration // for any input after that PING

	WriteByteTimeout  time.Duration // if positive, it replaces the socket's write timeout
	PermitsAllCiphers bool
	CountError        func(errorType string) // may be nil
}

// NewConfig returns a Config with no timeouts, and the given size of each stream's window.
func NewConfig(initialWindowBytes, maxWindowBytes, maxHeaderBytes int) Config {
	local := http2.GetDefaultSettings()
	local.InitialWindowSize = uint32(initialWindowBytes)
	local.MaxHeaderListSize = uint32(min(maxHeaderBytes, http2.MaxWindowBytes-headerListAllowance) + headerListAllowance)
	return Config{
		Local: local, MaxStreamWindowBytes: maxWindowBytes, ConnWindowBytes: defaultConnWindowBytes, MaxEncoderTableSize: http2.DefaultHeaderTableSize,
		IdleTimeout: limit.NoTimeout, WindowTimeout: limit.NoTimeout, PingInterval: limit.NoTimeout, PingTimeout: defaultPingTimeout,
	}
}

// Apply copies the fields of source that apply to both endpoints. source may be nil. As in net/http, a field
// that is zero or out of its range is ignored.
func (c *Config) Apply(source *http.HTTP2Config) {
	if source == nil {
		return
	}
	setIfInRange(&c.Local.HeaderTableSize, source.MaxDecoderHeaderTableSize, 1, maxTableSize-1)
	setIfInRange(&c.MaxEncoderTableSize, source.MaxEncoderHeaderTableSize, 1, maxTableSize-1)
	setIfInRange(&c.Local.MaxFrameSize, source.MaxReadFrameSize, http2.DefaultMaxFrameBytes, http2.MaxFrameBytes)
	setIfInRange(&c.ConnWindowBytes, source.MaxReceiveBufferPerConnection, http2.DefaultWindowBytes, http2.MaxWindowBytes)
	if setIfInRange(&c.MaxStreamWindowBytes, source.MaxReceiveBufferPerStream, 1, http2.MaxWindowBytes) {
		c.Local.InitialWindowSize = uint32(c.MaxStreamWindowBytes)
	}
	c.PingInterval = limit.ResolveDuration(source.SendPingTimeout, c.PingInterval)
	c.PingTimeout = cmp.Or(max(source.PingTimeout, 0), c.PingTimeout)
	c.WriteByteTimeout, c.PermitsAllCiphers, c.CountError = source.WriteByteTimeout, source.PermitProhibitedCipherSuites, source.CountError
}

func setIfInRange[T int | uint32](field *T, value, minValue, maxValue int) (isSet bool) {
	isSet = value >= minValue && value <= maxValue
	if isSet {
		*field = T(value)
	}
	return isSet
}

// GetMaxInputBytes returns how much input a connection may leave unconsumed: an incomplete header block.
func (c *Config) GetMaxInputBytes() int {
	return int(min(3*int64(c.Local.MaxHeaderListSize)+2*int64(c.Local.MaxFrameSize), http2.MaxWindowBytes))
}

// IsUsableWith reports whether config allows a version and a cipher suite that RFC 9113, section 9.2 does.
func (c *Config) IsUsableWith(config *tls.Config) bool {
	if config.MaxVersion != 0 && config.MaxVersion < tls.VersionTLS12 {
		return false
	}
	return config.MinVersion >= tls.VersionTLS13 || config.CipherSuites == nil || slices.ContainsFunc(config.CipherSuites, c.permitsCipherSuite)
}

// permitsCipherSuite reports whether a suite of TLS 1.2 has an ephemeral key exchange and an AEAD cipher.
func (c *Config) permitsCipherSuite(id uint16) bool {
	name := tls.CipherSuiteName(id)
	return c.PermitsAllCiphers || strings.Contains(name, "_ECDHE_") && (strings.Contains(name, "_GCM_") || strings.Contains(name, "_CHACHA20_"))
}

// checkTLS returns the connection error for a state that HTTP/2 prohibits. state is nil without TLS.
func (c *Config) checkTLS(state *tls.ConnectionState) *http2.Error {
	if state == nil || state.Version >= tls.VersionTLS13 || state.Version == tls.VersionTLS12 && c.permitsCipherSuite(state.CipherSuite) {
		return nil
	}
	return http2.NewConnError(http2.CodeInadequateSecurity, "HTTP/2 prohibits %s with %s", tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite))
}
