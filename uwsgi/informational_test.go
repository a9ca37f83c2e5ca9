package uwsgi_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// informationalHandlers send a 103 and a 102 before "final".
var informationalHandlers = map[string]uwsgi.Handler{
	"native": uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		w.AddHeader("Content-Length", "5")
		w.AddHeader("Link", "</a.css>\r\nInjected: 1")
		w.SetStatus(http.StatusEarlyHints)
		w.AddHeader("X-Step", "2")
		w.SetStatus(http.StatusProcessing)
		_, _ = w.WriteString("final")
		_ = w.Flush()
		w.SetStatus(http.StatusEarlyHints)
	}),
	"http.Handler": uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		w.Header().Set("Bad\r\nName", "1")
		w.Header().Set("Link", "</a.css>\r\nInjected: 1")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("X-Step", "2")
		w.WriteHeader(http.StatusProcessing)
		_, _ = io.WriteString(w, "final")
		w.WriteHeader(http.StatusEarlyHints)
	})),
}

func TestInformationalResponsesPrecedeFinalResponse(t *testing.T) {
	const link = "Link: </a.css>  Injected: 1\r\n"
	for name, h := range informationalHandlers {
		t.Run(name, func(t *testing.T) {
			const hints, processing = "HTTP/1.1 103 Early Hints\r\n" + link + "\r\n", "HTTP/1.1 102 Processing\r\n" + link + "X-Step: 2\r\n\r\n"
			converted := uwsgi.NewServerFrom(new(http.Server))
			converted.Handler = h
			externalPeers := labelledListener{testbed.Listen(t, "tcp")}
			for _, addr := range []net.Addr{serveHTTP(t, "tcp", converted), testbed.ServeOn(t, externalPeers, httpServer{&uwsgi.Server{Handler: h}})} {
				conn := dialHTTP(t, addr, strings.Repeat(formatRequest("GET", "/", "\r\n"), 2))
				for range 2 {
					testbed.Expect(t, conn.input, hints+processing)
					final := conn.readResponse(t, false)
					final.expect(t, http.StatusOK, "final")
					if len(final.header["Link"]) != 1 {
						t.Fatalf("the final response has %v, expected one Link", final.header)
					}
				}
			}
		})
	}
}

func TestInformationalResponsesAreWithheldFromHTTP10AndFrontEnds(t *testing.T) {
	for _, h := range informationalHandlers {
		convert := func(trustedProxies ...string) *uwsgi.Server {
			s := uwsgi.NewServerFrom(new(http.Server))
			s.Handler, s.TrustedProxies = h, trustedProxies
			return s
		}
		addr, request := serveHTTP(t, "tcp", convert()), formatRequest("GET", "/", "\r\n")
		externalAddr := testbed.ServeOn(t, labelledListener{testbed.Listen(t, "tcp")}, httpServer{&uwsgi.Server{Handler: h}})
		forwardedRequest := formatRequest("GET", "/", "X-Forwarded-For: 192.0.2.1\r\n\r\n")
		for _, conn := range []httpClientConn{
			dialHTTP(t, addr, "GET / HTTP/1.0\r\n\r\n"),
			dialHTTP(t, addr, forwardedRequest),
			dialHTTP(t, externalAddr, forwardedRequest),
			dialHTTP(t, serveHTTP(t, "unix", convert()), request),
			dialHTTP(t, serveHTTP(t, "tcp", convert("127.0.0.1")), request),
			dialHTTP(t, serveNative(t, "tcp", h.ServeUWSGI), newGetPacket("/")),
		} {
			testbed.Expect(t, conn.input, "HTTP/1.1 200 OK\r\n")
		}
	}
}

func TestExplicit100ContinueIsSentOnceAlsoToFrontEnd(t *testing.T) {
	addr := serveHTTP(t, "unix", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-A", "1")
		w.WriteHeader(http.StatusContinue)
		_, _ = io.Copy(w, r.Body)
	}))})
	conn := dialHTTP(t, addr, formatRequest("POST", "/", "Content-Length: 3\r\nExpect: 100-continue\r\n\r\n"))
	testbed.Expect(t, conn.input, "HTTP/1.1 100 Continue\r\nX-A: 1\r\n\r\n")
	testbed.Send(t, conn, "abc")
	conn.readResponse(t, false).expect(t, http.StatusOK, "abc")
}

// proxyPassConfig has the addresses that testbed.FrontEnd.Start replaces, and a verb for directives.
const proxyPassConfig = `
daemon off;
pid nginx.pid;
error_log stderr error;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	include /etc/nginx/mime.types;
	map $http_upgrade $connection_upgrade { "" ""; default upgrade; }
	server {
		listen 127.0.0.1:8080;
		%s
		location / { proxy_pass http://127.0.0.1:3031; }
		location /shop { proxy_pass http://127.0.0.1:3032; }
	}
}
`

func startNginxVersion(t *testing.T, nginx testbed.FrontEnd, upstream net.Addr, directives string) httpTarget {
	t.Helper()
	configDirectory := t.TempDir()
	testbed.RequireNoError(t, os.WriteFile(filepath.Join(configDirectory, "nginx-tcp.conf"), fmt.Appendf(nil, proxyPassConfig, directives), 0o600))
	addr, _ := nginx.Start(t, configDirectory, upstream, upstream)
	return newHTTPTarget(t, "http://"+addr.String())
}

func TestFinalResponsePassesNginxAfterInformationalResponses(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: informationalHandlers["http.Handler"]})
	for _, nginx := range []testbed.FrontEnd{testbed.DebianNginx, testbed.CurrentNginx} {
		for name, directives := range map[string]string{
			"bare":          "",
			"HTTP 1.1":      "proxy_http_version 1.1;",
			"no Connection": `proxy_http_version 1.1; proxy_set_header Connection "";`,
			"documented":    keepAliveDirectives,
		} {
			t.Run(string(nginx)+" "+name, func(t *testing.T) {
				got := startNginxVersion(t, nginx, addr, directives).do(t, "GET", "/", nil)
				if got.status != http.StatusOK || got.body != "final" {
					t.Fatalf("the response is %v, expected 200 with the body \"final\"", got)
				}
			})
		}
	}
}
