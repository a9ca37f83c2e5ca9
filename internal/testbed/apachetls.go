package testbed

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
)

const renegotiatingApacheConfig = `
LoadModule mpm_event_module  /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule proxy_module      /usr/lib/apache2/modules/mod_proxy.so
LoadModule proxy_http_module /usr/lib/apache2/modules/mod_proxy_http.so
LoadModule ssl_module        /usr/lib/apache2/modules/mod_ssl.so

Listen %[1]s
ServerName localhost
DefaultRuntimeDir .
PidFile apache.pid
ErrorLog error.log
KeepAliveTimeout 60

SSLEngine on
SSLProtocol TLSv1.2
SSLCertificateFile %[2]s
SSLCACertificateFile %[2]s
ProxyPass / http://%[3]s/ disablereuse=on
<Location /private>
	SSLVerifyClient require
</Location>
`

// StartRenegotiatingApache runs Apache with TLS 1.2 in front of the HTTP server at backend.
// A request for /private makes it renegotiate, and require cert as the client's certificate.
func StartRenegotiatingApache(t testing.TB, cert Certificate, backend net.Addr) net.Addr {
	t.Helper()
	directory := NewShortTempDir(t)
	pemFile := filepath.Join(directory, "localhost.pem")
	RequireNoError(t, os.Chmod(directory, 0o711)) // Apache may run as another user
	RequireNoError(t, os.WriteFile(pemFile, fmt.Appendf(nil, "%s%s", cert.CertPEM, cert.KeyPEM), 0o644))
	addr, _ := startApache(t, fmt.Sprintf(renegotiatingApacheConfig, exampleListen, pemFile, backend))
	return addr
}
