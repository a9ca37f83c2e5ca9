package uwsgi_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestPluginModifiersAreServedBehindNginx(t *testing.T) {
	addr := serveHandler(t, "tcp", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s ", r.URL.Path)
		_, _ = io.Copy(w, r.Body)
	})
	s := startNginxUWSGIPass(t, addr, `
		location /php/ { uwsgi_modifier1 14; PASS }
		location /ring/ { uwsgi_modifier1 8; uwsgi_modifier2 1; PASS }
		location /spooler/ { uwsgi_modifier1 17; PASS }`)
	for _, path := range []string{"/php/index.php", "/ring/page"} {
		s.do(t, "POST", path, strings.NewReader("body")).expect(t, http.StatusOK, path+" body")
	}
	s.do(t, "GET", "/spooler/", nil).expect(t, http.StatusBadRequest, "not 17: check uwsgi_modifier1")
	s.expectNoNginxErrors(t)
}

func TestOtherProtocolGets400AfterItsFirstByte(t *testing.T) {
	addr := serveNative(t, "tcp", writeHello)
	for firstByte, expected := range map[string]string{"G": "not HTTP", "P": "not HTTP", "\x16": "Server.UWSGITLSConfig"} {
		roundTrip(t, addr, firstByte).expect(t, http.StatusBadRequest, expected)
	}
}
