package uwsgi_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const (
	// overSocketBuffers is more than the kernel buffers in one direction of a connection.
	overSocketBuffers = 24 << 20
	spoolWarning      = "cannot spool a request body"
)

func makeTempDirUnwritable(t *testing.T) { t.Setenv("TMPDIR", "/no/such/directory") }

// newPostHeader returns the header section of an HTTP request with a body of length bytes.
func newPostHeader(length int, fields string) string {
	return formatRequest("POST", "/", fmt.Sprintf("Content-Length: %d\r\n%s\r\n", length, fields))
}

func echoBody(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

// The client reads nothing until it has sent the whole body.
func TestSpoolFailureDoesNotFailResponse(t *testing.T) {
	makeTempDirUnwritable(t)
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		for _, size := range []struct{ body, response int }{{200 << 10, 100 << 10}, {overSocketBuffers, 100 << 10}, {overSocketBuffers, overSocketBuffers}} {
			expected := string(testbed.NewPayload(1, size.response))
			addr, _ := p.serve(t, &uwsgi.Server{Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) { _, _ = w.WriteString(expected) })})
			roundTrip(t, addr, p.formatHeader("/", size.body)+strings.Repeat("x", size.body)).expect(t, http.StatusOK, expected)
		}
	})
}

func TestSpoolFailureDoesNotFailResponseBehindFrontEnds(t *testing.T) {
	expected := string(testbed.NewPayload(1, 1<<20))
	runForEachFrontEnd(t, func(t *testing.T, front testbed.FrontEnd, network string) {
		addr, log := startServer(t, network, &uwsgi.Server{MaxSpoolSize: 1, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
			_, _ = w.WriteString(expected)
		})})
		startFrontEnd(t, front, addr).do(t, "POST", "/", bytes.NewReader(make([]byte, 1<<20))).expect(t, http.StatusOK, expected)
		log.WaitForText(t, "Server.MaxSpoolSize is 1")
	})
}

func TestSpoolFailureFailsReadOfDiscardedBytes(t *testing.T) {
	for name, test := range map[string]struct {
		server        *uwsgi.Server
		expectedError string
	}{
		"MaxSpoolSize":  {&uwsgi.Server{MaxSpoolSize: 1 << 20}, "Server.MaxSpoolSize is 1048576"},
		"MaxSpoolTotal": {&uwsgi.Server{MaxSpoolTotal: 1 << 20}, "Server.MaxSpoolTotal is 1048576"},
		"TMPDIR":        {&uwsgi.Server{}, "/no/such/directory"},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "TMPDIR" {
				makeTempDirUnwritable(t)
			}
			payload, results := testbed.NewPayload(1, 4<<20), make(chan error, 1)
			test.server.Handler = uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
				_, _ = w.Write(payload)
				body, err := io.ReadAll(r)
				if !bytes.HasPrefix(payload, body) {
					err = errors.New("the bytes before the error are not a prefix of the body")
				}
				results <- err
			})
			addr, _ := startServer(t, "unix", test.server)
			roundTrip(t, addr, newPostPacket("/", len(payload))+string(payload)).expect(t, http.StatusOK, string(payload))
			if err := testbed.Receive(t, results, "the read"); !strings.Contains(fmt.Sprint(err), test.expectedError) {
				t.Fatalf("the read returned %v, expected an error with %q", err, test.expectedError)
			}
		})
	}
}

func TestSpoolFailureKeepsBodyReadableWhileWritesProgress(t *testing.T) {
	makeTempDirUnwritable(t)
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, _ := p.serve(t, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(echoBody))})
		payload := string(testbed.NewPayload(1, 1<<20))
		c := dialAndSend(t, addr, p.formatHeader("/", len(payload)))
		go func() { _, _ = io.WriteString(c, payload) }()
		readResponse(t, c).expect(t, http.StatusOK, payload)
	})
}

func TestMaxSpoolTotalDoesNotRejectOtherClients(t *testing.T) {
	const size = 1 << 20
	latch := testbed.NewLatch(t)
	server := &uwsgi.Server{MaxSpoolTotal: size, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		if w.Flush() == nil && string(r.Path()) == "/hold" {
			latch.Wait()
		}
	})}
	addr, log := startServer(t, "unix", server)
	body := strings.Repeat("x", size)
	holder := dialAndSend(t, addr, newPostPacket("/hold", size)+body)
	testbed.Expect(t, holder, "HTTP/1.1 200")
	roundTrip(t, addr, newPostPacket("/", size)+body).expect(t, http.StatusOK, "")
	latch.Open()
	testbed.ExpectClosed(t, holder)
	roundTrip(t, addr, newPostPacket("/", size)+body).expect(t, http.StatusOK, "")
	if count := strings.Count(log.String(), "Server.MaxSpoolTotal"); count != 1 {
		t.Fatalf("%d requests exceeded the total, expected only the second:\n%s", count, log)
	}
}

// With MaxSpoolSize 1, every attempt to spool is logged.
func TestBodyIsSpooledBeforeHeaderOnlyForFrontEnds(t *testing.T) {
	for name, test := range map[string]struct {
		trusted     []string
		header      string
		expectSpool bool
	}{
		"direct":          {header: newPostHeader(512<<20, "")},
		"TrustedProxies":  {[]string{"127.0.0.1"}, newPostHeader(512<<20, ""), true},
		"X-Forwarded-For": {nil, newPostHeader(512<<20, "X-Forwarded-For: 192.0.2.1\r\n"), true},
		"HTTP/1.0":        {nil, "POST / HTTP/1.0\r\nContent-Length: 536870912\r\n\r\n", true},
	} {
		t.Run(name, func(t *testing.T) {
			addr, log := wireProtocol{http: true}.serve(t, &uwsgi.Server{MaxSpoolSize: 1, TrustedProxies: test.trusted,
				Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.ReadAll(http.MaxBytesReader(w, r.Body, 2))
					startStream(w)
				}))})
			dialHTTP(t, addr, test.header+"start").readResponse(t, true).expect(t, http.StatusOK, "part")
			if spooled := strings.Contains(log.String(), spoolWarning); spooled != test.expectSpool {
				t.Fatalf("spooling was attempted: %t, expected %t", spooled, test.expectSpool)
			}
		})
	}
}

func TestBlockedWriteSpoolsBodyOfDirectClient(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		payload := string(testbed.NewPayload(1, overSocketBuffers))
		addr := serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			startStream(w)
			echoBody(w, r)
		}))})
		for _, input := range []string{
			newPostHeader(len(payload), "") + payload,
			formatRequest("POST", "/", fmt.Sprintf("Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(payload), payload)),
		} {
			dialHTTP(t, addr, input).readResponse(t, true).expect(t, http.StatusOK, "part"+payload)
		}
	})
}

func TestWriteTimeoutAppliesWhileBodyIsUnread(t *testing.T) {
	results := make(chan error, 1)
	addr := serveHTTP(t, "tcp", &uwsgi.Server{WriteTimeout: 50 * time.Millisecond, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		_, err := w.Write(make([]byte, overSocketBuffers))
		results <- err
	})})
	dialAndSend(t, addr, newPostHeader(100, "")+"start")
	expectError(t, results, os.ErrDeadlineExceeded)
}

// These are the requests of a bare proxy_pass, before and since nginx 1.29.7, and of one that hides nginx's field order.
func TestBodyIsEchoedBehindNginxWithoutForwardingHeaders(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		addr := serveHTTP(t, network, &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/flush" {
				w.(http.Flusher).Flush()
			}
			echoBody(w, r)
		}))})
		const keepAlive = `proxy_http_version 1.1; proxy_set_header Connection "";`
		payload := string(testbed.NewPayload(1, overSocketBuffers))
		for directives, path := range map[string]string{"": "/flush", keepAlive: "/flush", keepAlive + "proxy_set_header User-Agent nginx;": "/"} {
			startNginxProxyPass(t, addr, directives).do(t, "POST", path, strings.NewReader(payload)).expect(t, http.StatusOK, payload)
		}
	})
}

func TestBlockedTLSWriteSpoolsBody(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		cert, payload := testbed.NewCertificate(t), string(testbed.NewPayload(1, overSocketBuffers))
		addr := serveHTTP(t, network, &uwsgi.Server{TLSConfig: cert.Server, Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, payload)
			echoBody(w, r)
		}))})
		cert.Client.ServerName = "localhost"
		c := tls.Client(testbed.Dial(t, addr), cert.Client)
		testbed.Send(t, c, newPostHeader(len(payload), "")+payload)
		readResponse(t, c).expect(t, http.StatusOK, payload+payload)
	})
}

func TestSlowUploadDoesNotExtendBlockedResponse(t *testing.T) {
	for _, fields := range []string{"", "Via: proxy\r\n"} {
		results := make(chan error, 1)
		addr := serveHTTP(t, "tcp", &uwsgi.Server{WriteTimeout: 100 * time.Millisecond, BodyTimeout: 100 * time.Millisecond, MinBodyRate: 1 << 20,
			Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if fields != "" {
					_ = http.NewResponseController(w).EnableFullDuplex()
				}
				_, err := w.Write(make([]byte, overSocketBuffers))
				results <- err
			}))})
		c := dialAndSend(t, addr, newPostHeader(1<<20, fields))
		testbed.WaitUntil(t, "the write fails", func() bool {
			_, _ = c.Write([]byte("x")) // it fails after the reset
			return len(results) > 0
		})
		expectError(t, results, os.ErrDeadlineExceeded)
	}
}

func TestBodyThatStallsAfterResponseLogsTrustedProxiesHint(t *testing.T) {
	addr, log := wireProtocol{http: true}.serve(t, &uwsgi.Server{BodyTimeout: shortTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			startStream(w)
			echoBody(w, r)
		}))})
	dialAndSend(t, addr, newPostHeader(2, "")+"a")
	log.WaitForText(t, "add it to Server.TrustedProxies")
}

func TestKeepAliveHoldsWhenBodyArrivesAfterResponse(t *testing.T) {
	addr := serveHTTP(t, "tcp", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { startStream(w) }))})
	conn := dialHTTP(t, addr, newPostHeader(2, "")+"a")
	conn.readResponse(t, false).expect(t, http.StatusOK, "part")
	testbed.Send(t, conn, "b"+formatRequest("GET", "/", "\r\n"))
	conn.readResponse(t, false).expect(t, http.StatusOK, "part")
}

func TestEnableFullDuplexWithContentLength(t *testing.T) {
	handler := uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		for err := control.EnableFullDuplex(); err == nil; _, err = io.CopyN(w, r.Body, 1) {
			_ = control.Flush()
		}
	}))
	for _, fields := range []string{"", "X-Forwarded-For: 192.0.2.1\r\n"} {
		conn := dialHTTP(t, serveHTTP(t, "tcp", &uwsgi.Server{Handler: handler}), "")
		for range 2 {
			testbed.Send(t, conn, newPostHeader(2, fields)+"a")
			response, err := http.ReadResponse(conn.input, nil)
			testbed.RequireNoError(t, err)
			testbed.Expect(t, response.Body, "a")
			testbed.Send(t, conn, "b")
			testbed.Expect(t, response.Body, "b")
			testbed.ExpectEOF(t, response.Body)
		}
	}
}

func TestEnableFullDuplexSpoolsNothingForDirectClient(t *testing.T) {
	addr, log := wireProtocol{http: true}.serve(t, &uwsgi.Server{MaxSpoolSize: 1, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			echoBody(w, r)
		}))})
	payload := string(testbed.NewPayload(1, overSocketBuffers))
	newHTTPTarget(t, "http://"+addr.String()).do(t, "POST", "/", strings.NewReader(payload)).expect(t, http.StatusOK, payload)
	if log.String() != "" { // with MaxSpoolSize 1, every attempt to spool is logged
		t.Fatalf("expected an empty log:\n%s", log)
	}
}

func TestAbortResetsWhenPromisedBodyNeverArrives(t *testing.T) {
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		skipUnlessResets(t, network)
		testbed.ExpectReset(t, dialAndSend(t, serveHandler(t, network, abortAfterFlush), newPostPacket("/", 100)))
	})
}

// A unix socket has no unread byte to be reset with while a large upload is stalled.
func TestAbortDuringStalledUploadResetsWhenInputResumes(t *testing.T) {
	skipUnlessResets(t, "unix")
	server := &uwsgi.Server{BodyTimeout: 50 * time.Millisecond, Handler: uwsgi.HTTP(http.HandlerFunc(abortAfterFlush))}
	addr, _ := startServer(t, "unix", server)
	c := dialAndSend(t, addr, newPostPacket("/", 1<<20)+strings.Repeat("x", 100_000))
	testbed.Expect(t, c, "HTTP/1.1 200")
	waitForInFlight(t, server, 0)
	expectNoEOFBeforeTimeout(t, c)
	testbed.Send(t, c, "x")
	testbed.ExpectReset(t, c)
}

// expectNoEOFBeforeTimeout reads for longer than the delay of a reset.
func expectNoEOFBeforeTimeout(t *testing.T, c net.Conn) {
	t.Helper()
	testbed.RequireNoError(t, c.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
	if _, err := io.Copy(io.Discard, c); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the input ended with %v, expected a timeout", err)
	}
	testbed.RequireNoError(t, c.SetReadDeadline(time.Now().Add(testbed.DefaultTimeout)))
}

func abortAfterFlush(w http.ResponseWriter, _ *http.Request) {
	startStream(w)
	panic(http.ErrAbortHandler)
}
