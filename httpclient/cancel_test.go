package httpclient_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
)

func TestRequestCancelInterruptsEachStage(t *testing.T) {
	for _, stage := range []string{"start", "dial", "header", "body", "never"} {
		t.Run(stage, func(t *testing.T) {
			transport, channel := newTransport(t), make(chan struct{})
			cancelAt := func(current string) bool {
				if current == stage {
					close(channel)
				}
				return current == stage
			}
			server := startStubServer(t, func(conn testbed.Conn, _ *http.Request, _ int) bool {
				if stage == "body" {
					return writeString(conn, okResponse[:len(okResponse)-1])
				}
				return cancelAt("header") || writeString(conn, okResponse)
			})
			transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				if cancelAt("dial") {
					<-ctx.Done()
				}
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			// The context is never cancelled, so the leak check fails unless the request ends the watch.
			request, _ := http.NewRequest(http.MethodGet, server.url, nil)
			request.Cancel = channel //nolint:staticcheck // the field under test
			cancelAt("start")
			response, err := transport.RoundTrip(request)
			if err == nil {
				cancelAt("body")
				_, err = io.ReadAll(response.Body)
			}
			if isCanceled := err != nil && strings.Contains(err.Error(), "request canceled"); isCanceled != (stage != "never") {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func TestClientTimeoutIsNamedInError(t *testing.T) {
	defaultGrace := *httpclient.ClientTimerGrace
	t.Cleanup(func() { *httpclient.ClientTimerGrace = defaultGrace })
	*httpclient.ClientTimerGrace = time.Hour
	client := &http.Client{Transport: newTransport(t), Timeout: 10 * time.Millisecond}
	server := startStubServer(t, func(testbed.Conn, *http.Request, int) bool { return true })
	for range 20 {
		_, err := client.Get(server.url)
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "Client.Timeout exceeded") {
			t.Fatalf("error = %v, expected it to name Client.Timeout", err)
		}
	}
}

func TestContextAppliesTogetherWithClientTimeout(t *testing.T) {
	client := &http.Client{Transport: newTransport(t), Timeout: time.Hour}
	server := startStubServer(t, func(testbed.Conn, *http.Request, int) bool { return true })
	for _, timeout := range []time.Duration{-1, 5 * time.Millisecond} {
		ctx, cancel := context.WithTimeoutCause(t.Context(), timeout, errInjected)
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.url, nil)
		_, err := client.Do(request)
		cancel()
		if !errors.Is(err, errInjected) {
			t.Errorf("timeout %v: error = %v, expected the context's cause", timeout, err)
		}
	}
}
