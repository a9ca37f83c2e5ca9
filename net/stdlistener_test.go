package net_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// openStdListener returns a listener that closes when the test ends.
func openStdListener(t *testing.T, network string, listen func(network, addr string) (stdnet.Listener, error)) stdnet.Listener {
	t.Helper()
	addr := "127.0.0.1:0"
	if network == "unix" {
		addr = filepath.Join(testbed.NewShortTempDir(t), "s.sock")
	}
	l, err := listen(network, addr)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func acceptOne(t *testing.T, l stdnet.Listener) (served stdnet.Conn, client testbed.Conn) {
	t.Helper()
	client = testbed.Dial(t, l.Addr())
	served, err := l.Accept()
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = served.Close() })
	return served, client
}

func acceptAndGreet(l stdnet.Listener) <-chan error {
	return runInBackground(func() error {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		_, err = io.WriteString(c, "hello")
		return errors.Join(err, c.Close())
	})
}

func TestConcurrentAcceptsEachGetAClientOrErrClosed(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, network string) {
		l := openStdListener(t, network, withLoops(t, new(net.Server)).Listen)
		var results []<-chan error
		for range 12 {
			results = append(results, acceptAndGreet(l))
		}
		var clients []testbed.Conn
		for range 8 {
			clients = append(clients, testbed.Dial(t, l.Addr()))
		}
		for _, c := range clients {
			testbed.Expect(t, c, "hello")
		}
		testbed.RequireNoError(t, l.Close())
		woken := 0
		for _, result := range results {
			if err := testbed.Receive(t, result, "Accept to return"); err != nil {
				expectErrorIs(t, err, stdnet.ErrClosed)
				woken++
			}
		}
		if woken != 4 {
			t.Fatalf("Close woke %d calls; expected 4", woken)
		}
		expectErrorIs(t, l.Close(), stdnet.ErrClosed)
	})
}

func TestAcceptWaitsAtMaxConns(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		l := openStdListener(t, network, withLoops(t, &net.Server{MaxConns: 1}).Listen)
		first, _ := acceptOne(t, l)
		second, result := testbed.Dial(t, l.Addr()), acceptAndGreet(l)
		expectNoInput(t, second)
		testbed.RequireNoError(t, first.Close())
		testbed.Expect(t, second, "hello")
		testbed.RequireNoError(t, testbed.Receive(t, result, "Accept to return"))
	})
}

func TestAcceptedConnectionOutlivesItsListenerAndKeepsItsAddresses(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		l := openStdListener(t, network, net.Listen)
		served, client := acceptOne(t, l)
		testbed.RequireNoError(t, l.Close())
		copied := runInBackground(func() error { _, err := io.CopyN(served, served, 4); return err })
		ping(t, client)
		testbed.RequireNoError(t, errors.Join(testbed.Receive(t, copied, "the echo"), served.Close()))
		testbed.ExpectEOF(t, client)
		local, remote := served.LocalAddr().String(), served.RemoteAddr().String()
		if local != l.Addr().String() || network == "tcp" && remote != client.LocalAddr().String() {
			t.Fatalf("after the close, the addresses are %s and %s", local, remote)
		}
	})
}

func TestShutdownWaitsForAcceptedConnsUntilClose(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, network string) {
		s := withLoops(t, new(net.Server))
		l := openStdListener(t, network, s.Listen)
		_, client := acceptOne(t, l)
		expectShutdownWaits(t, s)
		_, err := l.Accept()
		expectErrorIs(t, err, stdnet.ErrClosed)
		testbed.RequireNoError(t, s.Close())
		testbed.ExpectEOF(t, client)
	})
}

func TestNetHTTPRunsOnAListener(t *testing.T) {
	cert := testbed.NewCertificate(t)
	cert.Server.NextProtos = []string{"h2"}
	for proto, s := range map[string]*net.Server{"HTTP/1.1": {}, "HTTP/2.0": {TLSConfig: cert.Server}} {
		t.Run(proto, func(t *testing.T) {
			testbed.CheckLeaks(t)
			l, entered, latch := openStdListener(t, "tcp", s.Listen), testbed.NewLatch(t), testbed.NewLatch(t)
			server := &http.Server{ReadHeaderTimeout: testbed.DefaultTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if r.URL.Path == "/blocked" {
					entered.Open()
					latch.Wait()
				}
				_, _ = w.Write(body)
			})}
			served := runInBackground(func() error { return server.Serve(l) })
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: cert.Client.Clone(), ForceAttemptHTTP2: true}}
			defer client.CloseIdleConnections()
			url, payload := "http://"+l.Addr().String(), testbed.NewPayload(1, 1<<20)
			if s.TLSConfig != nil {
				url = "https://" + l.Addr().String()
			}
			post := func(path string) error {
				response, err := client.Post(url+path, "", bytes.NewReader(payload))
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if body, err := io.ReadAll(response.Body); err != nil || response.Proto != proto || !bytes.Equal(body, payload) {
					return errors.Join(err, fmt.Errorf("got %d bytes over %s", len(body), response.Proto))
				}
				return nil
			}
			testbed.RequireNoError(t, errors.Join(post("/"), post("/")))

			blocked := runInBackground(func() error { return post("/blocked") })
			testbed.Receive(t, entered.C, "the handler")
			stopped := runInBackground(func() error { return server.Shutdown(t.Context()) })
			expectErrorIs(t, testbed.Receive(t, served, "Serve to return"), http.ErrServerClosed)
			latch.Open()
			testbed.RequireNoError(t, testbed.Receive(t, blocked, "the blocked request"))
			client.CloseIdleConnections()
			testbed.RequireNoError(t, testbed.Receive(t, stopped, "Shutdown to return"))
		})
	}
}

func TestNetHTTPCanHijackAnAcceptedConnection(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		server := &http.Server{ReadHeaderTimeout: testbed.DefaultTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if c, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
				defer c.Close()
				_, _ = io.WriteString(c, "hijacked")
				_, _ = io.CopyN(c, buffered, 4)
			}
		})}
		c := testbed.Dial(t, testbed.ServeOn(t, openStdListener(t, network, net.Listen), server))
		testbed.Send(t, c, "GET / HTTP/1.1\r\nHost: example.test\r\n\r\n")
		testbed.Expect(t, c, "hijacked")
		ping(t, c)
		testbed.ExpectEOF(t, c)
	})
}
