package report

import (
	"bytes"
	_ "embed"
	"html/template"
	"os"
	"slices"
)

//go:embed page.html
var pageTemplate string

// SavePage writes r as a self-contained HTML page.
func (r *Results) SavePage(path string) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"isBaton": IsBaton,
		"plot": func(t *Table) (template.HTML, error) {
			svg, err := t.Plot()
			return template.HTML(svg), err // the library has escaped its text
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := page.Execute(&text, r); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

// Suites returns the names of the suites in r, in order.
func (r *Results) Suites() (names []string) {
	for _, t := range r.Tables {
		if !slices.Contains(names, t.Suite) {
			names = append(names, t.Suite)
		}
	}
	return names
}
