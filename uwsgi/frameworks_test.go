package uwsgi_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// gin's Context.Stream detects a disconnect only through CloseNotify.
func TestCloseNotifyReportsDisconnect(t *testing.T) {
	testbed.RunForEachConfig(t, func(t *testing.T, network string) {
		channels := make(chan (<-chan bool), 1)
		latch := testbed.NewLatch(t)
		handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			channels <- w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			latch.Wait()
		})
		for addr, text := range map[net.Addr]string{
			serveHandler(t, network, handler):                                  newGetPacket("/"),
			serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(handler)}): formatRequest("GET", "/", "\r\n"),
		} {
			c := dialAndSend(t, addr, text)
			closeNotify := testbed.Receive(t, channels, "the handler")
			if len(closeNotify) > 0 {
				t.Fatal("CloseNotify fired before the client disconnected")
			}
			testbed.RequireNoError(t, c.Close())
			testbed.Receive(t, closeNotify, "CloseNotify")
		}
		latch.Open()
	})
}

// gin trusts a client's own X-Forwarded-For if the local address is a unix one.
func TestLocalAddrComesFromVarsOverUWSGI(t *testing.T) {
	addr := serveHandler(t, "unix", func(w http.ResponseWriter, r *http.Request) {
		local := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		fmt.Fprint(w, local.Network(), " ", local)
	})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "tcp :0")
	roundTrip(t, addr, newGetPacket("/", "SERVER_PORT", "443")).expect(t, http.StatusOK, "tcp :443")
	roundTrip(t, addr, newGetPacket("/", "SERVER_ADDR", "2001:db8::1", "SERVER_PORT", "80")).expect(t, http.StatusOK, "tcp [2001:db8::1]:80")
}

func TestCloseNotifyDoesNotFireAfterHandlerReturns(t *testing.T) {
	var closeNotify <-chan bool
	ended := make(chan struct{})
	addr := serveHandler(t, "tcp", func(w http.ResponseWriter, r *http.Request) {
		closeNotify = w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
		context.AfterFunc(r.Context(), func() { close(ended) })
	})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "")
	testbed.Receive(t, ended, "the context to end")
	if len(closeNotify) > 0 {
		t.Fatal("CloseNotify fired for a completed request")
	}
}
