package testbed

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
)

// HAProxyConfig is what a test chooses in the example's haproxy.cfg.
type HAProxyConfig struct {
	Examples    string   // the directory of that file
	SendProxy   string   // "send-proxy" or "send-proxy-v2"
	Cleartext   net.Addr // the server without TLS
	TLS         net.Addr // the server with TLS
	Certificate Certificate
	// ConnectOnlyCheck makes each health check close its connection with no HTTP request.
	ConnectOnlyCheck bool
}

// HAProxy is a real HAProxy on loopback. Its Output is its log.
type HAProxy struct {
	*Process
	CleartextAddr, TLSAddr net.Addr
}

// StartHAProxy runs HAProxy until the test ends. It returns when both servers have passed a health check.
func StartHAProxy(t testing.TB, config HAProxyConfig) *HAProxy {
	t.Helper()
	cmd := exec.Command(RequireProgram(t, "haproxy", "haproxy"), "-db")
	text := readExample(t, config.Examples, "haproxy.cfg")
	text = replaceRequired(t, text, "send-proxy-v2", config.SendProxy)
	// Each address is matched with its terminator, since it may be a prefix of one that was already substituted.
	text = replaceRequired(t, text, "127.0.0.1:8000 ", config.Cleartext.String()+" ")
	text = replaceRequired(t, text, "127.0.0.1:8001 ", config.TLS.String()+" ")
	text = replaceRequired(t, text, "/etc/app/", writeCertificateFiles(t, map[string][]byte{"server-ca.pem": config.Certificate.CertPEM}))
	if config.ConnectOnlyCheck {
		text = replaceRequired(t, text, "option httpchk", "")
		text = replaceRequired(t, text, "http-check send", "#")
	}
	replaceListener := func(exampleAddr string) net.Addr {
		l := listenWithoutMultipath(t)
		text = replaceRequired(t, text, exampleAddr+"\n", fmt.Sprintf("fd@%d\n", 3+len(cmd.ExtraFiles)))
		PassListener(t, cmd, l)
		return l.Addr()
	}
	h := &HAProxy{CleartextAddr: replaceListener(exampleListen), TLSAddr: replaceListener("127.0.0.1:8443")}
	_, file := writeConfig(t, text, nil)
	cmd.Args = append(cmd.Args, "-f", file)
	h.Process = StartProcess(t, cmd)
	for _, proxy := range []string{"cleartext", "tls"} {
		if result := h.Output.WaitForMatch(t, "Health check for server "+proxy+`/app (.*)\n`); !strings.HasPrefix(result, "succeeded") {
			t.Fatalf("the first health check of %s/app %s", proxy, result)
		}
	}
	return h
}
