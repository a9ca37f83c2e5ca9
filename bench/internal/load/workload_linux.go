package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"
)

// A Target is a server address, the request to send, and the validator of the responses.
type Target struct {
	Addr         net.Addr
	Request      []byte
	NewValidator func() Validator
	TLS          *tls.Config // nil for plain text
	// PipelineDepth is the number of requests in Request, if above 1. They count once towards Workload.InFlight
	// and Workload.Rate, and share one outcome and one latency, which the validator reports after the last response.
	PipelineDepth int
	// HTTP2 replaces Request and NewValidator. It is negotiated by ALPN under TLS, and otherwise assumed.
	HTTP2 *HTTP2Exchange
}

func (t *Target) countRequestsPerConn() int {
	if t.HTTP2 == nil {
		return 1
	}
	return max(t.HTTP2.StreamCount, 1)
}

// MaxDuration is the upper limit of a run that a user can request.
const MaxDuration = 24 * time.Hour

// A Workload is a steady load.
type Workload struct {
	// InFlight is the number of concurrent requests in a closed loop. With Rate, it is only a maximum.
	InFlight int
	// Rate is the number of requests started per second, regardless of completions: an open loop. Latency is
	// then measured from each request's scheduled start time.
	Rate float64
	// Duration is the period during which requests are started.
	Duration time.Duration
	// Timeout limits each request. The default is 10 s.
	Timeout time.Duration
}

// A Result is what a Workload measured. Each completed request is Valid, Unexpected (see
// ErrUnexpectedResponse) or Failed (an I/O error or timeout). Only valid responses have a latency.
type Result struct {
	Valid, Unexpected, Failed int
	// Unsent counts the scheduled requests of an open loop for which no connection became free in time.
	Unsent     int
	FirstError error
	Elapsed    time.Duration
	// Utilization is the fraction of Elapsed in which the generator was not blocked.
	Utilization float64
	latencies   *hdrhistogram.Histogram
}

// Throughput returns the valid responses per second.
func (r Result) Throughput() float64 { return float64(r.Valid) / r.Elapsed.Seconds() }

// Percentile returns the latency of the valid responses at quantile, which is from 0 to 1.
func (r Result) Percentile(quantile float64) time.Duration {
	return time.Duration(r.latencies.ValueAtQuantile(100 * quantile))
}

// IsGeneratorBound reports whether the generator, rather than the server, limited the throughput.
func (r Result) IsGeneratorBound() bool { return r.Utilization > 0.9 }

// Err returns an error unless every response was valid.
func (r Result) Err() error {
	if r.FirstError == nil {
		return nil
	}
	return fmt.Errorf("%d unexpected responses and %d failures in %d requests; first error: %w", r.Unexpected, r.Failed, r.Valid+r.Unexpected+r.Failed, r.FirstError)
}

// Run runs w against t on new connections.
func (w Workload) Run(ctx context.Context, t Target) (Result, error) {
	g, err := NewGenerator(t, 0)
	if err != nil {
		return Result{}, err
	}
	defer g.Close()
	return g.Run(ctx, w)
}

// checkInterval is how often Run checks for request timeouts and context cancellation.
const checkInterval = 20 * time.Millisecond

// Run runs w on the calling thread. It returns the generator's own errors and ctx's; request errors are in
// the Result.
func (g *Generator) Run(ctx context.Context, w Workload) (Result, error) {
	// The default timer slack of 50 µs would be measured as latency.
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		return Result{}, os.NewSyscallError("prctl", err)
	}
	if w.Timeout == 0 {
		w.Timeout = time.Duration(ioTimeout.Nano())
	}
	g.startTime, g.blockedTime = time.Now(), 0
	g.result = Result{latencies: hdrhistogram.New(100, int64(w.Duration+2*w.Timeout), 3)}
	total := math.MaxInt
	if w.Rate > 0 {
		total = int(math.Ceil(w.Rate * w.Duration.Seconds()))
	}
	for startedCount, nextCheck := 0, time.Duration(0); ; {
		now := g.elapsed()
		if now >= nextCheck {
			nextCheck = now + checkInterval
			if ctx.Err() != nil {
				return g.finishResult(), ctx.Err()
			}
			g.expireRequests(now - w.Timeout)
		}
		// An open loop that is behind schedule keeps starting requests for up to w.Timeout.
		if w.Rate == 0 && now >= w.Duration && startedCount > 0 || now >= w.Duration+w.Timeout {
			g.result.Unsent += max(min(total, int(w.Rate*now.Seconds()))-startedCount, 0)
			total = startedCount
		}
		if startedCount == total && g.inFlight == 0 {
			return g.finishResult(), nil
		}
		timeout := nextCheck - now
		// Poll for responses after starting requests on 16 connections, so that a long burst does not inflate
		// their latency.
		for burst := 0; startedCount < total && g.inFlight < w.InFlight; burst++ {
			now = g.elapsed()
			scheduledAt := now
			if w.Rate > 0 {
				scheduledAt = time.Duration(float64(startedCount) / w.Rate * float64(time.Second))
			}
			if scheduledAt > now {
				timeout = min(timeout, scheduledAt-now)
				break
			}
			if burst == 16*g.target.countRequestsPerConn() {
				timeout = 0
				break
			}
			g.startRequest(requestTimes{scheduledAt: scheduledAt, startedAt: now})
			startedCount++
		}
		if err := g.pollEvents(timeout); err != nil {
			return g.finishResult(), err
		}
	}
}

func (g *Generator) finishResult() Result {
	g.result.Elapsed = g.elapsed()
	g.result.Utilization = 1 - g.blockedTime.Seconds()/g.result.Elapsed.Seconds()
	return g.result
}

func (g *Generator) recordOutcome(times requestTimes, err error) {
	r, requestCount := &g.result, max(g.target.PipelineDepth, 1)
	switch {
	case err == nil:
		r.Valid += requestCount
		_ = r.latencies.RecordValue(min(int64(g.elapsed()-times.scheduledAt), r.latencies.HighestTrackableValue())) // it is in range
		return
	case errors.Is(err, ErrUnexpectedResponse):
		r.Unexpected += requestCount
	default:
		r.Failed += requestCount
	}
	if r.FirstError == nil {
		r.FirstError = err
	}
}
