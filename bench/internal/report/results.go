package report

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"
)

// Format is the version of the results file. Every later release must read this one.
const Format = 1

// Results are one run of the harness.
type Results struct {
	Format   int               `json:"format"`
	Command  string            `json:"command"`
	Started  time.Time         `json:"started"`
	Machine  string            `json:"machine"`
	Versions map[string]string `json:"versions"`
	Tables   []*Table          `json:"tables"`
}

// CountMissed returns the number of targets that were not met.
func (r *Results) CountMissed() (n int) {
	for _, t := range r.Tables {
		n += t.CountMissed()
	}
	return n
}

// Save writes r as JSON.
func (r *Results) Save(path string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// Load reads what Save wrote.
func Load(path string) (*Results, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(Results)
	err = json.Unmarshal(text, r)
	switch {
	case r.Format > Format:
		return nil, fmt.Errorf("%s has format %d, but this harness supports formats up to %d", path, r.Format, Format)
	case err != nil:
		return nil, fmt.Errorf("%s is not a results file: %w", path, err)
	case r.Format < 1 || slices.ContainsFunc(r.Tables, func(t *Table) bool { return t == nil || slices.Contains(t.Rows, nil) }):
		return nil, fmt.Errorf("%s is not a results file of this harness", path)
	}
	return r, nil
}
