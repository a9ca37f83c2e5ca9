package httpclient

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/baton/baton/internal/http1"
)

// This file gives errors the text or the identity that they have in net/http, because libraries
// decide by those whether to retry.

var (
	errNoHost          = errors.New("http: no Host in request URL")
	errRequestCanceled = errors.New("net/http: request canceled")
)

// convertPrepareError returns the error for a request that could not be serialized. As in net/http, an
// invalid field takes precedence over prepareErr.
func convertPrepareError(prepareErr error, header, trailer http.Header) error {
	return cmp.Or(findInvalidField(header, "Request.Header", "header"), findInvalidField(trailer, "Request.Trailer", "trailer"), prepareErr)
}

func findInvalidField(fields http.Header, parameter, section string) error {
	for name, values := range fields {
		switch {
		case !http1.IsToken(name):
			return fmt.Errorf("httpclient: %s has an invalid %s field name %q", parameter, section, name)
		case http1.CheckField(name, values) != nil: // the value may be a secret, so the error omits it
			return fmt.Errorf("httpclient: %s contains a control character: invalid %s field value for %q", parameter, section, name)
		}
	}
	return nil
}

// newConnectError returns the error for a proxy's rejection of CONNECT. It ends with the whole of net/http's text.
func newConnectError(response *http.Response) error {
	_, reason, _ := strings.Cut(response.Status, " ")
	return fmt.Errorf("httpclient: the proxy rejected CONNECT with status %d: %s", response.StatusCode, cmp.Or(reason, "unknown status code"))
}

// convertSchemeMismatch does for Send what http.Client does for RoundTrip.
func convertSchemeMismatch(dialErr error) error {
	if header, ok := dialErr.(tls.RecordHeaderError); ok && string(header.RecordHeader[:]) == "HTTP/" {
		return http.ErrSchemeMismatch
	}
	return dialErr
}
