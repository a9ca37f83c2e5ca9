package uwsgi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func newMountedApps() uwsgi.Mounts {
	native := uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		_, _ = fmt.Fprintf(w, "%s|%s|%s", r.Var("SCRIPT_NAME"), r.Var("PATH_INFO"), r.Path())
	})
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%s|%s|%s", uwsgi.Var(r, "SCRIPT_NAME"), uwsgi.Var(r, "PATH_INFO"), r.URL.EscapedPath())
	})
	mux.Handle("/dir/", http.NotFoundHandler())
	mux.Handle("/whole", http.RedirectHandler("/mux/x", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler("//example.test/x", http.StatusFound))
	return uwsgi.Mounts{
		"/shop": native, "/shop/admin/": native, "/mux": uwsgi.HTTP(mux), "/a b": uwsgi.HTTP(mux),
		"/outer": uwsgi.Mounts{"/inner": uwsgi.HTTP(mux), "/": native},
	}
}

func TestMountsSplitThePath(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, _ := p.serve(t, &uwsgi.Server{Handler: newMountedApps()})
		client := p.newDirectTarget(t, addr)
		for path, expected := range map[string]string{
			"/shop/":               "/shop|/|/",
			"/shopping":            "404 page not found\n",
			"/shop/admin/x":        "/shop/admin|/x|/x",
			"/shop/administer":     "/shop|/administer|/administer",
			"/sh%6Fp/a%20b":        "/shop|/a b|/a b",
			"/shop/../mux/x":       "/mux|/x|/x",
			"/shop/%2e%2e/secret":  "404 page not found\n",
			"//mux//x":             "/mux|/x|/x",
			"/mux/a%2Fb":           "/mux|/a/b|/a%2Fb",
			"/m%75x/a%2Fb":         "/mux|/a/b|/a%2Fb",
			"/mux%2Fx":             "/mux|/x|/x",
			"/outer/inner/x":       "/outer/inner|/x|/x",
			"/outer/x":             "/outer|/x|/x",
			"/shop?q=1":            "to /shop/?q=1",
			"/outer/inner":         "to /outer/inner/",
			"/outer/inner/dir?q=1": "to /outer/inner/dir/?q=1",
			"/a%20b/dir":           "to /a%20b/dir/",
			"/mux/whole":           "to /mux/x",
			"/mux/away":            "to //example.test/x",
		} {
			got := client.do(t, "GET", path, nil)
			if location := got.header.Get("Location"); location != "" {
				got.body = "to " + location
			}
			if got.body != expected {
				t.Errorf("%s gives %q; expected %q", path, got.body, expected)
			}
		}
	})
}

func TestMountsRestoresPathForMiddleware(t *testing.T) {
	apps, after := newMountedApps(), make(chan string, 1)
	roundTrip(t, serveNative(t, "tcp", func(w *uwsgi.Response, r *uwsgi.Request) {
		apps.ServeUWSGI(w, r)
		after <- string(r.Path())
	}), newGetPacket("/shop/x"))
	if got := testbed.Receive(t, after, "the middleware"); got != "/shop/x" {
		t.Fatalf("the path is %q", got)
	}
}

func TestServeRejectsInvalidMountPrefix(t *testing.T) {
	for _, key := range []string{"shop", "/shop/*", "/shop/{id}", "GET /shop"} {
		server := &uwsgi.Server{Handler: uwsgi.Mounts{"/": uwsgi.Mounts{key: uwsgi.HandlerFunc(writeHello)}}}
		for _, err := range []error{server.ListenAndServe("tcp", "127.0.0.1:0"), server.ServeHTTPListener(testbed.Listen(t, "tcp"))} {
			if err == nil || !strings.Contains(err.Error(), key) {
				t.Errorf("the key %q gives the error %v", key, err)
			}
		}
	}
}
