package uwsgi_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// roundTripRaw sends a request that Go's client would normalise.
func roundTripRaw(t *testing.T, s httpTarget, request string) receivedResponse {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(dialAndSend(t, s.nginx.Addr, request)), nil)
	testbed.RequireNoError(t, err)
	return collectResponse(t, response)
}

func TestRequestIsBuiltFromNginxVars(t *testing.T) {
	addr := serveHandler(t, "unix", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "path=%q raw=%q query=%q uri=%q host=%q tls=%t user=%q\n", r.URL.Path, r.URL.RawPath, r.URL.RawQuery,
			r.RequestURI, r.Host, r.TLS != nil, uwsgi.Var(r, "REMOTE_USER"))
		fmt.Fprintf(w, "list=%s cookie=%q size=%d header=%v", strings.Join(r.Header["X-List"], ", "), r.Header["Cookie"], len(r.Header.Get("X-Large")), r.Header)
	})
	s := startNginxUWSGIPass(t, addr, `
		server_name fallback.test;
		large_client_header_buffers 4 64k;
		location /old/ { rewrite ^/old/(.*) /new/$1?added=1 break; PASS }
		location /mount/ { `+testbed.UWSGIParams+` uwsgi_param SCRIPT_NAME /mount; uwsgi_param REMOTE_USER ann; uwsgi_param HTTPS on; PASS }
		location /thirty/ { `+testbed.UWSGIParams+` uwsgi_param SCRIPT_NAME /thirty; uwsgi_modifier1 30; PASS }
		location /bare/ { uwsgi_param ONLY this; PASS }
		location /spooler/ { uwsgi_modifier1 17; PASS }`)
	for header, expected := range map[string]string{
		"/old/a%20b?x=1 HTTP/1.0":                               `path="/new/a b" raw="" query="added=1&x=1" uri="/old/a%20b?x=1"`,
		"/admin/..//public/%2541 HTTP/1.0":                      `path="/public/%41" raw=""`,
		"/mount/page HTTP/1.0":                                  `path="/mount/page"`,
		"/mount/ HTTP/1.0":                                      `tls=true user="ann"`,
		"/thirty/page HTTP/1.0":                                 `path="/thirty/page"`,
		"/ HTTP/1.0":                                            `host="fallback.test`,
		"/ HTTP/1.0\r\nX-List: a\r\nX-List: b":                  "list=a, b ",
		"/ HTTP/1.0\r\nCookie: a=1\r\nCookie: b=2":              `cookie=["a=1; b=2"]`,
		"/ HTTP/1.0\r\nProxy: evil\r\nRemote_User: root":        "header=map[]",
		"/ HTTP/1.0\r\nContent-Type: a/b\r\nContent-Length: 0":  "header=map[Content-Length:[0] Content-Type:[a/b]]",
		"/ HTTP/1.0\r\nX-Large: " + strings.Repeat("x", 60_000): "size=60000",
	} {
		roundTripRaw(t, s, "GET "+header+"\r\n\r\n").expect(t, http.StatusOK, expected)
	}
	s.do(t, "GET", "/bare/", nil).expect(t, http.StatusBadRequest, "include uwsgi_params")
	s.do(t, "GET", "/spooler/", nil).expect(t, http.StatusBadRequest, "uwsgi_modifier1")
	s.expectNoNginxErrors(t)
}

func TestAuthRequestWithUnsentBody(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		s := startNginxUWSGIPass(t, serveHandler(t, network, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path != "/auth":
				_, _ = io.Copy(w, r.Body)
			case r.ContentLength == 0:
				http.Error(w, "the test expects nginx to declare a body", http.StatusForbidden)
			case r.Header.Get("X-Flush") != "":
				startStream(w)
			}
		}), "location / { auth_request /auth; PASS } location = /auth { internal; uwsgi_pass_request_body off; PASS }")
		s.do(t, "POST", "/", strings.NewReader("payload")).expect(t, http.StatusOK, "payload")
		s.do(t, "POST", "/", strings.NewReader("payload"), "X-Flush", "1").expect(t, http.StatusOK, "payload")
	})
}

func TestUWSGIPingAcceptsTheServer(t *testing.T) {
	program := testbed.RequireProgram(t, "uwsgi", "uwsgi-core")
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		ping := func(addr string) error {
			return exec.CommandContext(t.Context(), program, "--plugin", "ping", "--ping", addr).Run()
		}
		testbed.RequireNoError(t, ping(serveNative(t, network, writeHello).String()))
		if ping(testbed.FindFreeAddr(t, network).String()) == nil {
			t.Fatal("the ping succeeds with no server too")
		}
	})
}
