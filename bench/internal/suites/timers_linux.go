package suites

import (
	"errors"
	"fmt"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
)

func runTimerTables(s *harness.Session) error {
	listImplementations := func(label, server string, minCount int) (implementations []harness.Implementation) {
		for n := minCount; n <= 100*minCount; n *= 10 {
			implementations = append(implementations, harness.Implementation{Label: fmt.Sprintf("%s, %d", label, n), Server: fmt.Sprint(server, n)})
		}
		return implementations
	}
	return errors.Join(
		runTimerTable(s, "ten times the timers that wait, beside 1,000 that fire", listImplementations(batonRow, "timers/waiting/", 10_000)),
		runTimerTable(s, "ten times the timers, all firing at random", append(listImplementations(batonRow, "timers/", 1000), listImplementations("time.AfterFunc", "timers/runtime/", 1000)...)))
}

// runTimerTable measures implementations, and checks the scaling target on the first three.
func runTimerTable(s *harness.Session, title string, implementations []harness.Implementation) error {
	return s.RunTable(title, func(t *report.Table) error {
		defer t.CheckRatioAtMost(harness.CPUColumn, implementations[2].Label, 1.3, implementations[1].Label)
		defer t.CheckRatioAtMost(harness.CPUColumn, implementations[1].Label, 1.3, implementations[0].Label)
		return s.MeasureSelfDriven(t, implementations)
	})
}
