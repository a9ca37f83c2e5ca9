package net_test

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

func TestServerLogsTLSHandshakeError(t *testing.T) {
	config := testbed.NewCertificate(t).Server
	for inputName, input := range map[string]string{"no input": "", "partial record": "\x16\x03\x01", "plain HTTP": "GET / HTTP/1.1\r\n\r\n"} {
		for _, mode := range []string{"TLSConfig", "TLSConfig and OnOpen", "tls.NewListener"} {
			t.Run(inputName+"/"+mode, func(t *testing.T) {
				var log testbed.Log
				s := &net.Server{Handler: net.HandlerFunc(echo), Logger: log.Logger(), TLSConfig: config, HandshakeTimeout: 20 * time.Millisecond}
				l := testbed.Listen(t, "tcp")
				switch mode {
				case "TLSConfig and OnOpen":
					s.OnOpen = func(net.Stream) error { return nil }
				case "tls.NewListener":
					l = tls.NewListener(l, config)
				}
				_, _ = testbed.Dial(t, testbed.ServeOn(t, l, s)).Write([]byte(input)) // HandshakeTimeout may have expired
				log.WaitForText(t, "TLS handshake error")
			})
		}
	}
}
