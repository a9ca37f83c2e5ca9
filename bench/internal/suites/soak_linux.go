package suites

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/internal/testbed"
)

const (
	validClientCount  = 4 // for each protocol
	faultyClientCount = 24
	// reducedFDLimit is below the number of connections that the faulty clients keep open.
	reducedFDLimit = 24
	// maxHeapGrowthBytes allows for the dispatcher's tables and the runtime's metadata, which grow with the
	// peak load.
	maxHeapGrowthBytes = 1 * mebibyte

	digestPath = "/digest"
	echoPath   = "/echo"
)

// A soakTest sends a mix of valid and faulty requests to one server.
type soakTest struct {
	server                 harness.Instance
	validCount, faultCount atomic.Int64
	http2Count             atomic.Int64 // the part of validCount that used HTTP/2
}

// A soakRun is one period of load.
type soakRun struct {
	ctx        context.Context // ends with the period, or after a failure
	requestCtx context.Context // ends only after a failure, so that valid requests complete
	fail       context.CancelCauseFunc
	clients    sync.WaitGroup
}

// repeat starts clientCount goroutines that call send until the run ends. An error fails the run.
func (run *soakRun) repeat(clientCount int, description string, send func() error) {
	for range clientCount {
		run.clients.Go(func() {
			for run.ctx.Err() == nil {
				if err := send(); err != nil {
					run.fail(fmt.Errorf("%s failed: %w", description, err))
				}
			}
		})
	}
}

// startFaultyClients starts clients that each send a result of encode on one connection after another.
func (soak *soakTest) startFaultyClients(run *soakRun, addr net.Addr, encode func() []byte) {
	run.repeat(faultyClientCount, "a faulty request", func() error {
		soak.injectFault(run.ctx, addr, encode())
		return nil
	})
}

// A resourceUsage is what an idle server has allocated.
type resourceUsage struct{ bytes, goroutines, descriptors int }

func runSoakSuite(s *harness.Session) error {
	return s.RunTable("good requests among faults", func(t *report.Table) error {
		duration := s.SelectUnlessQuick(s.SoakDuration, 2*time.Second)
		if duration <= 0 || duration > load.MaxDuration {
			return fmt.Errorf("-duration is %v; it must be positive and at most %v", duration, load.MaxDuration)
		}
		return withDualProtocolServer(s, "soak", func(inst harness.Instance) error {
			soak := &soakTest{server: inst}
			// Warm up first, since some resources are allocated on first use.
			if err := soak.run(s.Ctx, duration/50, false); err != nil {
				return err
			}
			before, err := soak.waitForIdle(s.Ctx, t, "before")
			if err == nil {
				err = soak.run(s.Ctx, duration, true)
			}
			if err != nil {
				return err
			}
			after, err := soak.waitForIdle(s.Ctx, t, "after")
			t.AddNote("In %v, %d valid requests (%d over HTTP/2) each received the expected response, among %d injected faults.",
				duration, soak.validCount.Load(), soak.http2Count.Load(), soak.faultCount.Load())
			if after.goroutines > before.goroutines+maxGoroutineGrowth || after.descriptors > before.descriptors || after.bytes > before.bytes+maxHeapGrowthBytes {
				return errors.Join(err, fmt.Errorf("resource leak: the server's idle usage grew from %+v to %+v", before, after))
			}
			return err
		})
	})
}

// maxGoroutineGrowth is how much the number of idle workers of two dispatchers can vary.
const maxGoroutineGrowth = 4

// waitForIdle waits until the server's timeouts have expired and its idle workers have exited. It then
// records the server's resource usage in row.
func (soak *soakTest) waitForIdle(ctx context.Context, t *report.Table, row string) (usage resourceUsage, err error) {
	select {
	case <-time.After(6500 * time.Millisecond):
	case <-ctx.Done():
		return usage, ctx.Err()
	}
	memory, err := soak.server.ReadLiveMemory()
	descriptors, countErr := soak.server.CountDescriptors()
	t.Add(row, "KiB", float64(memory.Bytes)/1024)
	t.Add(row, harness.GoroutinesColumn, float64(memory.Goroutines))
	t.Add(row, "descriptors", float64(descriptors))
	return resourceUsage{int(memory.Bytes), memory.Goroutines, descriptors}, errors.Join(err, countErr)
}

func (soak *soakTest) run(parent context.Context, duration time.Duration, exhaustsDescriptors bool) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	runCtx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	run := &soakRun{ctx: runCtx, requestCtx: ctx, fail: fail}
	http2Conn, err := soak.startHTTP2Clients(run)
	if err != nil {
		return err
	}
	defer http2Conn.Close()
	for _, p := range protocols {
		transport := p.newTransport(soak.server)
		defer (&http.Client{Transport: transport}).CloseIdleConnections()
		run.repeat(validClientCount, "a valid request over "+p.name, func() error { return soak.sendValidRequest(ctx, transport, digestPath) })
		soak.startFaultyClients(run, p.addr(soak.server), p.encodeRandomRequest)
	}
	if exhaustsDescriptors {
		if err := soak.exhaustDescriptors(runCtx, duration); err != nil {
			fail(err)
		}
	}
	run.clients.Wait()
	return context.Cause(ctx)
}

// exhaustDescriptors lowers the server's descriptor limit halfway through the run, for duration/10 and at
// most 10 s.
func (soak *soakTest) exhaustDescriptors(ctx context.Context, duration time.Duration) error {
	sleepContext(ctx, duration/2)
	previousLimit, err := soak.server.SetDescriptorLimit(reducedFDLimit)
	if err != nil {
		return err
	}
	sleepContext(ctx, min(duration/10, 10*time.Second))
	_, err = soak.server.SetDescriptorLimit(previousLimit)
	return err
}

func sleepContext(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// sendValidRequest sends a unique body to digestPath or echoPath, and checks the response.
func (soak *soakTest) sendValidRequest(ctx context.Context, transport http.RoundTripper, path string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	n := soak.validCount.Add(1)
	nonce, body := fmt.Sprint(n), testbed.NewPayload(int(n), rand.IntN(1<<rand.IntN(19)))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Nonce", nonce)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	expected := nonce + string(body)
	if path == digestPath {
		expected, _ = servers.ComputeDigest(nonce, bytes.NewReader(body)) // a bytes.Reader cannot fail
	}
	if err == nil && string(got) != expected {
		err = fmt.Errorf("got status %d and %d bytes %.100q, expected %d bytes %.100q", response.StatusCode, len(got), got, len(expected), expected)
	}
	return err
}

// selectFaultTarget returns a request target whose handler reads, writes, panics or blocks.
func selectFaultTarget() string {
	targets := []string{digestPath, digestPath, echoPath, "/panic", "/panic?late", "/wait", "/zeros?100000000"}
	return targets[rand.IntN(len(targets))]
}

func (p protocol) encodeRandomRequest() []byte {
	u, _ := url.Parse("http://localhost" + selectFaultTarget())
	encode := load.EncodeHTTP
	if p.route == routeUWSGI {
		encode = load.EncodeUWSGI
	}
	message, _ := encode(&http.Request{Method: http.MethodPost, URL: u, Host: u.Host, Header: http.Header{}}, make([]byte, rand.IntN(1<<rand.IntN(17))))
	return message
}

// injectFault sends message, which it may truncate or corrupt, and then abandons the connection. The outcome
// is irrelevant, so errors are ignored.
func (soak *soakTest) injectFault(ctx context.Context, addr net.Addr, message []byte) {
	defer soak.faultCount.Add(1)
	conn, err := net.Dial(addr.Network(), addr.String())
	if err != nil {
		sleepContext(ctx, 10*time.Millisecond)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
	switch rand.IntN(3) {
	case 0:
		message = message[:rand.IntN(len(message))]
	case 1:
		for range 4 {
			message[rand.IntN(min(len(message), 200))] = byte(rand.IntN(256))
		}
	}
	// The pause lets the handlers of a multiplexed connection start before the rest arrives.
	pauseIndex := len(message)
	if rand.IntN(3) == 0 {
		pauseIndex = rand.IntN(len(message) + 1)
	}
	_, _ = conn.Write(message[:pauseIndex])
	if pauseIndex < len(message) {
		sleepContext(ctx, rand.N(5*time.Millisecond))
		_, _ = conn.Write(message[pauseIndex:])
	}
	switch rand.IntN(20) {
	case 0: // stall for longer than the server's timeouts
		sleepContext(ctx, 2500*time.Millisecond)
	case 1, 2, 3, 4, 5, 6:
		_ = conn.SetDeadline(time.Now().Add(20 * time.Millisecond))
		_, _ = io.CopyN(io.Discard, conn, 100_000)
	default:
		sleepContext(ctx, rand.N(5*time.Millisecond))
	}
}
