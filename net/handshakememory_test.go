package net_test

import (
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	stdnet "net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

const stalledClientCount = 300

// captureClientHello returns the first record that a client sends.
func captureClientHello(t *testing.T, config *tls.Config) []byte {
	t.Helper()
	client, server := stdnet.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, config).Handshake() }()
	record := make([]byte, 16<<10)
	n, err := server.Read(record)
	testbed.RequireNoError(t, err)
	return record[:n]
}

// countBlockedHandshakes counts the goroutines that are parked in a server's handshake.
func countBlockedHandshakes() (count int) {
	dump := make([]byte, stalledClientCount*(8<<10))
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		header, _, _ := strings.Cut(stack, "\n")
		if strings.Contains(stack, ".serverHandshake(") && (strings.Contains(header, "[select") || strings.Contains(header, "[IO wait")) {
			count++
		}
	}
	return count
}

// measureStalledHandshakes returns the bytes of heap and stack for each client that sends only prefix.
func measureStalledHandshakes(t *testing.T, name string, prefix []byte, serve func(*testing.T) stdnet.Addr) (size int64) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		testbed.CheckLeaks(t)
		addr := serve(t)
		clients := make([]testbed.Conn, stalledClientCount)
		before := testbed.MeasureHeap()
		for i := range clients {
			clients[i] = testbed.Dial(t, addr)
			testbed.Send(t, clients[i], prefix)
		}
		testbed.WaitUntil(t, "all handshakes are blocked", func() bool { return countBlockedHandshakes() == stalledClientCount })
		size = (testbed.MeasureHeap() - before) / stalledClientCount
	})
	return size
}

func TestServerStalledTLSHandshakeMemoryIsWithinTwiceNetHTTP(t *testing.T) {
	testbed.SkipUnderRace(t)
	cert := testbed.NewCertificate(t)
	cert.Client.ServerName = "localhost"
	hello := captureClientHello(t, cert.Client)
	cert.Client.MaxVersion = tls.VersionTLS12
	for name, prefix := range map[string][]byte{
		"six bytes":           hello[:6],
		"partial ClientHello": hello[:len(hello)-1],
		"TLS 1.3 ClientHello": hello,
		"TLS 1.2 ClientHello": captureClientHello(t, cert.Client),
	} {
		baseline := measureStalledHandshakes(t, name+"/nethttp", prefix, func(t *testing.T) stdnet.Addr {
			listener := tls.NewListener(testbed.Listen(t, "tcp"), cert.Server)
			return testbed.ServeOn(t, listener, &http.Server{ErrorLog: log.New(io.Discard, "", 0)})
		})
		size := measureStalledHandshakes(t, name+"/baton", prefix, func(t *testing.T) stdnet.Addr {
			return testbed.Serve(t, "tcp", &net.Server{
				TLSConfig: cert.Server, HandshakeTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler), Handler: net.HandlerFunc(echo),
			})
		})
		t.Logf("%s: %d bytes for each client, net/http %d", name, size, baseline)
		if size > 2*baseline {
			t.Errorf("%s: expected at most twice net/http's memory", name)
		}
	}
}
