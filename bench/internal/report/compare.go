package report

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// minRelativeChange is the relative change that restarting a process can cause by itself.
const minRelativeChange = 0.05

// exceedsNoise reports whether the interquartile ranges are disjoint and the medians differ by more than
// minRelativeChange.
func exceedsNoise(before, after []float64) bool {
	a, b := Summarize(before), Summarize(after)
	isDisjoint := a.High < b.Low || b.High < a.Low
	return min(len(before), len(after)) >= 3 && isDisjoint && math.Abs(b.Median-a.Median) > minRelativeChange*math.Abs(a.Median)
}

// Compare prints the cells that both runs have, and marks those whose change exceeds the noise.
func Compare(w io.Writer, before, after *Results) error {
	fmt.Fprintf(w, "before: %s, %s\nafter:  %s, %s\n", before.Started.Format("2006-01-02 15:04"), before.Machine,
		after.Started.Format("2006-01-02 15:04"), after.Machine)
	commonCount, markedCount := 0, 0
	for _, b := range after.Tables {
		i := slices.IndexFunc(before.Tables, func(a *Table) bool { return a.Heading() == b.Heading() })
		if i < 0 {
			continue
		}
		rows, n := compareTables(before.Tables[i], b)
		commonCount, markedCount = commonCount+1, markedCount+n
		if err := printGrid(w, b.Heading(), rows, nil); err != nil {
			return err
		}
	}
	if commonCount == 0 {
		return errors.New("the two files have no table in common")
	}
	_, err := fmt.Fprintf(w, "\n* marks the %d changes that exceed the noise. If the baselines changed too, the cause is the machine.\n"+
		"%d tables were compared; %d are in one file only.\n", markedCount, commonCount, len(before.Tables)+len(after.Tables)-2*commonCount)
	return err
}

func compareTables(a, b *Table) (rows [][]string, markedCount int) {
	rows = [][]string{{"", "", "before", "after", "change"}}
	for _, column := range b.Columns {
		for _, row := range b.Rows {
			before, after := a.getSamples(row.Name, column), row.Samples[column]
			if len(before) == 0 || len(after) == 0 {
				continue
			}
			change := "-"
			if oldMedian := Summarize(before).Median; oldMedian != 0 {
				change = fmt.Sprintf("%+.0f%%", 100*(Summarize(after).Median/oldMedian-1))
			}
			if exceedsNoise(before, after) {
				change += " *"
				markedCount++
			}
			rows = append(rows, []string{column, row.Name, a.FormatCell(row.Name, column), b.FormatCell(row.Name, column), change})
		}
	}
	return rows, markedCount
}
