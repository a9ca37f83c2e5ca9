package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/report"
)

// A Suite is a named group of tables. It does all of its work inside Session.RunTable, so that its tables can be
// counted first.
type Suite struct {
	Name string
	Run  func(*Session) error
}

// Options select what a run measures, and for how long.
type Options struct {
	Full, Quick    bool          // the mode; with neither, the run is short
	TableFilter    regexp.Regexp // matches the titles of the tables to run
	BaselineFilter regexp.Regexp // matches the row names of the baselines to run
	ProfileDir     string        // where Baton's servers save profiles; empty for none
	RoundDuration  time.Duration // of each round of steady load; zero selects the mode's
	SoakDuration   time.Duration
}

// A Session is one run of the harness. It is not safe for concurrent use.
type Session struct {
	*Options
	Ctx     context.Context // cancelled by an interrupt
	TempDir string          // holds unix sockets and temporary files
	// A pinned generator uses the first core and a pinned server the second. Unpinned, they share both.
	GeneratorCore, ServerCore, BothCores, AllCores []int

	countOnly     bool // RunTable only increments tableCount
	tableCount    int
	progress      *progressbar.ProgressBar
	results       *report.Results
	suiteName     string
	currentTable  *report.Table
	socketCount   int
	roundOverride int // rounds per restart; 0 selects the default
}

// Run runs suites, and prints each table to standard output. After an error in a suite, it also returns the
// tables that were completed.
func Run(ctx context.Context, options *Options, suites []Suite) (*report.Results, error) {
	s := &Session{Options: options, Ctx: ctx}
	if err := s.open(); err != nil {
		return nil, err
	}
	defer os.RemoveAll(s.TempDir)
	err := s.runSuites(suites)
	return s.results, err
}

func (s *Session) open() (err error) {
	s.AllCores, err = child.ListCores()
	if err != nil {
		return err
	}
	if len(s.AllCores) < 2 {
		return fmt.Errorf("%d core is available; the harness requires two, one for the server and one for the generator", len(s.AllCores))
	}
	s.GeneratorCore, s.ServerCore, s.BothCores = s.AllCores[:1], s.AllCores[1:2], s.AllCores[:2]
	s.results = NewResults()
	s.results.Command = strings.Join(append([]string{"bench"}, os.Args[1:]...), " ")
	addBaselineVersions(s.results.Versions)
	if s.ProfileDir != "" {
		err = os.MkdirAll(s.ProfileDir, 0o755)
		if err != nil {
			return err
		}
	}
	s.TempDir, err = os.MkdirTemp("/tmp", "baton-bench")
	return err
}

func (s *Session) runSuites(suites []Suite) (err error) {
	s.countOnly = true
	for _, suite := range suites {
		err = errors.Join(err, suite.Run(s))
	}
	s.countOnly = false
	if s.tableCount == 0 {
		return fmt.Errorf("-tables %q matches no table title", s.TableFilter.String())
	}
	s.progress = progressbar.NewOptions(s.tableCount, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))))
	defer func() { _ = s.progress.Exit() }()
	fmt.Printf("%s\n%s\nA value is a median ± half the interquartile range. A ratio is the median of the per-round ratios.\n",
		s.results.Machine, s.results.FormatVersions())
	for _, suite := range suites {
		s.suiteName = suite.Name
		err = errors.Join(err, suite.Run(s))
	}
	return err
}

// OverrideRounds sets the number of rounds per restart until restore is called. Suites with many tables use
// it to bound their duration.
func (s *Session) OverrideRounds(n int) (restore func()) {
	before := s.roundOverride
	s.roundOverride = n
	return func() { s.roundOverride = before }
}

// SelectByMode returns the value for a full, a short (default) or a quick run.
func (s *Session) SelectByMode[T any](full, short, quick T) T {
	switch {
	case s.Quick:
		return quick
	case s.Full:
		return full
	default:
		return short
	}
}

// SelectUnlessQuick is SelectByMode for a value that full and short runs share.
func (s *Session) SelectUnlessQuick[T any](normal, quick T) T {
	return s.SelectByMode(normal, normal, quick)
}

// selectRoundDuration returns RoundDuration or, if that is zero, the duration for the mode.
func (s *Session) selectRoundDuration(full, short time.Duration) time.Duration {
	return cmp.Or(s.RoundDuration, s.SelectByMode(full, short, 15*time.Millisecond))
}

func (s *Session) isInterrupted() bool { return s.Ctx.Err() != nil }

// RunTable calls fill on a new table and prints it, unless title does not match the table filter.
func (s *Session) RunTable(title string, fill func(*report.Table) error) error {
	if s.isInterrupted() || !s.TableFilter.MatchString(title) {
		return nil
	}
	if s.countOnly {
		s.tableCount++
		return nil
	}
	s.progress.Describe(fmt.Sprintf("%-50.50s", s.suiteName+": "+title))
	t := &report.Table{Suite: s.suiteName, Title: title}
	s.currentTable = t
	err := fill(t)
	t.RemoveEmptyRows()
	if err != nil {
		err = fmt.Errorf("%s: %w", t.Heading(), err)
	} else if len(t.Rows)+len(t.Notes) > 0 {
		s.results.Tables = append(s.results.Tables, t)
		err = errors.Join(s.progress.Clear(), t.Print(os.Stdout))
	}
	return errors.Join(err, s.progress.Add(1))
}

// Interleave calls measure for each instance in each of one warm-up and roundCount measured rounds, so that
// all see the same noise. The order is shuffled, because each instance leaves the CPU caches in a different
// state.
func (s *Session) Interleave(instances []Instance, roundCount int, measure func(inst Instance, warmUp bool) error) error {
	instances = slices.Clone(instances)
	for round := range roundCount + 1 {
		if round > 1 { // the first measured round fixes the order of the rows
			rand.Shuffle(len(instances), func(i, j int) { instances[i], instances[j] = instances[j], instances[i] })
		}
		for _, inst := range instances {
			if err := cmp.Or(s.Ctx.Err(), measure(inst, round == 0)); err != nil {
				return fmt.Errorf("%s: %w", inst.Label, err)
			}
		}
	}
	return nil
}

// MeasureRows calls measure for each selected row in interleaved rounds, and adds the samples to column.
func (s *Session) MeasureRows(t *report.Table, column string, roundCount int, rows []string, measure func(row string) (float64, error)) error {
	var instances []Instance
	for _, row := range rows {
		if c := (Implementation{Label: row}); s.IsSelected(c) {
			instances = append(instances, Instance{Implementation: c})
		}
	}
	return s.Interleave(instances, roundCount, func(inst Instance, warmUp bool) error {
		sample, err := measure(inst.Label)
		if err == nil && !warmUp {
			t.Add(inst.Label, column, sample)
		}
		return err
	})
}

// Column names. Result files are compared by them.
const (
	CPUColumn         = "CPU µs"
	AllocsColumn      = "allocations"
	ThroughputColumn  = "requests/s"
	UtilizationColumn = "busy %"
	P50Column         = "p50 µs"
	P99Column         = "p99 µs"
	BytesColumn       = "bytes"
	GoroutinesColumn  = "goroutines"
)
