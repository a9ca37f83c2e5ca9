package main

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func describeRequest(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/missing":
		http.NotFound(w, r)
	case "/moved":
		http.Redirect(w, r, "/here", http.StatusFound)
	default:
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s%s tls=%t user=%s %q %v", r.Method, r.Host, r.RequestURI, r.TLS != nil, uwsgi.Var(r, "REMOTE_USER"), body, r.Header)
	}
}

func TestFlagsControlRequestAndOutput(t *testing.T) {
	program := testbed.BuildProgram(t)
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		socket := testbed.Serve(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(describeRequest))}).String()
		for _, c := range []struct {
			args, expected string
			fails          bool
		}{
			{"", "GET localhost/ tls=false", false},
			{"--ping", "pong", false},
			{"-si https://shop.test/a?b --var REMOTE_USER=ann", "\r\n\r\nGET shop.test/a?b tls=true user=ann", false},
			{"-I /", "HTTP/1.1 200 OK\r\n", false},
			{"-d a=1 -d @- /", `POST localhost/ tls=false user= "a=1&b=2"`, false},
			{"-XPUT --data-binary @- /", `PUT localhost/ tls=false user= "b=2\r\n"`, false},
			{"--json {} -u u:p -b c=1 -H User-Agent: /", "Authorization:[Basic dTpw] Content-Length:[2] Content-Type:[application/json] Cookie:[c=1]]", false},
			{"-H Host:other.test -H Accept:a/b /", `GET other.test/ tls=false user= "" map[Accept:[a/b] `, false},
			{"-L /moved", "GET localhost/here", false},
			{"/missing", "404 page not found", false},
			{"-f /missing", "404 Not Found", true},
			{"-H X_A:1 /", `has "_" in its name`, true},
			{"-d @/no/such/file /", "no such file", true},
		} {
			cmd := exec.Command(program, append([]string{socket}, strings.Fields(c.args)...)...)
			cmd.Stdin = strings.NewReader("b=2\r\n")
			if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), c.expected) || (err != nil) != c.fails {
				t.Errorf("%q: exit error = %v, output = %q; expected %q", c.args, err, out, c.expected)
			}
		}
	})
}
