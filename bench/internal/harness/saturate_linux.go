package harness

import (
	"cmp"
	"errors"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// settleDelay lets a server's threads block, which is when the kernel accounts their CPU time.
const settleDelay = 3 * time.Millisecond

// ToMicros returns d in microseconds.
func ToMicros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// measureCPUTime returns the CPU time that p uses while work runs.
func measureCPUTime(p *child.Process, work func() error) (time.Duration, error) {
	before, err := p.CPUTime()
	if err == nil {
		err = work()
	}
	if err != nil {
		return 0, err
	}
	time.Sleep(settleDelay)
	after, err := p.CPUTime()
	return after - before, err
}

// A Batch is a set of requests that are queued for a stopped process. Collect validates the responses.
type Batch interface {
	Collect() error
	Close()
}

// A BatchFunc is a batch whose connections stay open after Close.
type BatchFunc func() error

// Collect calls c.
func (c BatchFunc) Collect() error { return c() }

// Close does nothing.
func (c BatchFunc) Close() {}

// A BatchSpec describes the batch of each round.
type BatchSpec struct {
	Size              int
	Queue             func(Instance) (Batch, error)
	Delay             time.Duration // before each batch
	RecordsThroughput bool          // record throughput as well as CPU time
}

// NewConnPerRequestSpec returns batches of size requests, each on a new connection.
func NewConnPerRequestSpec(e *load.Exchange, size int) BatchSpec {
	return BatchSpec{Size: size, Queue: func(inst Instance) (Batch, error) { return load.QueueBatch(inst.Addr, e, size) }}
}

// MeasureSaturated measures the CPU time and allocations per request of a process whose input queue is never
// empty. It stops the process, queues a batch and resumes the process, so the generator does not have to be
// faster than the server.
func (s *Session) MeasureSaturated(t *report.Table, instances []Instance, spec BatchSpec) error {
	// Small batches have more variance, so they get more rounds.
	roundCount := s.SelectByMode(cmp.Or(s.roundOverride, max(12, 640/spec.Size)), cmp.Or(s.roundOverride, 12), 2)
	runRound := func(inst Instance, warmUp bool) error {
		time.Sleep(spec.Delay)
		if err := inst.Stop(); err != nil {
			return err
		}
		queued, err := spec.Queue(inst)
		if err != nil {
			return err
		}
		defer queued.Close()
		var elapsed time.Duration
		cpu, err := measureCPUTime(inst.Process, func() error {
			start := time.Now()
			defer func() { elapsed = time.Since(start) }()
			return errors.Join(inst.Continue(), queued.Collect())
		})
		if !warmUp {
			t.Add(inst.Label, CPUColumn, ToMicros(cpu)/float64(spec.Size))
		}
		if !warmUp && spec.RecordsThroughput {
			t.Add(inst.Label, ThroughputColumn, float64(spec.Size)/elapsed.Seconds())
		}
		return err
	}
	return child.RunOnCores(s.GeneratorCore, func() error {
		if err := s.Interleave(instances, roundCount, runRound); err != nil {
			return err
		}
		batchCount := max(roundCount/4, 1)
		return countAllocations(t, instances, spec.Size*batchCount, func(inst Instance) (err error) {
			for range batchCount {
				err = errors.Join(err, runRound(inst, true))
			}
			return err
		})
	})
}

// countAllocations records each Go server's allocations per request while work sends requestCount requests.
func countAllocations(t *report.Table, instances []Instance, requestCount int, work func(Instance) error) error {
	for _, inst := range instances {
		if !inst.reportsMemory() {
			continue
		}
		before, err := inst.ReadMemory()
		err = errors.Join(err, work(inst))
		if err != nil {
			return err
		}
		after, err := inst.ReadMemory()
		if err != nil {
			return err
		}
		t.Add(inst.Label, AllocsColumn, float64(after.Allocations-before.Allocations)/float64(requestCount))
	}
	return nil
}

// WithKeepAliveConns opens connCount connections to each instance, and passes them to measure by label.
func WithKeepAliveConns(instances []Instance, connCount int, measure func(map[string]*load.KeepAliveConns) error) error {
	conns := make(map[string]*load.KeepAliveConns)
	for _, inst := range instances {
		keepAlive, err := load.Connect(inst.Addr, connCount)
		if err != nil {
			return err
		}
		defer keepAlive.Close()
		conns[inst.Label] = keepAlive
	}
	return measure(conns)
}

// MeasureKeepAlive calls MeasureKeepAliveInstances once per restart of the implementations.
func (s *Session) MeasureKeepAlive(t *report.Table, implementations []Implementation, connCount int, request []byte, collect func(*load.KeepAliveConns) error) error {
	return s.RunPerRestart(implementations, "tcp", func(instances []Instance) error {
		return s.MeasureKeepAliveInstances(t, instances, connCount, request, collect)
	})
}

// MeasureKeepAliveInstances is MeasureSaturated with one request on each of connCount keep-alive
// connections.
func (s *Session) MeasureKeepAliveInstances(t *report.Table, instances []Instance, connCount int, request []byte, collect func(*load.KeepAliveConns) error) error {
	return WithKeepAliveConns(instances, connCount, func(conns map[string]*load.KeepAliveConns) error {
		return s.MeasureSaturated(t, instances, BatchSpec{Size: connCount, Queue: func(inst Instance) (Batch, error) {
			keepAlive := conns[inst.Label]
			if len(request) > servers.MaxSocketBufferBytes {
				return BatchFunc(func() error { return errors.Join(keepAlive.Send(request), collect(keepAlive)) }), nil
			}
			return BatchFunc(func() error { return collect(keepAlive) }), keepAlive.Send(request)
		}})
	})
}
