package uwsgi

import (
	"net/http"
	"net/netip"
)

// IsReadingBody reports whether another goroutine is in r.Body.Read.
func IsReadingBody(r *http.Request) bool {
	mu := &r.Body.(*httpBody).mu
	if !mu.TryLock() {
		return true
	}
	mu.Unlock()
	return false
}

// AllowsUWSGIPeer applies the address rule of a uwsgi listener with these TrustedProxies.
func AllowsUWSGIPeer(trustedProxies []string, peer netip.Addr) (bool, error) {
	proxies, err := parseTrustedProxies(trustedProxies)
	return proxies.allowsUWSGI(peer), err
}

// ReservedBytes returns what counts against MaxMemory.
func (s *Server) ReservedBytes() int64 {
	s.initCore()
	return s.config.memory.ReservedBytes()
}
