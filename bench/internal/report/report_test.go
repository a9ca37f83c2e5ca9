package report

import (
	"strings"
	"testing"
)

func TestRatioChecksUseMedianOfRoundRatios(t *testing.T) {
	table := Table{Title: "title"}
	for _, round := range [][2]float64{{1, 2}, {30, 10}, {4, 8}} {
		table.Add("subject", "cost", round[0])
		table.Add("baseline", "cost", round[1])
	}
	table.CheckRatioAtMost("cost", "subject", 0.5, "baseline")
	table.CheckRatioAtMost("cost", "subject", 0.4, "baseline")
	table.CheckRatioAtLeast("cost", "baseline", 3, "subject")
	table.CheckRatioAtMost("cost", "subject", 1, "absent")
	table.CheckBelow("cost", "subject", 4)
	var out strings.Builder
	if err := table.Print(&out); err != nil {
		t.Fatal(err)
	}
	for _, expected := range []string{"met    cost: subject is 0.50x baseline", "MISSED cost: baseline is 2.00x subject", "4 ±"} {
		if !strings.Contains(out.String(), expected) || table.CountMissed() != 3 || len(table.Targets) != 4 {
			t.Fatalf("%d targets missed; expected 3 of 4, and %q in:\n%s", table.CountMissed(), expected, &out)
		}
	}
}
