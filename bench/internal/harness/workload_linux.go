package harness

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
)

// MeasureWorkload measures CPU time, throughput and latency of each instance under workload, which is
// generated on cores. It opens connCount connections beforehand.
func (s *Session) MeasureWorkload(t *report.Table, instances []Instance, workload load.Workload, connCount int, target func(Instance) load.Target, cores []int) error {
	return s.RunWorkload(instances, workload, connCount, target, cores, func(inst Instance, result load.Result, cpu time.Duration) {
		t.Add(inst.Label, CPUColumn, ToMicros(cpu)/float64(result.Valid))
		t.Add(inst.Label, ThroughputColumn, result.Throughput())
		t.Add(inst.Label, P50Column, ToMicros(result.Percentile(0.5)))
		t.Add(inst.Label, P99Column, ToMicros(result.Percentile(0.99)))
	})
}

// MeasureRequestCost measures the CPU time and allocations per request of servers under workload. It also
// records their utilization, which is near 100% unless the generator is the bottleneck.
func (s *Session) MeasureRequestCost(t *report.Table, instances []Instance, workload load.Workload, connCount int, target func(Instance) load.Target) error {
	return s.interleaveWorkload(instances, workload, connCount, target, s.GeneratorCore, func(inst Instance, warmUp bool, runRound roundFunc) error {
		before, beforeErr := inst.readAllocationCount()
		result, cpu, err := runRound()
		after, afterErr := inst.readAllocationCount()
		err = errors.Join(beforeErr, err, afterErr)
		if err == nil && !warmUp {
			recordRequestCost(t, inst, usage{result.Valid, cpu, result.Elapsed, after - before}, usage{})
		}
		return err
	})
}

// A usage is what a server consumed during one run of a generator.
type usage struct {
	requestCount int
	cpu, elapsed time.Duration
	allocations  float64
}

// recordRequestCost adds one round. The costs per request exclude setUp; the rates are those of the whole run.
func recordRequestCost(t *report.Table, inst Instance, total, setUp usage) {
	requestCount := float64(total.requestCount - setUp.requestCount)
	t.Add(inst.Label, CPUColumn, ToMicros(total.cpu-setUp.cpu)/requestCount)
	if inst.reportsMemory() {
		t.Add(inst.Label, AllocsColumn, max(total.allocations-setUp.allocations, 0)/requestCount)
	}
	t.Add(inst.Label, ThroughputColumn, float64(total.requestCount)/total.elapsed.Seconds())
	t.Add(inst.Label, UtilizationColumn, 100*total.cpu.Seconds()/total.elapsed.Seconds())
}

// RunWorkload runs workload against each instance in interleaved rounds, and calls record with each round's
// result and the server's CPU time.
func (s *Session) RunWorkload(instances []Instance, workload load.Workload, connCount int, target func(Instance) load.Target, cores []int,
	record func(Instance, load.Result, time.Duration),
) error {
	return s.interleaveWorkload(instances, workload, connCount, target, cores, func(inst Instance, warmUp bool, runRound roundFunc) error {
		result, cpu, err := runRound()
		if err == nil && !warmUp {
			record(inst, result, cpu)
		}
		return err
	})
}

// A roundFunc runs a workload once against one instance, and also returns the instance's CPU time.
type roundFunc func() (load.Result, time.Duration, error)

func (s *Session) interleaveWorkload(instances []Instance, workload load.Workload, connCount int, target func(Instance) load.Target, cores []int,
	measure func(inst Instance, warmUp bool, runRound roundFunc) error,
) error {
	fullDuration := 400 * time.Millisecond
	if s.roundOverride > 0 {
		fullDuration = 100 * time.Millisecond
	}
	workload.Duration = s.selectRoundDuration(fullDuration, 80*time.Millisecond)
	generators := make(map[string]*load.Generator)
	defer func() {
		for _, g := range generators {
			g.Close()
		}
	}()
	return s.Interleave(instances, s.SelectByMode(cmp.Or(s.roundOverride, 11), 3, 1), func(inst Instance, warmUp bool) error {
		if warmUp { // not earlier, because a server limits the time from accepting a connection to its first request
			g, err := load.NewGenerator(target(inst), connCount)
			if err != nil {
				return err
			}
			generators[inst.Label] = g
		}
		return measure(inst, warmUp, func() (result load.Result, cpu time.Duration, err error) {
			cpu, err = measureCPUTime(inst.Process, func() error {
				return child.RunOnCores(cores, func() (err error) {
					result, err = generators[inst.Label].Run(s.Ctx, workload)
					return errors.Join(err, result.Err())
				})
			})
			return result, cpu, err
		})
	})
}

// NewSingleRequestTarget returns targets that open a new connection for each exchange.
func NewSingleRequestTarget(e *load.Exchange) func(Instance) load.Target {
	return func(inst Instance) load.Target {
		return load.Target{Addr: inst.Addr, Request: e.Request, NewValidator: load.NewExactValidatorFactory(e.Response, true)}
	}
}

// MeasureMinThroughput returns the lowest closed-loop throughput among instances.
func (s *Session) MeasureMinThroughput(instances []Instance, inFlight int, target func(Instance) load.Target, cores []int) (float64, error) {
	minThroughput, workload := math.Inf(1), load.Workload{InFlight: inFlight, Duration: s.SelectByMode(300*time.Millisecond, 80*time.Millisecond, 15*time.Millisecond)}
	err := child.RunOnCores(cores, func() error {
		for _, inst := range instances {
			peak, err := workload.Run(s.Ctx, target(inst))
			err = errors.Join(err, peak.Err())
			if err != nil {
				return err
			}
			minThroughput = min(minThroughput, peak.Throughput())
		}
		return nil
	})
	return minThroughput, err
}

var percentiles = []float64{50, 90, 99, 99.9, 100}

func formatPercentile(p float64) string {
	if p == 100 {
		return "max"
	}
	return "p" + strconv.FormatFloat(p, 'f', -1, 64)
}

// AddPercentiles adds the latency percentiles of result to row, in microseconds.
func AddPercentiles(t *report.Table, row string, result load.Result) {
	for _, p := range percentiles {
		t.Add(row, formatPercentile(p), ToMicros(result.Percentile(p/100)))
	}
}
