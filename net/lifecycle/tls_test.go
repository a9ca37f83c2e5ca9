package lifecycle_test

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestRunServesTLSOnHTTPServerWithCertificate(t *testing.T) {
	t.Parallel()
	certificate := testbed.NewCertificate(t)
	s := startService(t, "unix", config{Protocol: standardHTTP, CertPEM: certificate.CertPEM, KeyPEM: certificate.KeyPEM})
	certificate.Client.ServerName = "localhost"
	testbed.RequireNoError(t, tls.Client(testbed.Dial(t, &net.UnixAddr{Net: "unix", Name: s.Addr}), certificate.Client).Handshake())
}
