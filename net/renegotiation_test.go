package net_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	stdnet "net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

const privateRequest = "GET /private HTTP/1.1\r\nHost: localhost\r\n\r\n"

// startRenegotiatingServer returns Apache's address, and a client configuration that it accepts.
func startRenegotiatingServer(t *testing.T) (stdnet.Addr, *tls.Config) {
	t.Helper()
	cert := testbed.NewCertificate(t)
	backend := testbed.Serve(t, "tcp", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "secret")
	})})
	config := cert.Client
	config.ServerName, config.Renegotiation, config.Certificates = "localhost", tls.RenegotiateFreelyAsClient, cert.Server.Certificates
	return testbed.StartRenegotiatingApache(t, cert, backend), config
}

func dialTLS(t *testing.T, dialer *net.Dialer, addr stdnet.Addr, config *tls.Config) net.Stream {
	t.Helper()
	stream, err := dialer.DialContext(t.Context(), "tcp", addr.String())
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	testbed.RequireNoError(t, stream.StartTLS(t.Context(), config))
	return stream
}

func TestStreamReadCompletesTLSRenegotiation(t *testing.T) {
	addr, config := startRenegotiatingServer(t)
	stream := dialTLS(t, newDialer(t), addr, config)
	testbed.RequireNoError(t, stream.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	testbed.Send(t, stream, privateRequest)
	response, err := http.ReadResponse(bufio.NewReader(stream), nil)
	testbed.RequireNoError(t, err)
	testbed.Expect(t, response.Body, "secret")
	if n, err := stream.TryRead(make([]byte, 1)); n != 0 || err != nil {
		t.Errorf("TryRead after the renegotiation = %d, %v; expected 0, nil", n, err)
	}
}

func TestStreamHandlerGetsInputAfterTLSRenegotiation(t *testing.T) {
	addr, config := startRenegotiatingServer(t)
	stream, results := dialTLS(t, newDialer(t), addr, config), make(chan error, 1)
	testbed.RequireNoError(t, stream.SetUncapped(true))
	testbed.RequireNoError(t, stream.Attach(net.HandlerFunc(func(s net.Stream) error {
		input, err := s.Pending()
		if err == nil && !strings.HasSuffix(string(input), "secret") {
			return nil
		}
		results <- err
		return net.ErrDone
	})))
	testbed.Send(t, stream, privateRequest)
	testbed.RequireNoError(t, testbed.Receive(t, results, "the response"))
}

// startRelay forwards one connection to addr, and discards the server's bytes while discard is set.
func startRelay(t *testing.T, addr stdnet.Addr, discard *atomic.Bool) stdnet.Addr {
	t.Helper()
	server := testbed.Dial(t, addr)
	return testbed.StartStubServer(t, "tcp", func(client testbed.Conn) {
		go func() { _, _ = io.Copy(server, client) }()
		for chunk := make([]byte, 4<<10); ; {
			n, err := server.Read(chunk)
			if err != nil {
				return
			}
			if !discard.Load() {
				_, _ = client.Write(chunk[:n])
			}
		}
	})
}

func TestStreamReadTimeoutLimitsStalledTLSRenegotiation(t *testing.T) {
	addr, config := startRenegotiatingServer(t)
	var discard atomic.Bool
	// crypto/tls calls this before it sends the client's second flight, so the server's Finished is lost.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		discard.Store(true)
		return &config.Certificates[0], nil
	}
	stream := dialTLS(t, newDialer(t), startRelay(t, addr, &discard), config)
	testbed.RequireNoError(t, stream.SetReadTimeout(50*time.Millisecond))
	testbed.Send(t, stream, privateRequest)
	// A timeout before the renegotiation starts does not end the input.
	testbed.WaitUntil(t, "the input has ended", func() bool {
		_, _ = stream.Read(make([]byte, 1))
		_, err := stream.Pending()
		return errors.Is(err, os.ErrDeadlineExceeded)
	})
}
