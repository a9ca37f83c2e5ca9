package uwsgi_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const (
	shortTimeout = 20 * time.Millisecond
	// longTimeout is for handlers that must make progress before the timeout.
	longTimeout = 300 * time.Millisecond
)

func TestRequestTimeoutFailsIOAndKeepsBorrowedSlicesValid(t *testing.T) {
	for name, body := range map[string]struct {
		length int
		sent   string
	}{"buffered": {4, "body"}, "stalled": {100, "body"}, "absent": {100, ""}, "pipelined": {4, "body" + formatRequest("GET", "/", "\r\n")}} {
		t.Run(name, func(t *testing.T) {
			runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
				latch := testbed.NewLatch(t)
				s := &uwsgi.Server{RequestTimeout: shortTimeout}
				s.TimeoutExempt = func(r *uwsgi.Request) bool { return string(r.Path()) == "/other" }
				s.Handler = uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
					if s.TimeoutExempt(r) {
						return
					}
					path, ctx := r.Path(), r.Context()
					<-ctx.Done()
					latch.Wait()
					_, readErr := r.Read(make([]byte, 1))
					_, bodyErr := r.Body()
					_, writeErr := w.WriteString("late")
					_, hijackErr := w.Hijack()
					for i, err := range []error{ctx.Err(), readErr, bodyErr, writeErr, w.Flush(), hijackErr} {
						if !errors.Is(err, context.DeadlineExceeded) {
							t.Errorf("error %d is %v", i, err)
						}
					}
					if string(path) != "/blocked" {
						t.Errorf("the path became %q", path)
					}
				})
				addr, _ := p.serve(t, s)
				roundTrip(t, addr, p.formatHeader("/blocked", body.length)+body.sent).expect(t, http.StatusGatewayTimeout, "Timeout")
				for range 10 {
					roundTrip(t, addr, p.formatHeader("/other", 0)).expect(t, http.StatusOK, "")
				}
				latch.Open()
				testbed.WaitUntil(t, "every request to end", func() bool { return s.Stats().Requests >= 11 })
				if got := s.Stats(); got.TimedOut != 1 || got.ByClass[5] != 1 || got.Requests != 11 {
					t.Fatalf("the stats are %+v", got)
				}
			})
		})
	}
}

func TestRequestTimeoutInterruptsRead(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		read := make(chan error, 1)
		addr, _ := p.serve(t, &uwsgi.Server{RequestTimeout: shortTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(
			func(_ http.ResponseWriter, r *http.Request) {
				_, err := io.ReadAll(r.Body)
				read <- err
			}))})
		roundTrip(t, addr, p.formatHeader("/", 100)+"part").expect(t, http.StatusGatewayTimeout, "")
		if err := testbed.Receive(t, read, "the read"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the read gave %v", err)
		}
	})
}

func TestRequestTimeoutSends504ThroughNginx(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		s := &uwsgi.Server{RequestTimeout: shortTimeout, Handler: newBlockingHandler(testbed.NewLatch(t))}
		addr, _ := p.serve(t, s)
		front := p.startNginx(t, addr)
		front.do(t, "GET", "/hold", nil).expect(t, http.StatusGatewayTimeout, "Gateway Timeout\n")
		front.do(t, "POST", "/hold", newLargeUpload()).expect(t, http.StatusGatewayTimeout, "Gateway Timeout\n")
		front.expectNoNginxErrors(t)
		if s.Stats().TimedOut != 2 {
			t.Fatalf("two requests ran %d times", s.Stats().TimedOut)
		}
	})
}

func TestRequestTimeoutResetsStartedResponse(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		latch := testbed.NewLatch(t)
		addr, _ := p.serve(t, &uwsgi.Server{RequestTimeout: longTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(
			func(w http.ResponseWriter, _ *http.Request) {
				startStream(w)
				latch.Wait()
			}))})
		testbed.ExpectReset(t, dialAndSend(t, addr, p.formatHeader("/", 0)))
	})
}

func TestRequestTimeoutLogsStackAtLimitedRate(t *testing.T) {
	addr, log := startServer(t, "tcp", &uwsgi.Server{RequestTimeout: longTimeout, Handler: newBlockingHandler(testbed.NewLatch(t))})
	var blocked []testbed.Conn
	for range 20 {
		blocked = append(blocked, dialAndSend(t, addr, newGetPacket("/hold")))
	}
	for _, c := range blocked {
		readResponse(t, c).expect(t, http.StatusGatewayTimeout, "")
	}
	log.WaitForText(t, "(*Latch).Wait")
	if text := log.String(); strings.Count(text, "stack=") != 1 || strings.Count(text, "\n") > 10 {
		t.Fatalf("the log is\n%s", text)
	}
}

func TestRequestTimeoutLogsStackOfHandlerWithOwnProfilerLabels(t *testing.T) {
	latch := testbed.NewLatch(t)
	addr, log := startServer(t, "tcp", &uwsgi.Server{RequestTimeout: longTimeout, Handler: uwsgi.HTTP(http.HandlerFunc(
		func(_ http.ResponseWriter, r *http.Request) {
			pprof.Do(r.Context(), pprof.Labels("route", "/cart"), func(context.Context) { latch.Wait() })
		}))})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusGatewayTimeout, "")
	for _, text := range []string{"(*Latch).Wait", "baton.handler", "/cart"} {
		log.WaitForText(t, text)
	}
}

func TestRequestTimeoutSkipsExemptAndHijackedRequests(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		latch := testbed.NewLatch(t)
		s := &uwsgi.Server{
			RequestTimeout: longTimeout,
			TimeoutExempt:  func(r *uwsgi.Request) bool { return string(r.Path()) == "/exempt" },
			Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				if string(r.Path()) != "/hijack" {
					latch.Wait()
					writeHello(w, r)
				} else if c, err := w.Hijack(); err == nil {
					defer c.Close()
					latch.Wait()
					_, limited := ctx.Deadline()
					_, _ = fmt.Fprint(c, "tunnel ", ctx.Err(), limited)
				}
			}),
		}
		addr, _ := p.serve(t, s)
		exempt, hijacked := dialAndSend(t, addr, p.formatHeader("/exempt", 0)), dialAndSend(t, addr, p.formatHeader("/hijack", 0))
		waitForInFlight(t, s, 2)
		roundTrip(t, addr, p.formatHeader("/witness", 0)).expect(t, http.StatusGatewayTimeout, "")
		latch.Open()
		readResponse(t, exempt).expect(t, http.StatusOK, "hello")
		testbed.Expect(t, hijacked, "tunnel <nil> false")
	})
}

func TestContextHasDeadlineAfterTimeoutExemptUsedIt(t *testing.T) {
	ended := make(chan error, 1)
	addr, _ := startServer(t, "tcp", &uwsgi.Server{
		RequestTimeout: shortTimeout,
		TimeoutExempt:  func(r *uwsgi.Request) bool { return r.Context().Err() != nil },
		Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
			<-r.Context().Done()
			ended <- r.Context().Err()
		}),
	})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusGatewayTimeout, "")
	if err := testbed.Receive(t, ended, "the context to end"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the context ended with %v", err)
	}
}

func TestRequestTimeoutEndsDerivedContextWithDeadlineExceeded(t *testing.T) {
	ended := make(chan error, 2)
	addr, _ := startServer(t, "tcp", &uwsgi.Server{RequestTimeout: shortTimeout, Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		<-ctx.Done()
		ended <- ctx.Err()
		ended <- context.Cause(ctx)
	})})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusGatewayTimeout, "")
	expectError(t, ended, context.DeadlineExceeded)
	expectError(t, ended, context.DeadlineExceeded)
}
