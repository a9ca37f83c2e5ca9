package httpclient

import (
	"fmt"
	"net/http"
	"reflect"
)

// checkRegisteredProtocols rejects a round tripper that was passed to source.RegisterProtocol for http or https.
// It may be a mock or an access policy, so a request must not bypass it. Any other scheme fails as unsupported.
func checkRegisteredProtocols(source *http.Transport) error {
	for scheme, roundTripperType := range getRegisteredTypes(source) {
		if scheme == "http" || scheme == "https" && !isHTTP2RoundTripper(roundTripperType) {
			return fmt.Errorf("httpclient: http.Transport.RegisterProtocol was called with %q and a %v, which NewTransportFrom cannot use: select by scheme in a RoundTripper that wraps the result",
				scheme, roundTripperType)
		}
	}
	return nil
}

// isHTTP2RoundTripper reports whether net/http or x/net registers this type for https, in order to negotiate HTTP/2.
func isHTTP2RoundTripper(roundTripperType reflect.Type) bool {
	reference := new(http.Transport)
	reference.CloseIdleConnections() // its first use registers net/http's
	return roundTripperType == getRegisteredTypes(reference)["https"] || roundTripperType.PkgPath() == "golang.org/x/net/http2"
}

// getRegisteredTypes returns the type of each scheme's registered round tripper. net/http has no accessor, so it
// reads an unexported field. If a Go release changes that field, the result is empty and a test fails.
func getRegisteredTypes(source *http.Transport) map[string]reflect.Type {
	registry := reflect.ValueOf(source).Elem()
	for _, name := range []string{"altProto", "v"} { // an atomic.Value, and its content
		if registry.Kind() == reflect.Struct {
			registry = registry.FieldByName(name)
		}
	}
	if registry.Kind() != reflect.Interface || registry.IsNil() || registry.Elem().Type() != reflect.TypeFor[map[string]http.RoundTripper]() {
		return nil
	}
	types := make(map[string]reflect.Type)
	for scheme, roundTripper := range registry.Elem().Seq2() {
		if !roundTripper.IsNil() {
			types[scheme.String()] = roundTripper.Elem().Type()
		}
	}
	return types
}
