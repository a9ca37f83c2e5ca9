package harness

import (
	"errors"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
)

// MeasureH2load records the columns of MeasureRequestCost under load from h2load, which runs on cores.
//
// h2load opens new connections in each run. To exclude their cost, each round subtracts a run that sends one
// request on each connection.
func (s *Session) MeasureH2load(t *report.Table, instances []Instance, newLoad func(Instance) load.H2load, cores []int) error {
	roundDuration := s.selectRoundDuration(200*time.Millisecond, 100*time.Millisecond)
	minRequestsPerConn := s.SelectUnlessQuick(32, 2) // with fewer, the variance of the set-up dominates a round
	rates := make(map[string]float64)                // by label: the highest throughput so far, which sets the size of a round
	runRound := func(inst Instance) (usage, error) {
		h := newLoad(inst)
		requestsPerConn := max(int(rates[inst.Label]*roundDuration.Seconds())/h.ConnCount, 2*h.Depth, minRequestsPerConn)
		total, err := s.runH2load(inst, h, requestsPerConn*h.ConnCount, cores)
		rates[inst.Label] = max(rates[inst.Label], float64(total.requestCount)/total.elapsed.Seconds())
		return total, err
	}
	return s.Interleave(instances, s.SelectByMode(5, 3, 1), func(inst Instance, warmUp bool) error {
		if warmUp && s.Quick {
			return nil
		}
		total, err := runRound(inst)
		// The set-up dominates the first estimates of the rate, which are therefore too low.
		for warmUp && err == nil && total.elapsed < roundDuration/2 {
			total, err = runRound(inst)
		}
		if warmUp || err != nil {
			return err
		}
		h := newLoad(inst)
		setUp, err := s.runH2load(inst, h, h.ConnCount, cores)
		if setUp.cpu >= total.cpu {
			setUp = usage{} // noise exceeds a very short round: overestimate, rather than record a negative cost
		}
		recordRequestCost(t, inst, total, setUp)
		return err
	})
}

func (s *Session) runH2load(inst Instance, h load.H2load, requestCount int, cores []int) (sample usage, err error) {
	sample.requestCount = requestCount
	before, beforeErr := inst.readAllocationCount()
	sample.cpu, err = measureCPUTime(inst.Process, func() error {
		return child.RunOnCores(cores, func() (err error) {
			sample.elapsed, err = h.Run(s.Ctx, requestCount)
			return err
		})
	})
	after, afterErr := inst.readAllocationCount()
	sample.allocations = after - before
	return sample, errors.Join(beforeErr, err, afterErr)
}
