package lifecycle_test

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

var restartCount = flag.Int("restarts", 3, "how many restarts in a row to make under load")

// A loadGenerator sends steady traffic, half of it POSTs that the client cannot replay.
type loadGenerator struct {
	t              *testing.T
	requests, lost atomic.Int64
	answeredBy     sync.Map // of process ids
}

// startLoad sends traffic through nginx, which does not retry.
func startLoad(s *service) *loadGenerator {
	pass := testbed.UWSGIParams + "uwsgi_next_upstream off; uwsgi_pass app;"
	upstream := "server " + testbed.FormatUpstream(s.addr) + " max_fails=0;"
	switch s.Protocol {
	case batonHTTP:
		pass = `proxy_http_version 1.1; proxy_set_header Connection ""; proxy_next_upstream off; proxy_pass http://app;`
		upstream += "keepalive 16;"
	case batonHTTP2:
		pass = "grpc_next_upstream off; grpc_pass app;"
		upstream += "keepalive 16;"
	default:
	}
	nginx := testbed.StartNginx(s.t, testbed.NginxConfig{HTTP: "upstream app {" + upstream + "}", Server: "location / {" + pass + "}"})
	s.t.Cleanup(func() {
		if errorLog := nginx.Output.String(); strings.Contains(errorLog, "upstream") {
			s.t.Errorf("nginx logged:\n%s", errorLog)
		}
	})
	var clients []*http.Client
	for range 4 {
		clients = append(clients, &http.Client{Timeout: testbed.DefaultTimeout, Transport: &http.Transport{}})
	}
	return startClients(s, nginx.URL, clients)
}

// startHTTP2Load sends traffic directly, on two connections with four streams each. tlsConfig is nil for cleartext.
func startHTTP2Load(s *service, tlsConfig *tls.Config) *loadGenerator {
	var clients []*http.Client
	for range 2 {
		client := testbed.NewHTTP2Client(s.t, tlsConfig)
		client.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, s.addr.Network(), s.addr.String())
		}
		clients = append(clients, client)
	}
	url := "http://localhost"
	if tlsConfig != nil {
		url = "https://localhost"
	}
	return startClients(s, url, slices.Repeat(clients, 4))
}

// startClients sends one request at a time with each element of clients, until the test ends.
func startClients(s *service, url string, clients []*http.Client) *loadGenerator {
	l := &loadGenerator{t: s.t}
	var senders sync.WaitGroup
	for _, client := range clients {
		senders.Go(func() {
			defer client.CloseIdleConnections()
			// The rate limit keeps TCP from exhausting the ephemeral ports.
			for ticker := time.Tick(time.Millisecond); s.t.Context().Err() == nil; <-ticker {
				if err := l.sendRequest(client, url); err != nil && l.lost.Add(1) <= 5 {
					s.t.Errorf("lost a request: %v", err)
				}
			}
		})
	}
	s.t.Cleanup(func() {
		senders.Wait()
		s.t.Logf("%d requests, %d lost", l.requests.Load(), l.lost.Load())
	})
	l.waitForTraffic(s.pid)
	return l
}

// forbidReplay keeps net/http from sending a request's body twice, which would hide a refused request.
// GetBody cannot be nil: a GOAWAY makes net/http close the body of a request that it has not sent yet.
func forbidReplay(request *http.Request) *http.Request {
	var isSent atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaders: func() { isSent.Store(true) }}
	guarded := request.WithContext(httptrace.WithClientTrace(request.Context(), trace))
	guarded.GetBody = func() (io.ReadCloser, error) {
		if isSent.Load() {
			return nil, errors.New("the request was sent, and the server refused it")
		}
		return request.GetBody()
	}
	return guarded
}

func (l *loadGenerator) sendRequest(client *http.Client, url string) error {
	method, body := http.MethodGet, ""
	if n := l.requests.Add(1); n%2 == 0 {
		method, body = http.MethodPost, strings.Repeat(fmt.Sprint(n, ","), 500)
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(forbidReplay(request))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	pid, echoed, _ := strings.Cut(string(reply), " ")
	if response.StatusCode != http.StatusOK || echoed != body {
		return fmt.Errorf("%s got %s: %.80q", method, response.Status, reply)
	}
	l.answeredBy.Store(pid, true)
	return err
}

// waitForTraffic waits for more requests, and for an answer from pid.
func (l *loadGenerator) waitForTraffic(pid int) {
	l.t.Helper()
	l.answeredBy.Clear()
	targetCount := l.requests.Load() + 200
	testbed.WaitUntil(l.t, "traffic", func() bool {
		_, answered := l.answeredBy.Load(fmt.Sprint(pid))
		return answered && l.requests.Load() >= targetCount
	})
}

func runForEachUpstream(t *testing.T, test func(t *testing.T, network string, p protocol)) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		t.Run("uwsgi_pass", func(t *testing.T) { test(t, network, batonUWSGI) })
		t.Run("proxy_pass", func(t *testing.T) { test(t, network, batonHTTP) })
	})
}

func restartUnderLoad(s *service, l *loadGenerator) {
	for range *restartCount {
		s.restart()
		l.waitForTraffic(s.pid)
	}
}

func TestRestartsLoseNoRequest(t *testing.T) {
	runForEachUpstream(t, func(t *testing.T, network string, p protocol) {
		s := startService(t, network, config{Protocol: p})
		restartUnderLoad(s, startLoad(s))
	})
}

func TestRestartsLoseNoHTTP2Request(t *testing.T) {
	runForEachNetwork(t, func(t *testing.T, network string) {
		t.Run("cleartext", func(t *testing.T) {
			s := startService(t, network, config{Protocol: batonHTTP2})
			restartUnderLoad(s, startHTTP2Load(s, nil))
		})
		t.Run("TLS", func(t *testing.T) {
			certificate := testbed.NewCertificate(t)
			s := startService(t, network, config{Protocol: batonHTTP2, CertPEM: certificate.CertPEM, KeyPEM: certificate.KeyPEM})
			restartUnderLoad(s, startHTTP2Load(s, certificate.Client))
		})
		t.Run("grpc_pass", func(t *testing.T) {
			s := startService(t, network, config{Protocol: batonHTTP2})
			restartUnderLoad(s, startLoad(s))
		})
	})
}

func TestFailedRestartsLoseNoRequest(t *testing.T) {
	runForEachUpstream(t, func(t *testing.T, network string, p protocol) {
		s := startService(t, network, config{Protocol: p})
		l := startLoad(s)
		for i, f := range []startupFault{faultExit, faultServeError} {
			s.setFault(f)
			s.sendSignal(s.pid, syscall.SIGHUP)
			s.waitForNthMatch(i+1, "new binary failed.*exited")
			l.waitForTraffic(s.pid)
			s.expectPIDFile()
		}
		s.setFault(faultNone)
		s.restart()
		l.waitForTraffic(s.pid)
	})
}

func TestRestartTimeoutKillsNewProcessAndLosesNoRequest(t *testing.T) {
	runForEachUpstream(t, func(t *testing.T, network string, p protocol) {
		s := startService(t, network, config{Protocol: p, RestartTimeout: 200 * time.Millisecond})
		l := startLoad(s)
		s.setFault(faultStall)
		s.sendSignal(s.pid, syscall.SIGHUP)
		hung := s.parseInt(s.waitForNthMatch(1, `new binary failed.*pid=(\d+) timed out`))
		testbed.WaitUntil(t, "the end of the new process", func() bool { return syscall.Kill(hung, 0) != nil })
		l.waitForTraffic(s.pid)
	})
}
