package uwsgi_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

func serveConverted(t *testing.T, source *http.Server) net.Addr {
	t.Helper()
	return serveHTTP(t, "tcp", uwsgi.NewServerFrom(source))
}

// runOnBothServers runs test against net/http, which shows that it expects net/http's behaviour, and against NewServerFrom.
func runOnBothServers(t *testing.T, newSource func() *http.Server, test func(t *testing.T, addr net.Addr)) {
	t.Helper()
	t.Run("net/http", func(t *testing.T) { test(t, testbed.Serve(t, "tcp", newSource())) })
	t.Run("Baton", func(t *testing.T) { test(t, serveConverted(t, newSource())) })
}

func TestNewServerFromCoversEveryFieldOfHTTPServer(t *testing.T) {
	const handledFields = "Addr Handler DisableGeneralOptionsHandler TLSConfig ReadTimeout ReadHeaderTimeout WriteTimeout IdleTimeout " +
		"MaxHeaderBytes MaxHeaderValueCount TLSNextProto ConnState ErrorLog BaseContext ConnContext HTTP2 Protocols DisableClientPriority"
	manual, err := os.ReadFile("../docs/migrating.md")
	testbed.RequireNoError(t, err)
	for field := range reflect.TypeFor[http.Server]().Fields() {
		isHandled := slices.Contains(strings.Fields(handledFields), field.Name) && strings.Contains(string(manual), "\n| `"+field.Name+"` |")
		if field.IsExported() && !isHandled {
			t.Errorf("http.Server.%s needs handling in NewServerFrom, and a row in docs/migrating.md", field.Name)
		}
	}
}

func TestNewServerFromConvertsTimeouts(t *testing.T) {
	for source, expected := range map[*http.Server][4]time.Duration{
		{}:               {-1, -1, -1, -1},
		{ReadTimeout: 5}: {5, 5, 5, -1},
		{ReadTimeout: 5, ReadHeaderTimeout: -1, IdleTimeout: -1}:                {-1, -1, 5, -1},
		{ReadTimeout: 5, ReadHeaderTimeout: 2, IdleTimeout: 9, WriteTimeout: 7}: {2, 9, 5, 7},
	} {
		s := uwsgi.NewServerFrom(source)
		if got := [...]time.Duration{s.HeadTimeout, s.IdleTimeout, s.BodyTimeout, s.WriteTimeout}; got != expected || s.MinBodyRate >= 0 {
			t.Errorf("the timeouts are %v and MinBodyRate is %d, expected %v and a negative rate", got, s.MinBodyRate, expected)
		}
	}
}

func TestConvertedReadTimeoutLimitsBodyThatMakesProgress(t *testing.T) {
	readErrs := make(chan error, 1)
	runOnBothServers(t, func() *http.Server {
		return &http.Server{ReadHeaderTimeout: time.Hour, ReadTimeout: 200 * time.Millisecond, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			readErrs <- err
		})}
	}, func(t *testing.T, addr net.Addr) {
		conn := dialAndSend(t, addr, formatRequest("POST", "/", "Content-Length: 100000000\r\n\r\n"))
		go func() {
			for err := error(nil); err == nil; time.Sleep(time.Millisecond) { // the behaviour under test: a slow upload
				_, err = conn.Write(make([]byte, 100))
			}
		}()
		if err := testbed.Receive(t, readErrs, "the read's error"); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the read failed with %v, expected os.ErrDeadlineExceeded", err)
		}
	})
}

func TestConvertedReadTimeoutStartsAtFirstByteOfHeader(t *testing.T) {
	const timeout = 200 * time.Millisecond
	events, readErrs := newConnEventQueue(), make(chan error, 1)
	conn := dialAndSend(t, serveConverted(t, &http.Server{
		ReadHeaderTimeout: time.Hour, ReadTimeout: timeout, ConnState: events.record,
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, err := r.Body.Read(make([]byte, 1))
			readErrs <- err
		}),
	}), formatRequest("POST", "/", ""))
	events.expectStates(t, http.StateNew, http.StateActive)
	time.Sleep(timeout) // the behaviour under test: a slow header
	testbed.Send(t, conn, "Content-Length: 2\r\n\r\na")
	if err := testbed.Receive(t, readErrs, "the read's error"); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the read returned %v, expected os.ErrDeadlineExceeded", err)
	}
}

func TestConvertedWriteTimeoutLimitsWholeResponse(t *testing.T) {
	const timeout = 100 * time.Millisecond
	runOnBothServers(t, func() *http.Server {
		return &http.Server{WriteTimeout: timeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			if r.URL.Path == "/extended" {
				_ = control.SetWriteDeadline(time.Time{})
			}
			for r.URL.Path == "/stream" && control.Flush() == nil {
				_, _ = io.WriteString(w, "event")
			}
			time.Sleep(timeout) // the behaviour under test: a slow handler
			_, _ = io.WriteString(w, "late")
		})}
	}, func(t *testing.T, addr net.Addr) {
		conn := dialHTTP(t, addr, formatRequest("GET", "/extended", "\r\n"))
		conn.readResponse(t, false).expect(t, http.StatusOK, "late")
		testbed.Send(t, conn, formatRequest("GET", "/", "\r\n"))
		for _, input := range []io.Reader{conn.input, dialAndSend(t, addr, formatRequest("GET", "/stream", "\r\n"))} {
			received, err := io.ReadAll(input)
			if strings.Contains(string(received), "late") || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("the response outlasted WriteTimeout: the read ended with %v", err)
			}
		}
	})
}

func TestConvertedWriteTimeoutLimitsTLSHandshake(t *testing.T) {
	conn := dialAndSend(t, serveConverted(t, &http.Server{WriteTimeout: 20 * time.Millisecond, TLSConfig: testbed.NewCertificate(t).Server}), "\x16")
	testbed.ExpectClosed(t, conn)
}

func TestConvertedHeaderLimitsMatchNetHTTP(t *testing.T) {
	const tooLarge = http.StatusRequestHeaderFieldsTooLarge
	formatFields := func(count int) string { return formatRequest("GET", "/", strings.Repeat("A: 1\r\n", count-1)+"\r\n") }
	for _, test := range []struct {
		maxBytes, maxValueCount int
		accepted, rejected      string
	}{
		{0, 0, formatRequestOfSize(http.DefaultMaxHeaderBytes), formatFields(http.DefaultMaxHeaderValueCount + 1)},
		{1000, 0, formatRequestOfSize(1000 + 4096), formatRequestOfSize(1000 + 4097)},
		{0, 5, formatFields(5), formatFields(6)},
	} {
		runOnBothServers(t, func() *http.Server {
			return &http.Server{MaxHeaderBytes: test.maxBytes, MaxHeaderValueCount: test.maxValueCount, Handler: http.HandlerFunc(writeTestValue)}
		}, func(t *testing.T, addr net.Addr) {
			dialHTTP(t, addr, test.accepted).readResponse(t, false).expect(t, http.StatusOK, "")
			testbed.Expect(t, dialAndSend(t, addr, test.rejected), fmt.Sprint("HTTP/1.1 ", tooLarge))
		})
	}
}

func TestConvertedServerPassesOptionsAndHTTP2PrefaceToHandler(t *testing.T) {
	runOnBothServers(t, func() *http.Server {
		return &http.Server{DisableGeneralOptionsHandler: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			line, _ := buffered.ReadString('\n')
			fmt.Fprint(conn, r.Method, r.URL.Path, r.Proto, r.ProtoMajor, line)
		})}
	}, func(t *testing.T, addr net.Addr) {
		testbed.Expect(t, dialAndSend(t, addr, formatRequest("OPTIONS", "*", "\r\nnext\n")), "OPTIONS*HTTP/1.11next\n")
		testbed.Expect(t, dialAndSend(t, addr, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "PRI*HTTP/2.02SM\r\n")
	})
}

func TestConvertedServerKeepsDisabledKeepAlives(t *testing.T) {
	runOnBothServers(t, func() *http.Server {
		source := &http.Server{Handler: http.HandlerFunc(writeTestValue)}
		source.SetKeepAlivesEnabled(false)
		return source
	}, func(t *testing.T, addr net.Addr) {
		dialHTTP(t, addr, formatRequest("GET", "/", "\r\n")).readResponse(t, true)
	})
}

func TestConvertedServerSendsXAccelBufferingOnlyToFrontEnd(t *testing.T) {
	addr := serveConverted(t, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { startStream(w) })})
	for rest, expected := range map[string]string{"\r\n": "", "X-Forwarded-For: 192.0.2.1\r\n\r\n": "no"} {
		if got := dialHTTP(t, addr, formatRequest("GET", "/", rest)).readResponse(t, false).header.Get("X-Accel-Buffering"); got != expected {
			t.Errorf("with %q X-Accel-Buffering is %q, expected %q", rest, got, expected)
		}
	}
}

func TestConvertedServerSends500AfterPanicOnlyToFrontEnd(t *testing.T) {
	addr := serveConverted(t, &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") })})
	dialHTTP(t, addr, formatRequest("GET", "/", "Via: 1.1 proxy\r\n\r\n")).readResponse(t, true).expect(t, http.StatusInternalServerError, "")
	if received, _ := io.ReadAll(dialAndSend(t, addr, formatRequest("GET", "/", "\r\n"))); len(received) > 0 {
		t.Fatalf("a direct client received %q, expected no response", received)
	}
}

func TestSetWriteDeadlineSucceedsAfterFailedWrite(t *testing.T) {
	errs := make(chan [2]error, 1)
	runOnBothServers(t, func() *http.Server {
		return &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			_ = control.SetWriteDeadline(expiredDeadline)
			errs <- [...]error{control.Flush(), control.SetWriteDeadline(time.Time{})}
		})}
	}, func(t *testing.T, addr net.Addr) {
		dialAndSend(t, addr, formatRequest("GET", "/", "\r\n"))
		if got := testbed.Receive(t, errs, "the handler"); got[0] == nil || got[1] != nil {
			t.Fatalf("Flush and SetWriteDeadline returned %v, expected an error and nil", got)
		}
	})
}

func TestWriteHeaderAfterHijackHasNoEffect(t *testing.T) {
	runOnBothServers(t, func() *http.Server {
		return &http.Server{ErrorLog: discardLog, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(0)
			_, _ = io.WriteString(conn, "raw")
		})}
	}, func(t *testing.T, addr net.Addr) {
		testbed.Expect(t, dialAndSend(t, addr, formatRequest("GET", "/", "\r\n")), "raw")
	})
}

func TestConvertedServerUsesErrorLogAndServerContextKey(t *testing.T) {
	output := new(testbed.Log)
	source := &http.Server{ErrorLog: log.New(output, "prefix ", 0)}
	source.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		panic(r.Context().Value(http.ServerContextKey) == source)
	})
	dialAndSend(t, serveConverted(t, source), formatRequest("GET", "/", "\r\n"))
	output.WaitForText(t, `prefix level=ERROR msg="uwsgi: handler panicked" panic=true`)
}

func TestConvertedBaseContextIsCalledForEachListener(t *testing.T) {
	for name, connContext := range map[string]func(context.Context, net.Conn) context.Context{
		"": nil, "+conn": func(ctx context.Context, _ net.Conn) context.Context { return withTestValue(ctx, "+conn") },
	} {
		addrs := make(chan net.Addr, 2)
		s := uwsgi.NewServerFrom(&http.Server{
			Handler: http.HandlerFunc(writeTestValue), ConnContext: connContext,
			BaseContext: func(l net.Listener) context.Context {
				addrs <- l.Addr()
				return withTestValue(t.Context(), l.Addr().String())
			},
		})
		expectOwnAddr := func(addr net.Addr) {
			conn := dialHTTP(t, addr, formatRequest("GET", "/", "\r\n"))
			conn.readResponse(t, false).expect(t, http.StatusOK, addr.String()+name)
		}
		serveHTTP(t, "tcp", s)
		first := testbed.Receive(t, addrs, "BaseContext")
		expectOwnAddr(first)
		serveErr := make(chan error, 1)
		go func() { serveErr <- s.ListenAndServeHTTP("unix", testbed.NewShortTempDir(t)+"/app.sock") }()
		second := testbed.Receive(t, addrs, "BaseContext")
		expectOwnAddr(second)
		expectOwnAddr(first)
		testbed.RequireNoError(t, s.Close())
		err := testbed.Receive(t, serveErr, "ListenAndServeHTTP")
		if _, statErr := os.Stat(second.String()); !errors.Is(err, http.ErrServerClosed) || statErr == nil {
			t.Fatalf("ListenAndServeHTTP returned %v, and the socket's Stat %v", err, statErr)
		}
	}
}

func TestFieldsOfConvertedServerCanBeReplaced(t *testing.T) {
	s := uwsgi.NewServerFrom(&http.Server{
		Handler: http.NotFoundHandler(), TLSConfig: testbed.NewCertificate(t).Server, WriteTimeout: time.Nanosecond,
		BaseContext: func(net.Listener) context.Context { return withTestValue(t.Context(), "source") },
	})
	s.Handler, s.TLSConfig, s.WriteTimeout, s.BaseContext = uwsgi.HTTP(http.HandlerFunc(writeTestValue)), nil, -1, withTestValue(t.Context(), "field")
	dialHTTP(t, serveHTTP(t, "tcp", s), formatRequest("GET", "/", "\r\n")).readResponse(t, false).expect(t, http.StatusOK, "field")
}

func TestShutdownOfEitherServerStopsConvertedServerAndRunsHooks(t *testing.T) {
	for _, callsSource := range []bool{false, true} {
		source, calls, serveErr := new(http.Server), make(chan struct{}, 4), make(chan error, 1)
		source.RegisterOnShutdown(func() { calls <- struct{}{} })
		s, l := uwsgi.NewServerFrom(source).AsHTTPServer(), testbed.Listen(t, "tcp")
		s.RegisterOnShutdown(func() { calls <- struct{}{} })
		go func() { serveErr <- s.Serve(l) }()
		shutdown := s.Shutdown
		if callsSource {
			shutdown = source.Shutdown
		}
		testbed.RequireNoError(t, shutdown(t.Context()))
		for range 2 {
			testbed.Receive(t, calls, "a function of RegisterOnShutdown")
		}
		if err := testbed.Receive(t, serveErr, "Serve"); !errors.Is(err, http.ErrServerClosed) {
			t.Fatalf("Serve returned %v, expected http.ErrServerClosed", err)
		}
	}
}

func newProtocols(http1, http2, unencryptedHTTP2 bool) *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(http1)
	protocols.SetHTTP2(http2)
	protocols.SetUnencryptedHTTP2(unencryptedHTTP2)
	return protocols
}

type nextProtoMap = map[string]func(*http.Server, *tls.Conn, http.Handler)

func ignoreTLSConn(*http.Server, *tls.Conn, http.Handler) {}

func TestUnsupportedSettingMakesServingFail(t *testing.T) {
	for source, expected := range map[*http.Server]string{
		{TLSNextProto: nextProtoMap{"custom/1": ignoreTLSConn}}:          `TLSNextProto has an entry for "custom/1"`,
		{BaseContext: func(net.Listener) context.Context { return nil }}: "BaseContext returned nil",
		{TLSConfig: new(tls.Config)}:                                     "TLSConfig has no certificate",
	} {
		s := uwsgi.NewServerFrom(source)
		for _, err := range []error{s.ServeHTTPListener(testbed.Listen(t, "tcp")), s.ListenAndServeHTTP("tcp", "127.0.0.1:0")} {
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("serving returned %v, expected an error with %q", err, expected)
			}
		}
	}
}

func TestALPNSelectsProtocol(t *testing.T) {
	cert := testbed.NewCertificate(t)
	configure := func(change func(*tls.Config)) *tls.Config {
		config := cert.Server.Clone()
		change(config)
		return config
	}
	offering := configure(func(c *tls.Config) { c.NextProtos = []string{"h2", "http/1.1"} })
	selecting := func(selected *tls.Config) *tls.Config {
		return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return selected, nil }}
	}
	cbcOnly := configure(func(c *tls.Config) {
		c.MaxVersion, c.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA}
	})
	for name, test := range map[string]struct {
		source   *http.Server
		expected string
	}{
		"default":                   {&http.Server{TLSConfig: cert.Server}, "HTTP/2.0"},
		"only HTTP/2":               {&http.Server{TLSConfig: cert.Server, Protocols: newProtocols(false, true, false)}, "HTTP/2.0"},
		"x/net's TLSNextProto":      {&http.Server{TLSConfig: offering, TLSNextProto: nextProtoMap{"h2": ignoreTLSConn}}, "HTTP/2.0"},
		"GetConfigForClient":        {&http.Server{TLSConfig: selecting(cert.Server)}, "HTTP/2.0"},
		"GetConfigForClient and h2": {&http.Server{TLSConfig: selecting(offering)}, "HTTP/2.0"},
		"empty Protocols":           {&http.Server{TLSConfig: selecting(offering), Protocols: new(http.Protocols)}, "HTTP/1.1"},
		"empty TLSNextProto":        {&http.Server{TLSConfig: offering, TLSNextProto: nextProtoMap{}}, "HTTP/1.1"},
		"HTTP/1.1 is preferred":     {&http.Server{TLSConfig: configure(func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} })}, "HTTP/1.1"},
		"only prohibited ciphers":   {&http.Server{TLSConfig: cbcOnly}, "HTTP/1.1"},
		"permitted ciphers":         {&http.Server{TLSConfig: cbcOnly, HTTP2: &http.HTTP2Config{PermitProhibitedCipherSuites: true}}, "HTTP/2.0"},
	} {
		t.Run(name, func(t *testing.T) {
			test.source.Handler = http.HandlerFunc(writeSchemeAndProto)
			newTLSTarget(t, serveConverted(t, test.source), cert).do(t, "GET", "/", nil).expect(t, http.StatusOK, "TLS "+test.expected)
		})
	}
}
