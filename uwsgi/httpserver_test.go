package uwsgi_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func writeSchemeAndProto(w http.ResponseWriter, r *http.Request) {
	scheme := "cleartext "
	if r.TLS != nil {
		scheme = "TLS "
	}
	_, _ = io.WriteString(w, scheme+r.Proto)
}

// newTLSTarget returns a client that offers HTTP/2.
func newTLSTarget(t *testing.T, addr net.Addr, cert testbed.Certificate) httpTarget {
	t.Helper()
	target := newHTTPTarget(t, "https://"+addr.String())
	transport := target.client.Transport.(*http.Transport)
	transport.TLSClientConfig, transport.ForceAttemptHTTP2 = cert.Client.Clone(), true
	return target
}

func TestHTTPServerMethodsApplyTLSAsInNetHTTP(t *testing.T) {
	cert, directory := testbed.NewCertificate(t), t.TempDir()
	certFile, keyFile := filepath.Join(directory, "cert.pem"), filepath.Join(directory, "key.pem")
	testbed.RequireNoError(t, errors.Join(os.WriteFile(certFile, cert.CertPEM, 0o600), os.WriteFile(keyFile, cert.KeyPEM, 0o600)))
	for name, test := range map[string]struct {
		config  *tls.Config
		serve   func(t *testing.T, s *uwsgi.HTTPServer) error
		usesTLS bool
	}{
		"ListenAndServe": {cert.Server, func(_ *testing.T, s *uwsgi.HTTPServer) error { return s.ListenAndServe() }, false},
		"Serve":          {cert.Server, func(t *testing.T, s *uwsgi.HTTPServer) error { return s.Serve(testbed.Listen(t, "tcp")) }, false},
		"Serve with tls.NewListener": {cert.Server, func(t *testing.T, s *uwsgi.HTTPServer) error {
			return s.Serve(tls.NewListener(testbed.Listen(t, "tcp"), &tls.Config{Certificates: cert.Server.Certificates, NextProtos: []string{"h2"}}))
		}, true},
		"Serve under lifecycle": {cert.Server, func(t *testing.T, s *uwsgi.HTTPServer) error {
			return s.Serve(listen.OwnedListener{Listener: testbed.Listen(t, "tcp")})
		}, true},
		"ListenAndServeTLS with TLSConfig": {cert.Server, func(_ *testing.T, s *uwsgi.HTTPServer) error { return s.ListenAndServeTLS("", "") }, true},
		"ListenAndServeTLS with files":     {nil, func(_ *testing.T, s *uwsgi.HTTPServer) error { return s.ListenAndServeTLS(certFile, keyFile) }, true},
		"ServeTLS with files and TLSConfig": {testbed.NewCertificate(t).Server, func(t *testing.T, s *uwsgi.HTTPServer) error {
			return s.ServeTLS(testbed.Listen(t, "tcp"), certFile, keyFile)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			addrs, serveErr := make(chan net.Addr, 1), make(chan error, 1)
			s := uwsgi.NewServerFrom(&http.Server{
				Addr: "127.0.0.1:0", Handler: http.HandlerFunc(writeSchemeAndProto), TLSConfig: test.config,
				BaseContext: func(l net.Listener) context.Context {
					addrs <- l.Addr()
					return t.Context()
				},
			}).AsHTTPServer()
			defer s.Close()
			go func() { serveErr <- test.serve(t, s) }()
			addr := testbed.Receive(t, addrs, "the listener")
			target, expected := newHTTPTarget(t, "http://"+addr.String()), "cleartext HTTP/1.1"
			if test.usesTLS {
				target, expected = newTLSTarget(t, addr, cert), "TLS HTTP/2.0"
			}
			target.do(t, "GET", "/", nil, "Connection", "close").expect(t, http.StatusOK, expected)
			testbed.RequireNoError(t, s.Shutdown(t.Context()))
			for _, err := range []error{testbed.Receive(t, serveErr, "the end of serving"), s.ListenAndServe()} {
				if !errors.Is(err, http.ErrServerClosed) {
					t.Fatalf("serving returned %v, expected http.ErrServerClosed", err)
				}
			}
		})
	}
}

func TestHTTPServerListensWithoutBaseContext(t *testing.T) {
	cert := testbed.NewCertificate(t)
	for _, expected := range []string{"cleartext HTTP/1.1", "TLS HTTP/2.0"} {
		addr, serveErr := testbed.FindFreeAddr(t, "tcp"), make(chan error, 1)
		s := uwsgi.NewServerFrom(&http.Server{Addr: addr.String(), Handler: http.HandlerFunc(writeSchemeAndProto), TLSConfig: cert.Server}).AsHTTPServer()
		t.Cleanup(func() { _ = s.Close() })
		serve, target := s.ListenAndServe, newHTTPTarget(t, "http://"+addr.String())
		if strings.HasPrefix(expected, "TLS") {
			serve, target = func() error { return s.ListenAndServeTLS("", "") }, newTLSTarget(t, addr, cert)
		}
		go func() { serveErr <- serve() }()
		testbed.WaitForListener(t, addr)
		target.do(t, "GET", "/", nil, "Connection", "close").expect(t, http.StatusOK, expected)
		testbed.RequireNoError(t, s.Shutdown(t.Context()))
		for _, err := range []error{testbed.Receive(t, serveErr, "the end of serving"), serve()} {
			if !errors.Is(err, http.ErrServerClosed) {
				t.Fatalf("serving returned %v, expected http.ErrServerClosed", err)
			}
		}
	}
}

func TestServeTLSFailsWithoutCertificate(t *testing.T) {
	err := new(uwsgi.Server).AsHTTPServer().ServeTLS(testbed.Listen(t, "tcp"), "", "")
	if err == nil || !strings.Contains(err.Error(), `certFile ""`) {
		t.Fatalf("ServeTLS returned %v, expected an error that names certFile", err)
	}
}
