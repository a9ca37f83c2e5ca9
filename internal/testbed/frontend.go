package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// A FrontEnd is a real web server that supports the uwsgi protocol.
type FrontEnd string

// All but CurrentNginx are Debian's.
const (
	DebianNginx  FrontEnd = "nginx"
	CurrentNginx FrontEnd = "nginx-current" // installed in the directory $BATON_CURRENT_NGINX
	Apache       FrontEnd = "apache"
	Lighttpd     FrontEnd = "lighttpd"
)

// FrontEnds lists them all, installed or not.
func FrontEnds() []FrontEnd { return []FrontEnd{DebianNginx, CurrentNginx, Apache, Lighttpd} }

const exampleListen = "127.0.0.1:8080"

// Start runs f until the test ends, from its file in the directory examples. Only addresses
// change: it passes /shop to shop and the rest to root, which are on one kind of network.
// It returns the address for clients, and the process.
func (f FrontEnd) Start(t testing.TB, examples string, root, shop net.Addr) (net.Addr, *Process) {
	t.Helper()
	name := strings.TrimSuffix(string(f), "-current") + "-" + root.Network() + ".conf"
	text := f.replaceUpstream(t, readExample(t, examples, name), root, "/run/app/app.sock", 3031)
	text = f.replaceUpstream(t, text, shop, "/run/app/shop.sock", 3032)
	switch f {
	case Apache:
		return startApache(t, text)
	case Lighttpd:
		return startLighttpd(t, text)
	default:
		nginx := f.startNginx(t, text)
		return nginx.Addr, nginx.Process
	}
}

// StartSUWSGI runs f, which is an nginx, from nginx-tls.conf in the directory examples. It connects
// to upstream, trusts the certificate server, and presents the certificate client.
func (f FrontEnd) StartSUWSGI(t testing.TB, examples string, upstream net.Addr, server, client Certificate) *Nginx {
	t.Helper()
	allowOtherUsers(t, upstream)
	text := replaceRequired(t, readExample(t, examples, "nginx-tls.conf"), "127.0.0.1:3031", FormatUpstream(upstream))
	dir := writeCertificateFiles(t, map[string][]byte{"server-ca.pem": server.CertPEM, "nginx.pem": client.CertPEM, "nginx.key": client.KeyPEM})
	return f.startNginx(t, replaceRequired(t, text, "/etc/app/", dir))
}

// StartGRPC runs f, which is an nginx, from the gRPC example's configuration file. It connects to upstream.
func (f FrontEnd) StartGRPC(t testing.TB, file, upstream string) *Nginx {
	t.Helper()
	return f.startNginx(t, replaceRequired(t, readExample(t, filepath.Dir(file), filepath.Base(file)), "127.0.0.1:8000", upstream))
}

func (f FrontEnd) startNginx(t testing.TB, text string) *Nginx {
	t.Helper()
	if f == CurrentNginx {
		return startCurrentNginx(t, text)
	}
	return StartNginxFile(t, exampleListen, text)
}

// allowOtherUsers lets a front end that runs as another user connect to addr.
func allowOtherUsers(t testing.TB, addr net.Addr) {
	t.Helper()
	if addr.Network() == "unix" {
		RequireNoError(t, os.Chmod(filepath.Dir(addr.String()), 0o711))
		RequireNoError(t, os.Chmod(addr.String(), 0o666))
	}
}

// replaceUpstream replaces an example's socket or port with addr.
func (f FrontEnd) replaceUpstream(t testing.TB, text string, addr net.Addr, socket string, port int) string {
	t.Helper()
	tcp, isTCP := addr.(*net.TCPAddr)
	if !isTCP {
		allowOtherUsers(t, addr)
		return replaceRequired(t, text, socket, addr.String())
	}
	// The port is matched with its terminator, since it may be a prefix of a port that was already substituted.
	format := "127.0.0.1:%d;"
	switch f {
	case Apache:
		format = "127.0.0.1:%d/"
	case Lighttpd:
		format = `"port" => %d,`
	default:
	}
	return replaceRequired(t, text, fmt.Sprintf(format, port), fmt.Sprintf(format, tcp.Port))
}

func startCurrentNginx(t testing.TB, text string) *Nginx {
	t.Helper()
	prefix := os.Getenv("BATON_CURRENT_NGINX")
	if prefix == "" {
		skipForMissingPeer(t, "this test needs a current nginx: set BATON_CURRENT_NGINX to its directory, as .ci/run does")
	}
	text = strings.ReplaceAll(text, "/etc/nginx/", prefix+"/etc/nginx/")
	if os.Geteuid() == 0 {
		text = "user root;" + text // another user may not reach a program in root's cache
	}
	return startNginx(t, filepath.Join(prefix, "sbin", "nginx"), exampleListen, text, nil)
}

func startApache(t testing.TB, text string) (net.Addr, *Process) {
	t.Helper()
	program, addr := RequireProgram(t, "apache2", "apache2-bin"), reservePort(t)
	dir, file := writeConfig(t, replaceRequired(t, text, exampleListen, addr.String()), getUnprivilegedUser())
	t.Cleanup(func() {
		if log, err := os.ReadFile(filepath.Join(dir, "error.log")); err == nil && t.Failed() {
			t.Logf("Apache's log:\n%.4000s", log)
		}
	})
	return addr, startListening(t, addr, exec.Command(program, "-d", dir, "-f", file, "-X"))
}

func startLighttpd(t testing.TB, text string) (net.Addr, *Process) {
	t.Helper()
	program, addr := RequireProgram(t, "lighttpd", "lighttpd"), reservePort(t)
	_, port, err := net.SplitHostPort(addr.String())
	RequireNoError(t, err)
	dir, file := writeConfig(t, replaceRequired(t, text, "= 8080\n", "= "+port+"\n"), getUnprivilegedUser())
	cmd := exec.Command(program, "-D", "-f", file)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	return addr, startListening(t, addr, cmd)
}

// startListening runs a server that is a single process, and waits until it listens.
func startListening(t testing.TB, addr net.Addr, cmd *exec.Cmd) *Process {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: getUnprivilegedUser()}
	p := StartProcess(t, cmd)
	// SIGINT would wait for requests that the test has left open.
	t.Cleanup(func() { _ = p.Kill() })
	WaitForListener(t, addr)
	return p
}

// reservePort returns an address for a program that inherits no listener. On Linux a socket
// that is bound and does not listen keeps the port from being assigned as an ephemeral port.
func reservePort(t testing.TB) net.Addr {
	t.Helper()
	if runtime.GOOS != "linux" {
		return FindFreeAddr(t, "tcp")
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	RequireNoError(t, err)
	syscall.CloseOnExec(fd)
	t.Cleanup(func() { RequireNoError(t, syscall.Close(fd)) })
	RequireNoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	loopback := [4]byte{127, 0, 0, 1}
	RequireNoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback}))
	bound, err := syscall.Getsockname(fd)
	RequireNoError(t, err)
	return &net.TCPAddr{IP: loopback[:], Port: bound.(*syscall.SockaddrInet4).Port}
}
