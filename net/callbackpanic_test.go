package net_test

import (
	"crypto/tls"
	stdnet "net"
	"testing"

	"golang.org/x/net/netutil"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestPanicBeforeOnOpenClosesOnlyItsStream(t *testing.T) {
	config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("in the callback") }}
	for _, mode := range []string{"TLSConfig", "ProxyProtocol", "tls.NewListener", "wrapped tls.NewListener"} {
		t.Run(mode, func(t *testing.T) {
			testbed.CheckLeaks(t)
			var log testbed.Log
			s, l := &net.Server{Handler: net.HandlerFunc(echo), Logger: log.Logger()}, testbed.Listen(t, "tcp")
			switch mode {
			case "TLSConfig":
				s.TLSConfig = config
			case "ProxyProtocol":
				s.ProxyProtocol = func(stdnet.Addr) bool { panic("in the callback") }
			case "tls.NewListener":
				l = tls.NewListener(l, config)
			default:
				l = netutil.LimitListener(tls.NewListener(l, config), 1)
			}
			client := testbed.Dial(t, testbed.ServeOn(t, l, s))
			if tls.Client(client, &tls.Config{ServerName: "localhost"}).Handshake() == nil {
				t.Fatal("the handshake succeeded; expected an error")
			}
			log.WaitForText(t, "in the callback")
			testbed.RequireNoError(t, client.Close())
			testbed.WaitUntil(t, "the stream is closed", func() bool { return s.Stats().Conns == 0 })
		})
	}
}
