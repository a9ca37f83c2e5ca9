package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	stdnet "net"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/baton/baton/internal/limit"
	"github.com/baton/baton/internal/semaphore"
	"github.com/baton/baton/internal/sys"
)

const (
	defaultMaxPosted   = 1 << 20
	defaultMaxBlocking = 64
)

var (
	// ErrClosed is returned by a closed Watch, and by a Dispatcher after Shutdown or Close.
	ErrClosed = stdnet.ErrClosed
	// ErrFull is returned by Go and Offload when Options.MaxPosted functions are queued.
	ErrFull = errors.New("dispatcher: the number of queued functions has reached Options.MaxPosted; post more slowly or raise that limit")
)

// Options configure a Dispatcher. Zero selects the default, and a negative
// value disables the limit.
type Options struct {
	// Loops is the number of leader/followers sets, each with its own poller. The other limits apply
	// to all of them together. The default is a quarter of GOMAXPROCS or of MaxWorkers, whichever is
	// less, and at least 1. A negative value means GOMAXPROCS.
	Loops int
	// MaxWorkers limits how many user tasks run concurrently. Polling, system tasks and the waking
	// of goroutines that are blocked in a read or a write continue at the limit. The default is
	// 100,000.
	MaxWorkers int
	// MaxPosted limits the functions that are queued and have not started. The default is
	// 1,048,576.
	MaxPosted int
	// MaxBlocking limits how many disk tasks and other offloaded calls run concurrently. Each may
	// block a thread. The default is 64.
	MaxBlocking int
	// Logger receives panics and poller failures. The default is slog.Default().
	Logger *slog.Logger
}

// Stats describe a Dispatcher at one moment. The package comment defines user tasks and
// system tasks.
type Stats struct {
	Loops      int // leader/followers sets
	MaxWorkers int // the limit on Running
	Workers    int // worker goroutines, including the leader and the followers
	Running    int // workers that are running a user task
	Queued     int // user and system tasks in the queues; a cancelled one counts until it is dequeued
	Watches    int // descriptors, until their close has been handled
	Timers     int // scheduled timers, including those of Watch.SetAlarm
	Blocking   int // offloaded calls that are queued or running

	Polls     uint64 // returns from the poller
	Events    uint64 // events that it reported
	Runs      uint64 // user and system tasks that were started
	Handovers uint64 // promotions: wake-ups of a follower or a new worker, to poll or to run a task
	Panics    uint64 // user and system tasks that panicked or called runtime.Goexit; not offloaded calls
}

// Add adds the statistics of another dispatcher.
func (s *Stats) Add(other Stats) {
	s.Loops += other.Loops
	s.MaxWorkers += min(other.MaxWorkers, math.MaxInt-s.MaxWorkers)
	s.Workers += other.Workers
	s.Running += other.Running
	s.Queued += other.Queued
	s.Watches += other.Watches
	s.Timers += other.Timers
	s.Blocking += other.Blocking
	s.Polls += other.Polls
	s.Events += other.Events
	s.Runs += other.Runs
	s.Handovers += other.Handovers
	s.Panics += other.Panics
}

// A Dispatcher is one or more sets of workers, each of which shares a poller.
type Dispatcher struct {
	// These are immutable.
	loops      []*loop
	first      *loop // loops[0]; it has the functions of Go and Offload, which keeps them in order
	maxWorkers int

	_           cpu.CacheLinePad
	loopCounter atomic.Uint32 // for round-robin assignment
	nextResume  atomic.Int64  // a clock.Instant: when resumeReadyLeaders is next due
	blocking    blockingPool
}

// New starts a Dispatcher. opts may be nil.
func New(opts *Options) (*Dispatcher, error) {
	opts = cmp.Or(opts, &Options{})
	d := &Dispatcher{
		maxWorkers: limit.ResolveCount(opts.MaxWorkers, limit.DefaultMaxWorkers),
		blocking:   blockingPool{maxRunning: limit.ResolveCount(opts.MaxBlocking, defaultMaxBlocking)},
	}
	sys.HasRing() // under load, the probe could fail for lack of descriptors
	loopCount := cmp.Or(opts.Loops, min(limit.GetDefaultLoopCount(), max(d.maxWorkers/limit.ProcsPerLoop, 1)))
	if loopCount < 0 {
		loopCount = runtime.GOMAXPROCS(0)
	}
	var workerPermits *semaphore.Semaphore
	if loopCount > 1 {
		workerPermits = new(semaphore.Semaphore)
		workerPermits.Configure(d.maxWorkers, loopCount)
	}
	for index := range loopCount {
		d.loops = append(d.loops, newLoop(d, index, opts, workerPermits))
	}
	d.first = d.loops[0]
	if err := d.first.start(); err != nil {
		return nil, err
	}
	return d, nil
}

// Go runs f on a worker: exactly once, unless it returns an error. Functions
// start in the order in which they were posted.
func (d *Dispatcher) Go(f func()) error {
	l := d.first
	l.mu.Lock()
	defer l.unlockAndWake()
	if l.phase != phaseServing {
		return ErrClosed
	}
	err := l.reservePostSlot()
	if err == nil {
		l.enqueueUserTask(postedFunc(f))
	}
	return err
}

// Stats returns the current statistics, summed over the loops.
func (d *Dispatcher) Stats() Stats {
	sum := Stats{Loops: len(d.loops), MaxWorkers: d.maxWorkers}
	for _, l := range d.loops {
		l.mu.Lock()
		defer l.mu.Unlock() // all are held together, or Running could exceed MaxWorkers
		sum.Add(l.snapshotStats())
	}
	return sum
}

// Shutdown rejects new work and stops the timers. It lets queued, running and offloaded work
// finish, closes each watch once its task is idle, and returns when all workers have exited. If ctx
// ends first, it returns ctx.Err() and the shutdown continues; Close aborts it.
//
// Shut down the servers that share d first. A task that calls Shutdown waits for itself.
func (d *Dispatcher) Shutdown(ctx context.Context) error {
	d.stopLoops(phaseDraining, (*Watch).Requeue)
	for _, l := range d.loops {
		select {
		case <-l.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close closes every watch and the pollers, and stops the timers. It waits for no
// task, so a task may call it. Posted functions, offloaded work and each HandleClose still run.
func (d *Dispatcher) Close() error {
	d.stopLoops(phaseClosed, (*Watch).close)
	for _, l := range d.loops {
		<-l.pollerClosed
	}
	return nil
}

func (d *Dispatcher) stopLoops(target phase, stopWatch func(*Watch)) {
	for _, l := range d.loops {
		l.stop(target, stopWatch)
	}
}
