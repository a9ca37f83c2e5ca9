package uwsgi_test

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// startFrontEnd starts a real front end, with its example configuration, in front of addr.
func startFrontEnd(t *testing.T, front testbed.FrontEnd, addr net.Addr) httpTarget {
	t.Helper()
	return startFrontEndWithShop(t, front, addr, addr)
}

func startFrontEndWithShop(t *testing.T, front testbed.FrontEnd, root, shop net.Addr) httpTarget {
	t.Helper()
	addr, process := front.Start(t, "../examples/frontends", root, shop)
	s := newHTTPTarget(t, "http://"+addr.String())
	s.front = front
	if front == testbed.DebianNginx || front == testbed.CurrentNginx {
		s.nginx = &testbed.Nginx{Process: process, Addr: addr, URL: s.url}
	}
	return s
}

func runForEachFrontEnd(t *testing.T, test func(t *testing.T, front testbed.FrontEnd, network string)) {
	t.Helper()
	for _, front := range testbed.FrontEnds() {
		t.Run(string(front), func(t *testing.T) {
			testbed.RunForEachNetwork(t, func(t *testing.T, network string) { test(t, front, network) })
		})
	}
}

func TestMountsBehindFrontEnds(t *testing.T) {
	app := func(name string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/away" {
				http.Redirect(w, r, "/cart", http.StatusFound)
				return
			}
			fmt.Fprintf(w, "%s sees %q", name, r.URL.RequestURI())
			if name == "shop" {
				fmt.Fprintf(w, " under %q", uwsgi.Var(r, "SCRIPT_NAME"))
			}
		}
	}
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		mounts := uwsgi.Mounts{"/shop": uwsgi.HTTP(app("shop"))}
		s := startFrontEndWithShop(t, front, serveHandler(t, network, app("root")), serveNative(t, network, mounts.ServeUWSGI))
		for path, expected := range map[string]string{
			"/":               `root sees "/"`,
			"/a/":             `root sees "/a/"`,
			"/shopping":       `root sees "/shopping"`,
			"/shop/":          `shop sees "/" under "/shop"`,
			"/shop/shop/":     `shop sees "/shop/" under "/shop"`,
			"/shop/a%20b?x=1": `shop sees "/a%20b?x=1" under "/shop"`,
			"/shop/a%2Fb/%25": `shop sees "/a%2Fb/%25" under "/shop"`,
		} {
			s.do(t, "GET", path, nil).expect(t, http.StatusOK, expected)
		}
		for path, expected := range map[string]string{"/shop?x=1": "/shop/?x=1", "/shop/away": "/shop/cart"} {
			to, err := s.startRequest(t, "GET", path, nil).Location()
			if err != nil || to.RequestURI() != expected {
				t.Errorf("%s redirects to %v, %v; expected %s", path, to, err, expected)
			}
		}
	})
}
