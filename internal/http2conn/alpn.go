package http2conn

import (
	"fmt"
	"maps"
	"slices"
)

const (
	// ALPNProtocol is the name of HTTP/2 in TLS.
	ALPNProtocol = "h2"
	alpnHTTP1    = "http/1.1"
)

// AdjustNextProtos returns a copy of a tls.Config's NextProtos that has exactly the offered versions
// of HTTP. It keeps the order, and the other protocols, such as ACME's.
func AdjustNextProtos(nextProtos []string, offersHTTP2, offersHTTP1 bool) []string {
	names := slices.Clone(nextProtos)
	setOffered := func(name string, isOffered bool) {
		if !isOffered {
			names = slices.DeleteFunc(names, func(listed string) bool { return listed == name })
		} else if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	setOffered(ALPNProtocol, offersHTTP2)
	setOffered(alpnHTTP1, offersHTTP1)
	return names
}

// CheckTLSNextProto accepts only the entries of a TLSNextProto map that net/http and x/net/http2
// install, which this package replaces. The error starts with fieldName.
func CheckTLSNextProto[F any](fieldName string, entries map[string]F) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if name != ALPNProtocol && name != "unencrypted_http2" {
			return fmt.Errorf("%s has an entry for %q, but only HTTP/1.1 and HTTP/2 are supported", fieldName, name)
		}
	}
	return nil
}
