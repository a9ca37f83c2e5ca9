package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

const (
	proxyV1        = "PROXY TCP4 192.0.2.1 198.51.100.2 1000 443\r\n"
	proxyV2Prefix  = "\r\n\r\n\x00\r\nQUIT\n"
	proxyV2        = proxyV2Prefix + "\x21\x11\x00\x10\xc0\x00\x02\x01\xc6\x33\x64\x02\x03\xe8\x01\xbb\x04\x00\x01\x00" // with one TLV
	proxyAddresses = "192.0.2.1:1000 198.51.100.2:443\n"
)

// newProxiedServer returns a server that trusts every peer, greets with the stream's addresses, and echoes.
func newProxiedServer() *net.Server {
	return &net.Server{
		Handler:       net.HandlerFunc(echo),
		ProxyProtocol: func(stdnet.Addr) bool { return true },
		OnOpen: func(s net.Stream) error {
			_, err := fmt.Fprintln(s, s.RemoteAddr(), s.LocalAddr())
			return err
		},
	}
}

func TestProxyProtocolReplacesTheAddresses(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		addr := serveWith(t, network, newProxiedServer())
		for _, header := range []string{proxyV1, proxyV2} {
			client := testbed.Dial(t, addr)
			testbed.Send(t, client, header+"first")
			testbed.Expect(t, client, proxyAddresses+"first")
			ping(t, client)
		}
	})
}

func TestProxyProtocolAppliesToAWrappedListener(t *testing.T) {
	runForEachWrapper(t, func(t *testing.T, wrap func(stdnet.Listener) stdnet.Listener) {
		client := testbed.Dial(t, testbed.ServeOn(t, wrap(testbed.Listen(t, "tcp")), newProxiedServer()))
		testbed.Send(t, client, proxyV2+"first")
		testbed.Expect(t, client, proxyAddresses+"first")
	})
}

func TestProxyProtocolResumesAHeaderWithoutAGoroutine(t *testing.T) {
	testbed.CheckLeaks(t)
	addr, before := serveWith(t, "tcp", newProxiedServer()), runtime.NumGoroutine()
	remainders := make(map[testbed.Conn]string)
	for _, header := range []string{proxyV1, proxyV2} {
		for offset := 1; offset < len(header); offset++ {
			client := testbed.Dial(t, addr)
			testbed.Send(t, client, header[:offset])
			remainders[client] = header[offset:]
		}
	}
	last := testbed.Dial(t, addr) // its reply shows that the earlier connections have been accepted
	testbed.Send(t, last, proxyV1)
	testbed.Expect(t, last, proxyAddresses)
	if added := runtime.NumGoroutine() - before; added >= len(remainders)/2 {
		t.Errorf("%d incomplete headers added %d goroutines", len(remainders), added)
	}
	for client, remainder := range remainders {
		testbed.Send(t, client, remainder+"first")
		testbed.Expect(t, client, proxyAddresses+"first")
	}
}

// A prefixConn sends prefix together with its first write.
type prefixConn struct {
	stdnet.Conn
	prefix []byte
}

func (c *prefixConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append(c.prefix, p...))
	c.prefix = nil
	return len(p), err
}

func TestProxyProtocolPrecedesTLS(t *testing.T) {
	testbed.CheckLeaks(t)
	via := transport{network: "tcp", cert: testbed.NewCertificate(t)}
	client := tls.Client(&prefixConn{testbed.Dial(t, via.serve(t, newProxiedServer())), []byte(proxyV2)}, via.clientConfig())
	testbed.Expect(t, client, proxyAddresses)
	ping(t, client)
}

func TestProxyProtocolKeepsTheAddressesForLocalAndUnknown(t *testing.T) {
	addr := serveWith(t, "tcp", newProxiedServer())
	for _, header := range []string{"PROXY UNKNOWN\r\n", proxyV2Prefix + "\x20\x00\x00\x00"} {
		client := testbed.Dial(t, addr)
		testbed.Send(t, client, header+"first")
		testbed.Expect(t, client, fmt.Sprintln(client.LocalAddr(), addr)+"first")
	}
}

func TestProxyProtocolServesAnUntrustedPeerDirectly(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		s, peers := newEchoServer(), make(chan stdnet.Addr, 1)
		s.ProxyProtocol = func(peer stdnet.Addr) bool { peers <- peer; return false }
		streams := captureStreams(s)
		client := testbed.Dial(t, serveWith(t, network, s))
		testbed.Send(t, client, proxyV1)
		testbed.Expect(t, client, proxyV1)
		peer, remote := <-peers, (<-streams).RemoteAddr()
		if peer.Network() != network || peer.String() != remote.String() {
			t.Errorf("ProxyProtocol got %s address %q, and RemoteAddr is %q; expected the socket's peer", peer.Network(), peer, remote)
		}
	})
}

func TestProxyProtocolClosesAfterABadHeader(t *testing.T) {
	for input, expected := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":       "not a PROXY protocol header",
		"PROXY TCP4 a b 1 2\r\nsecond": "invalid TCP4 address",
		proxyV2[:20]:                   "ended within the PROXY protocol header",
		"":                             "",
	} {
		var log testbed.Log
		s := newProxiedServer()
		s.Logger, s.OnOpen = log.Logger(), func(net.Stream) error { return errors.New("OnOpen was called") }
		addr := serveWith(t, "tcp", s)
		const connCount = 20
		for range connCount {
			client := testbed.Dial(t, addr)
			testbed.Send(t, client, input)
			_ = client.CloseWrite() // the server may have reset it
			testbed.ExpectClosed(t, client)
		}
		text := log.String()
		lineCount := strings.Count(text, "\n")
		if !strings.Contains(text, expected) || strings.Contains(text, "OnOpen") || lineCount == connCount || input == "" && lineCount > 0 {
			t.Errorf("after %q the log is %q; expected %q, at a limited rate", input, text, expected)
		}
	}
}

func TestHandshakeTimeoutAppliesToTheProxyHeader(t *testing.T) {
	var log testbed.Log
	s := newProxiedServer()
	s.Logger, s.HandshakeTimeout = log.Logger(), 20*time.Millisecond
	client := testbed.Dial(t, serveWith(t, "tcp", s))
	testbed.Send(t, client, proxyV1[:10])
	testbed.ExpectClosed(t, client)
	log.WaitForText(t, "no complete PROXY protocol header")
}

func TestShutdownClosesAStreamThatAwaitsItsProxyHeader(t *testing.T) {
	s := newProxiedServer()
	client := testbed.Dial(t, serveWith(t, "tcp", s))
	testbed.WaitUntil(t, "the connection is accepted", func() bool { return s.Stats().Conns == 1 })
	stopped := runInBackground(func() error { return s.Shutdown(context.Background()) })
	testbed.ExpectEOF(t, client)
	testbed.RequireNoError(t, testbed.Receive(t, stopped, "Shutdown to return"))
}

func TestListenRejectsProxyProtocol(t *testing.T) {
	if _, err := newProxiedServer().Listen("tcp", "127.0.0.1:0"); err == nil || !strings.Contains(err.Error(), "Server.ProxyProtocol") {
		t.Fatalf("the error is %v; expected it to name Server.ProxyProtocol", err)
	}
}
