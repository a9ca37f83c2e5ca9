// Package report checks measurements against targets, stores them as JSON, and renders them as text and
// HTML.
package report

import (
	"fmt"
	"slices"
)

// A Summary is the median of a set of samples, with the lower and upper quartiles.
type Summary struct{ Low, Median, High float64 }

// Summarize returns the quartiles of samples, which must not be empty.
func Summarize(samples []float64) Summary {
	sorted := slices.Sorted(slices.Values(samples))
	getQuantile := func(quantile float64) float64 {
		position := quantile * float64(len(sorted)-1)
		index := int(position)
		return sorted[index] + (position-float64(index))*(sorted[min(index+1, len(sorted)-1)]-sorted[index])
	}
	return Summary{getQuantile(0.25), getQuantile(0.5), getQuantile(0.75)}
}

// A Table has a row for each implementation and a column for each metric.
type Table struct {
	Suite   string   `json:"suite"`
	Title   string   `json:"title"`
	Columns []string `json:"columns"`
	Rows    []*Row   `json:"rows"`
	// Curve is set if the columns are points on one axis, all of the same metric.
	Curve   *Axes    `json:"curve,omitempty"`
	Targets []Target `json:"targets,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// Axes name the axes of a curve.
type Axes struct {
	X string `json:"x"`
	Y string `json:"y"`
}

// A Row has each column's samples, one for each round.
type Row struct {
	Name    string               `json:"name"`
	Samples map[string][]float64 `json:"samples"`
}

// A Target is a performance requirement and whether it was met.
type Target struct {
	Text string `json:"text"`
	Met  bool   `json:"met"`
}

// DeclareRows adds empty rows, so that their order does not depend on the order of measurement.
func (t *Table) DeclareRows(names []string) {
	for _, name := range names {
		if t.findRow(name) == nil {
			t.Rows = append(t.Rows, &Row{Name: name, Samples: make(map[string][]float64)})
		}
	}
}

func (t *Table) findRow(name string) *Row {
	if i := slices.IndexFunc(t.Rows, func(r *Row) bool { return r.Name == name }); i >= 0 {
		return t.Rows[i]
	}
	return nil
}

// Add records one sample.
func (t *Table) Add(row, column string, sample float64) {
	t.DeclareRows([]string{row})
	if !slices.Contains(t.Columns, column) {
		t.Columns = append(t.Columns, column)
	}
	r := t.findRow(row)
	r.Samples[column] = append(r.Samples[column], sample)
}

// AddNote adds a note, unless the table already has the same text.
func (t *Table) AddNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.Notes, note) {
		t.Notes = append(t.Notes, note)
	}
}

// RemoveEmptyRows removes the rows that have no samples.
func (t *Table) RemoveEmptyRows() {
	t.Rows = slices.DeleteFunc(t.Rows, func(r *Row) bool { return len(r.Samples) == 0 })
}

func (t *Table) getSamples(row, column string) []float64 {
	if r := t.findRow(row); r != nil {
		return r.Samples[column]
	}
	return nil
}

// Cell summarizes one cell, if it has samples.
func (t *Table) Cell(row, column string) (_ Summary, ok bool) {
	samples := t.getSamples(row, column)
	if len(samples) == 0 {
		return Summary{}, false
	}
	return Summarize(samples), true
}

// Ratio returns the median of the ratios within each round, which cancels the
// machine's drift between rounds.
func (t *Table) Ratio(column, row, baseline string) (ratio float64, ok bool) {
	rowSamples, baselineSamples := t.getSamples(row, column), t.getSamples(baseline, column)
	var ratios []float64
	for i := range min(len(rowSamples), len(baselineSamples)) {
		if baselineSamples[i] != 0 {
			ratios = append(ratios, rowSamples[i]/baselineSamples[i])
		}
	}
	if len(ratios) == 0 {
		return 0, false
	}
	return Summarize(ratios).Median, true
}

// CheckRatioAtMost records the target that row is at most factor times baseline in column. Like the other
// checks, it records nothing if a row was not measured.
func (t *Table) CheckRatioAtMost(column, row string, factor float64, baseline string) {
	if ratio, ok := t.Ratio(column, row, baseline); ok {
		t.addTarget(ratio <= factor, "%s: %s is %.2fx %s; at most %.2fx", column, row, ratio, baseline, factor)
	}
}

// CheckRatioAtLeast records the target that row is at least factor times baseline in column.
func (t *Table) CheckRatioAtLeast(column, row string, factor float64, baseline string) {
	if ratio, ok := t.Ratio(column, row, baseline); ok {
		t.addTarget(ratio >= factor, "%s: %s is %.2fx %s; at least %.2fx", column, row, ratio, baseline, factor)
	}
}

// CheckBelow records the target that the median of row in column is below limit.
func (t *Table) CheckBelow(column, row string, limit float64) {
	if cell, ok := t.Cell(row, column); ok {
		t.addTarget(cell.Median < limit, "%s: %s has %.3g; below %g", column, row, cell.Median, limit)
	}
}

func (t *Table) addTarget(met bool, format string, args ...any) {
	t.Targets = append(t.Targets, Target{fmt.Sprintf(format, args...), met})
}

// CountMissed returns the number of targets that were not met.
func (t *Table) CountMissed() (n int) {
	for _, target := range t.Targets {
		if !target.Met {
			n++
		}
	}
	return n
}
