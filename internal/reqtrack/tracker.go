// Package reqtrack implements the per-request logic that the servers share: admission
// control, statistics, the access log and the request timeout.
package reqtrack

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/semaphore"
	"github.com/baton/baton/internal/throttle"
	"github.com/baton/baton/net"
)

// StatusClientClosedRequest is the status of a request whose client disconnected, as nginx logs it.
const StatusClientClosedRequest = 499

// Settings configure a Tracker. Each field has the meaning and the default that uwsgi.Server documents.
type Settings struct {
	BaseContext context.Context
	Dispatcher  *dispatcher.Dispatcher
	Logger      *slog.Logger
	AccessLog   *AccessLog
	MaxInFlight int
	Timeout     time.Duration
}

// A Tracker tracks the requests of one server. It is safe for concurrent use.
type Tracker struct {
	baseContext   context.Context
	logger        *slog.Logger
	serverLogger  *slog.Logger // logger with baseContext
	accessLog     *AccessLog
	maxInFlight   int
	timeout       time.Duration
	warnings      throttle.Log
	lastStackDump atomic.Int64 // a clock.Instant
	labelPool     sync.Pool    // of *handlerLabel

	isDraining         atomic.Bool
	draining           chan struct{} // closed by the call that sets isDraining
	closeContext       context.Context
	cancelCloseContext context.CancelFunc

	shards   []statsShard // indexed by Outcome.ShardIndex
	inFlight semaphore.Semaphore
	timedOut atomic.Uint64
}

// Configure must be called before anything else.
func (t *Tracker) Configure(s Settings) {
	workers, loopCount := limit.DefaultMaxWorkers, limit.GetDefaultLoopCount()
	if s.Dispatcher != nil {
		stats := s.Dispatcher.Stats()
		workers, loopCount = stats.MaxWorkers, stats.Loops
	}
	t.logger, t.accessLog, t.timeout = cmp.Or(s.Logger, slog.Default()), s.AccessLog, max(s.Timeout, 0)
	// The other half of the workers rejects requests, and runs the dispatcher's other tasks.
	t.maxInFlight = limit.ResolveCount(s.MaxInFlight, max(workers/2, 1))
	t.inFlight.Configure(t.maxInFlight, loopCount)
	t.shards = make([]statsShard, loopCount)
	t.baseContext = s.BaseContext
	if t.baseContext == nil {
		t.baseContext = context.Background()
	}
	t.serverLogger = NewRequestLogger(t.baseContext, t.logger)
	t.draining = make(chan struct{})
	t.closeContext, t.cancelCloseContext = context.WithCancel(context.Background())
}

// BaseContext returns the parent of each request's context.
func (t *Tracker) BaseContext() context.Context { return t.baseContext }

// Logger returns the server's logger, for records that belong to no request.
func (t *Tracker) Logger() *slog.Logger { return t.serverLogger }

// NewLogger returns the server's logger, for the records of the request that ctx belongs to.
func (t *Tracker) NewLogger(ctx context.Context) *slog.Logger { return NewRequestLogger(ctx, t.logger) }

// HasAccessLog reports whether any request may be logged.
func (t *Tracker) HasAccessLog() bool { return t.accessLog != nil }

// SelectShard returns the Outcome.ShardIndex for the requests of stream.
func (t *Tracker) SelectShard(stream net.Stream) int {
	if len(t.shards) == 1 {
		return 0
	}
	return stream.LoopIndex() % len(t.shards) // GOMAXPROCS may have changed before the dispatcher was created
}

// Admit counts a request as in flight until End, unless MaxInFlight is reached. It sets and returns o.Admitted.
func (t *Tracker) Admit(o *Outcome) bool {
	o.Admitted = t.inFlight.TryAcquire(o.ShardIndex)
	return o.Admitted
}

// AdmitUnconditionally is Admit for a request that is exempt from MaxInFlight.
func (t *Tracker) AdmitUnconditionally(o *Outcome) {
	t.inFlight.ForceAcquire(o.ShardIndex)
	o.Admitted = true
}

// An Outcome is how a request ended.
type Outcome struct {
	StartTime  clock.Instant
	EndTime    clock.Instant // when the handler returned; zero makes End read the clock
	ShardIndex int           // from SelectShard
	Status     int
	Bytes      int64
	Admitted   bool
	Shed       bool
	Panicked   bool
	duration   time.Duration
}

// End records the outcome of a request, admitted or not. It reports whether the access log selects it.
func (t *Tracker) End(o *Outcome) (logged bool) {
	if o.EndTime == 0 {
		o.EndTime = clock.Now()
	}
	o.duration = o.EndTime.Sub(o.StartTime)
	if o.Admitted {
		t.inFlight.Release(o.ShardIndex)
	}
	t.shards[o.ShardIndex].addOutcome(o)
	if o.Shed {
		t.warnings.Warn(t.serverLogger, "overloaded: rejecting requests", slog.Int("MaxInFlight", t.maxInFlight))
	}
	return t.accessLog != nil && t.accessLog.selectsOutcome(o)
}

// Drain notifies the handlers that the server is shutting down.
func (t *Tracker) Drain() {
	if t.isDraining.CompareAndSwap(false, true) {
		close(t.draining)
	}
}

// IsDraining reports whether Drain has been called.
func (t *Tracker) IsDraining() bool { return t.isDraining.Load() }

// Draining returns a channel that Drain closes.
func (t *Tracker) Draining() <-chan struct{} { return t.draining }

// Close calls Drain, and cancels CloseContext.
func (t *Tracker) Close() {
	t.Drain()
	t.cancelCloseContext()
}

// CloseContext returns a context that Close cancels, for requests that a disconnect does not cancel.
func (t *Tracker) CloseContext() context.Context { return t.closeContext }
