// Package hostname converts international host names to ASCII, as net/http's client does.
//
// It is separate from http1 because its Unicode tables add 250 KB to a program, which a server should not link.
package hostname

import (
	"net"
	"net/url"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/idna"
)

// EncodeForHeader returns hostPort in Punycode, for a Host header. Unlike EncodeForDial, it does not map case.
func EncodeForHeader(hostPort string) (string, error) { return httpguts.PunycodeHostPort(hostPort) }

// EncodeForDial returns hostPort, the Host of a URL, with an international name in the ASCII form that
// net/http dials and sends as the TLS server name. A name that has no such form is unchanged.
func EncodeForDial(hostPort string) string {
	if isASCII(hostPort) {
		return hostPort
	}
	u := url.URL{Host: hostPort}
	name, err := idna.Lookup.ToASCII(u.Hostname())
	switch {
	case err != nil || name == "":
		return hostPort
	case u.Port() == "":
		return name
	default:
		return net.JoinHostPort(name, u.Port())
	}
}

// EncodeURL returns u, or a copy of it if EncodeForDial changes its Host.
func EncodeURL(u *url.URL) *url.URL {
	host := EncodeForDial(u.Host)
	if host == u.Host {
		return u
	}
	encoded := *u
	encoded.Host = host
	return &encoded
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
