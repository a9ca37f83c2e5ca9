package harness

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"time"

	"github.com/baton/baton/bench/internal/report"
)

// A self-driven process generates its own load, and sends its operation count to any connection that it
// accepts. Only the one that is being measured runs; the others are stopped.

// MeasureSelfDriven measures the CPU time per operation of self-driven processes.
func (s *Session) MeasureSelfDriven(t *report.Table, implementations []Implementation) error {
	window := s.selectRoundDuration(100*time.Millisecond, 40*time.Millisecond)
	return s.WithServers(implementations, "unix", s.ServerCore, func(instances []Instance) error {
		return s.interleaveStopped(instances, s.SelectByMode(5, 3, 1), func(inst Instance, warmUp bool) error {
			time.Sleep(window) // for the operations that became overdue
			cost, err := measureOperationCost(inst, window)
			if !warmUp {
				t.Add(inst.Label, CPUColumn, cost)
			}
			return err
		})
	})
}

// MeasureClientCost measures the CPU time and allocations per operation of self-driven clients, in
// RestartCount processes each.
func (s *Session) MeasureClientCost(t *report.Table, implementations []Implementation) error {
	window := s.selectRoundDuration(200*time.Millisecond, 200*time.Millisecond)
	return s.RunPerRestart(implementations, "unix", func(instances []Instance) error {
		return s.interleaveStopped(instances, s.SelectByMode(cmp.Or(s.roundOverride, 5), 3, 1), func(inst Instance, warmUp bool) error {
			var cost float64
			allocations, err := measurePerOperation(inst, inst.readAllocationCount, func() (err error) {
				cost, err = measureOperationCost(inst, window)
				return err
			})
			if !warmUp {
				t.Add(inst.Label, CPUColumn, cost)
				t.Add(inst.Label, AllocsColumn, allocations)
			}
			return err
		})
	})
}

// interleaveStopped is Interleave in which each instance runs only during its own calls of measure.
func (s *Session) interleaveStopped(instances []Instance, roundCount int, measure func(inst Instance, warmUp bool) error) error {
	for _, inst := range instances {
		if err := inst.Stop(); err != nil {
			return err
		}
	}
	return s.Interleave(instances, roundCount, func(inst Instance, warmUp bool) error {
		if err := inst.Continue(); err != nil {
			return err
		}
		return errors.Join(measure(inst, warmUp), inst.Stop())
	})
}

// measureOperationCost returns the CPU microseconds per operation during window.
func measureOperationCost(inst Instance, window time.Duration) (float64, error) {
	readMicros := func() (float64, error) {
		cpu, err := inst.CPUTime()
		return ToMicros(cpu), err
	}
	return measurePerOperation(inst, readMicros, func() error {
		time.Sleep(window)
		return nil
	})
}

// measurePerOperation returns the increase of a counter per operation while wait runs.
func measurePerOperation(inst Instance, readCounter func() (float64, error), wait func() error) (float64, error) {
	startCount, startCountErr := readOperationCount(inst)
	startValue, startValueErr := readCounter()
	if err := errors.Join(startCountErr, startValueErr, wait()); err != nil {
		return 0, err
	}
	endCount, endCountErr := readOperationCount(inst)
	endValue, endValueErr := readCounter()
	return (endValue - startValue) / float64(max(endCount-startCount, 1)), errors.Join(endCountErr, endValueErr)
}

func readOperationCount(inst Instance) (count uint64, err error) {
	conn, err := net.Dial(inst.Addr.Network(), inst.Addr.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	err = binary.Read(conn, binary.BigEndian, &count)
	return count, err
}
