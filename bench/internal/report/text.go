package report

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// String returns the outcome and the requirement.
func (t Target) String() string {
	if t.Met {
		return "met    " + t.Text
	}
	return "MISSED " + t.Text
}

// FormatCell returns a cell's median ± half its interquartile range.
func (t *Table) FormatCell(row, column string) string {
	cell, ok := t.Cell(row, column)
	switch {
	case !ok:
		return "-"
	case len(t.getSamples(row, column)) < 3 || cell.Median < 0.005: // a spread relative to 0.00 has no meaning
		return formatNumber(cell.Median)
	default:
		return fmt.Sprintf("%s ±%.0f%%", formatNumber(cell.Median), 50*(cell.High-cell.Low)/cell.Median)
	}
}

func formatNumber(v float64) string {
	if math.Abs(v) < 100 && v != math.Trunc(v) {
		return fmt.Sprintf("%.2f", v)
	}
	return fmt.Sprintf("%.0f", v)
}

// Heading returns the suite, the title and a curve's axes. Compare matches tables by it.
func (t *Table) Heading() string {
	heading := t.Suite + ": " + t.Title
	if t.Curve != nil {
		heading += fmt.Sprintf(" (%s by %s)", t.Curve.Y, t.Curve.X)
	}
	return heading
}

// printGrid prints rows in aligned columns, between heading and the footer lines.
func printGrid(w io.Writer, heading string, rows [][]string, footer []string) error {
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s\n", heading)
	grid := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		fmt.Fprintf(grid, "  %s\n", strings.Join(cells, "\t"))
	}
	if err := grid.Flush(); err != nil {
		return err
	}
	for _, line := range footer {
		fmt.Fprintf(&text, "  %s\n", line)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Print writes the table, its targets and its notes.
func (t *Table) Print(w io.Writer) error {
	rows := [][]string{append([]string{""}, t.Columns...)}
	for _, row := range t.Rows {
		cells := []string{row.Name}
		for _, column := range t.Columns {
			cells = append(cells, t.FormatCell(row.Name, column))
		}
		rows = append(rows, cells)
	}
	var footer []string
	for _, target := range t.Targets {
		footer = append(footer, target.String())
	}
	return printGrid(w, t.Heading(), rows, append(footer, t.Notes...))
}

// FormatVersions returns r.Versions on one line, sorted by name.
func (r *Results) FormatVersions() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		parts = append(parts, name+" "+r.Versions[name])
	}
	return strings.Join(parts, ", ")
}
