package suites

import (
	"errors"
	"strconv"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
)

// runCurveTables measures the throughput curve and the latency curve. They have no target.
func runCurveTables(s *harness.Session) error {
	c := sweepCase{}
	runCurveTable := func(title string, axes report.Axes, workloads []load.Workload, add func(*report.Table, string, load.Workload, load.Result)) error {
		return s.RunTable(title, func(t *report.Table) error {
			t.Curve = &axes
			return s.WithServers(c.listImplementations(), "tcp", s.ServerCore, func(instances []harness.Instance) (err error) {
				targets, _, err := c.buildTargets(s, instances)
				defer s.OverrideRounds(5)()
				for i := 0; i < len(workloads) && err == nil; i++ {
					err = s.RunWorkload(instances, workloads[i], workloads[i].InFlight, func(inst harness.Instance) load.Target { return targets[inst.Label] }, s.GeneratorCore,
						func(inst harness.Instance, result load.Result, _ time.Duration) {
							add(t, inst.Label, workloads[i], result)
						})
				}
				return err
			})
		})
	}
	ramp := []load.Workload{{InFlight: 1}, {InFlight: 4}, {InFlight: 16}, {InFlight: 64}, {InFlight: 256}}
	return errors.Join(
		runCurveTable("throughput against concurrency", report.Axes{X: "connections", Y: harness.ThroughputColumn}, ramp,
			func(t *report.Table, row string, f load.Workload, r load.Result) {
				t.Add(row, strconv.Itoa(f.InFlight), r.Throughput())
				if r.IsGeneratorBound() {
					t.AddNote("%s: the generator was the bottleneck at some points", row)
				}
			}),
		runCurveTable("latency at 20,000 requests a second", report.Axes{X: "percentile", Y: "µs"}, []load.Workload{{InFlight: 100, Rate: 20_000}},
			func(t *report.Table, row string, _ load.Workload, r load.Result) { harness.AddPercentiles(t, row, r) }))
}
