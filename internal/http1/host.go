package http1

import (
	"fmt"
	"strings"
)

// encodeHost converts r.Host, which is not a valid Host header, with r.EncodeHost.
func (r *RequestHead) encodeHost() error {
	if r.EncodeHost == nil {
		return fmt.Errorf("invalid host %q: write an international name in its xn-- form", r.Host)
	}
	encoded, err := r.EncodeHost(r.Host)
	switch {
	case err != nil:
		return fmt.Errorf("invalid host %q: %w", r.Host, err)
	case IsHost(encoded):
		r.Host = encoded
	default:
		r.Host, r.omittedHost = "", r.Host
	}
	return nil
}

// stripZone removes the zone of an IPv6 address, which has meaning only on the local host.
func stripZone(host string) string {
	if !strings.HasPrefix(host, "[") {
		return host
	}
	end := max(strings.LastIndexByte(host, ']'), 0)
	if zone := strings.LastIndexByte(host[:end], '%'); zone >= 0 {
		return host[:zone] + host[end:]
	}
	return host
}
