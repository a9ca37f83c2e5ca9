package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// UWSGIParams is what `include uwsgi_params` gives in nginx's own distribution.
const UWSGIParams = `
	uwsgi_param REQUEST_METHOD  $request_method;
	uwsgi_param REQUEST_URI     $request_uri;
	uwsgi_param PATH_INFO       $document_uri;
	uwsgi_param QUERY_STRING    $query_string;
	uwsgi_param CONTENT_TYPE    $content_type;
	uwsgi_param CONTENT_LENGTH  $content_length;
	uwsgi_param DOCUMENT_ROOT   $document_root;
	uwsgi_param SERVER_PROTOCOL $server_protocol;
	uwsgi_param REQUEST_SCHEME  $scheme;
	uwsgi_param HTTPS           $https if_not_empty;
	uwsgi_param REMOTE_ADDR     $remote_addr;
	uwsgi_param REMOTE_PORT     $remote_port;
	uwsgi_param SERVER_NAME     $server_name;
	uwsgi_param SERVER_PORT     $server_port;
`

const nginxConfig = `
daemon off;
pid nginx.pid;
error_log stderr error;
events { worker_connections 2048; }
http {
	access_log off;
	client_max_body_size 0;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	%s
	server {
		listen %s %s;
		%s
	}
}
`

// NginxConfig is the part of a configuration that a test chooses.
type NginxConfig struct {
	HTTP   string // directives of the http block
	Listen string // parameters of the listen directive
	Server string // directives of the server block
}

// Nginx is a real nginx on loopback. Its Output is its error log.
type Nginx struct {
	*Process
	Addr net.Addr
	URL  string
}

// StartNginx runs nginx until the test ends.
func StartNginx(t testing.TB, config NginxConfig) *Nginx {
	t.Helper()
	const listen = "LISTEN_ADDRESS"
	text := fmt.Sprintf(nginxConfig, config.HTTP, listen, config.Listen, config.Server)
	if os.Geteuid() == 0 {
		text = "user root;" + text // or the workers could not reach the test's unix sockets
	}
	return startNginx(t, RequireProgram(t, "nginx", "nginx"), listen, text, nil)
}

// StartNginxFile runs a whole configuration, never as root. A free address
// replaces listen in it.
func StartNginxFile(t testing.TB, listen, text string) *Nginx {
	t.Helper()
	return startNginx(t, RequireProgram(t, "nginx", "nginx"), listen, text, getUnprivilegedUser())
}

func startNginx(t testing.TB, program, listen, text string, user *syscall.Credential) *Nginx {
	t.Helper()
	l := listenWithoutMultipath(t)
	dir, file := writeConfig(t, strings.ReplaceAll(text, listen, l.Addr().String()), user)
	cmd := exec.Command(program, "-p", dir, "-e", "stderr", "-c", file)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	cmd.Env = append(os.Environ(), "NGINX=3;") // how nginx passes sockets to a new binary
	PassListener(t, cmd, l)
	return &Nginx{Process: StartProcess(t, cmd), Addr: l.Addr(), URL: "http://" + l.Addr().String()}
}

// listenWithoutMultipath returns a listener for a peer to inherit. A current nginx drops
// one that is Multipath TCP, Go's default.
func listenWithoutMultipath(t testing.TB) net.Listener {
	t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	RequireNoError(t, err)
	return l
}

// FormatUpstream returns addr as nginx's configuration writes it.
func FormatUpstream(addr net.Addr) string {
	if addr.Network() == "unix" {
		return "unix:" + addr.String()
	}
	return addr.String()
}
