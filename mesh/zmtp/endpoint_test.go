package zmtp_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

func TestBindTLSRequiresCertificate(t *testing.T) {
	for _, config := range []*tls.Config{nil, testbed.NewCertificate(t).Client} {
		_, err := newSocket(t, zmtp.Pull, zmtp.Options{TLSConfig: config}).Bind(newEndpoint(t, "tls"))
		if err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Fatal(err)
		}
	}
}

func TestBindFailsOnClosedDispatcher(t *testing.T) {
	d, err := dispatcher.New(nil)
	testbed.RequireNoError(t, err)
	s := newSocket(t, zmtp.Pull, zmtp.Options{Dispatcher: d})
	testbed.RequireNoError(t, d.Close())
	_, err = s.Bind(anyPort)
	assertErrorIs(t, err, dispatcher.ErrClosed)
}

func TestConnectErrorSuggestsTLS(t *testing.T) {
	pull, push := newSocket(t, zmtp.Pull, zmtp.Options{TLSConfig: testbed.NewCertificate(t).Server}), newSocket(t, zmtp.Push, zmtp.Options{})
	testbed.RequireNoError(t, push.Connect(strings.Replace(bindSocket(t, pull, newEndpoint(t, "tls")), "tls", "tcp", 1)))
	testbed.WaitUntil(t, "the error has the hint", func() bool { return strings.Contains(fmt.Sprint(push.ConnectError()), "may require TLS") })
}
