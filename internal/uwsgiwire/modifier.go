package uwsgiwire

import (
	"errors"
	"fmt"
)

// A Modifier is a packet's modifier1.
type Modifier byte

const (
	// Request is an ordinary request.
	Request Modifier = 0
	// MountedRequest is a request whose PATH_INFO includes its SCRIPT_NAME.
	MountedRequest Modifier = 30
	// Ping requests a Pong.
	Ping Modifier = 100
)

// isRequest reports whether a packet with m has a block of request variables. uWSGI selects a plugin
// by the modifier, so these packets differ in nothing else. None is the first byte of HTTP or TLS.
func (m Modifier) isRequest() bool {
	switch m {
	case Request, MountedRequest,
		5,      // PSGI
		6,      // Lua
		7,      // Rack
		8,      // JVM
		9,      // CGI
		11,     // gccgo
		14,     // PHP
		15,     // Mono
		18,     // symcall
		19,     // SSI
		23,     // XSLT
		24,     // V8
		25,     // GridFS
		26, 27, // GlusterFS: the protocol's documentation has 26, and the plugin 27
		28,  // RADOS
		35,  // WebDAV
		250: // C++
		return true
	default:
		return false
	}
}

func newModifierError(modifier Modifier) error {
	const tlsHandshake, thriftBinary, thriftCompact = 0x16, 0x80, 0x82
	switch {
	case 'A' <= modifier && modifier <= 'Z':
		return errors.New("this socket expects uwsgi, not HTTP: connect with nginx's uwsgi_pass, not proxy_pass or curl")
	case modifier == tlsHandshake:
		return errors.New("this socket expects uwsgi, not TLS: for suwsgi://, set Server.UWSGITLSConfig; " +
			"for HTTPS, use ListenAndServeHTTP or set lifecycle.Endpoint.HTTP")
	case modifier == thriftBinary || modifier == thriftCompact:
		return errors.New("this socket expects uwsgi, not Thrift: call it over HTTP through nginx, or serve a thriftsrv.Server")
	default:
		return fmt.Errorf("this socket expects uwsgi with the modifier1 of a request, such as 0, not %d: check uwsgi_modifier1", modifier)
	}
}
