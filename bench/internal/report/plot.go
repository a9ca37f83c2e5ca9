package report

import (
	"bytes"
	"image/color"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

var (
	batonColor    = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
	baselineColor = color.RGBA{R: 0xa8, G: 0xae, B: 0xb5, A: 0xff}
)

// IsBaton reports whether row names a Baton implementation rather than a baseline.
func IsBaton(row string) bool { return strings.Contains(row, "Baton") }

// Plot returns the table as SVG: curves, or else a bar chart of its first column. It returns nil for an
// empty table, and for a bar chart of one row.
func (t *Table) Plot() ([]byte, error) {
	if len(t.Rows) == 0 || len(t.Columns) == 0 || t.Curve == nil && len(t.Rows) < 2 {
		return nil, nil
	}
	p := plot.New()
	for _, f := range []*font.Font{&p.X.Label.TextStyle.Font, &p.Y.Label.TextStyle.Font, &p.X.Tick.Label.Font, &p.Y.Tick.Label.Font, &p.Legend.TextStyle.Font} {
		f.Variant, f.Size = "Sans", 10
	}
	add, height := t.addBars, vg.Length(50+20*len(t.Rows))
	if t.Curve != nil {
		add, height = t.addCurves, 260
	}
	if err := add(p); err != nil {
		return nil, err
	}
	canvas := vgsvg.New(440, height)
	p.Draw(draw.Crop(draw.New(canvas), 6, -14, 4, -4))
	var svg bytes.Buffer
	_, err := canvas.WriteTo(&svg)
	// Arial has the same metrics as the library's font, which few machines have installed.
	text := bytes.ReplaceAll(svg.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	return text[max(bytes.Index(text, []byte("<svg")), 0):], err
}

type errorBarData struct {
	plotter.XYs
	plotter.XErrors
}

func (t *Table) addBars(p *plot.Plot) error {
	var (
		names     = make([]string, len(t.Rows))
		errorBars errorBarData
	)
	p.X.Label.Text = t.Columns[0]
	for i, row := range t.Rows {
		index := len(t.Rows) - 1 - i
		names[index] = row.Name + "  "
		cell, ok := t.Cell(row.Name, t.Columns[0])
		if !ok {
			continue
		}
		bar, err := plotter.NewBarChart(plotter.Values{cell.Median}, 13)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(index), 0, baselineColor
		if IsBaton(row.Name) {
			bar.Color = batonColor
		}
		p.Add(bar)
		errorBars.XYs = append(errorBars.XYs, plotter.XY{X: cell.Median, Y: float64(index)})
		errorBars.XErrors = append(errorBars.XErrors, struct{ Low, High float64 }{cell.Median - cell.Low, cell.High - cell.Median})
	}
	quartiles, err := plotter.NewXErrorBars(errorBars)
	if err != nil {
		return err
	}
	p.Add(quartiles)
	p.NominalY(names...)
	p.X.Min, p.X.Max = min(p.X.Min, 0), p.X.Max*1.05
	return nil
}

func (t *Table) addCurves(p *plot.Plot) error {
	p.X.Label.Text, p.Y.Label.Text, p.Legend.Top, p.Legend.Left = t.Curve.X, t.Curve.Y, true, true
	p.Legend.Padding, p.Legend.XOffs = 2, 6
	p.Add(plotter.NewGrid())
	for i, row := range t.Rows {
		var points plotter.XYs
		for x, column := range t.Columns {
			if cell, ok := t.Cell(row.Name, column); ok {
				points = append(points, plotter.XY{X: float64(x), Y: cell.Median})
			}
		}
		line, markers, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		line.Color, line.Width = plotutil.DarkColors[i%len(plotutil.DarkColors)], 1.5
		markers.Color, markers.Shape = line.Color, plotutil.Shape(i)
		p.Add(line, markers)
		p.Legend.Add(row.Name, line, markers)
	}
	p.NominalX(t.Columns...)
	p.Y.Min, p.Y.Max = 0, p.Y.Max*1.25 // space for the legend
	return nil
}
