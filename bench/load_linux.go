package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
)

// maxInFlight is the upper limit of -c.
const maxInFlight = 100_000

func runLoadCommand(ctx context.Context, args []string) error {
	var (
		workload load.Workload
		request  requestFlags
		flags    = newFlagSet("load")
	)
	request.register(flags)
	concurrency := flags.String("c", "", "requests in flight, or a ramp such as 1,8,64; with -rate, their maximum (default 64, or 1000)")
	flags.Float64Var(&workload.Rate, "rate", 0, "start this many requests a second, and measure latency from each scheduled start time")
	flags.DurationVar(&workload.Duration, "d", 10*time.Second, "the duration of each step")
	flags.DurationVar(&workload.Timeout, "timeout", 10*time.Second, "the timeout of each request")
	output := addOutputFlag(flags)
	urls, err := parseArgs(flags, args)
	switch {
	case err != nil:
		return err
	case len(urls) != 1:
		return fmt.Errorf("load takes one URL, such as http://127.0.0.1:8000/path, but got %d arguments; see load -h", len(urls))
	case min(workload.Duration, workload.Timeout) <= 0 || max(workload.Duration, workload.Timeout) > load.MaxDuration:
		return fmt.Errorf("-d is %v and -timeout is %v; both must be positive and at most %v", workload.Duration, workload.Timeout, load.MaxDuration)
	case workload.Rate < 0 || workload.Rate > 1e8 || math.IsNaN(workload.Rate):
		return fmt.Errorf("-rate is %v; it must be from 0 to 100 million", workload.Rate)
	case workload.Rate > 0:
		*concurrency = cmp.Or(*concurrency, "1000")
	}
	steps, err := parseRamp(cmp.Or(*concurrency, "64"))
	if err != nil {
		return err
	}
	target, name, err := request.buildTarget(urls[0])
	if err != nil {
		return err
	}
	results := harness.NewResults()
	results.Command = "bench load " + name // not os.Args: headers may contain secrets
	results.Tables, err = runRamp(ctx, target, name, workload, steps)
	if len(results.Tables[0].Rows) == 0 {
		return err
	}
	for _, t := range results.Tables {
		err = errors.Join(err, t.Print(os.Stdout))
	}
	return errors.Join(err, saveResults(results, *output))
}

func parseRamp(list string) (steps []int, err error) {
	for text := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < 1 || n > maxInFlight {
			return nil, fmt.Errorf("-c contains %q, which is not an integer from 1 to %d", text, maxInFlight)
		}
		steps = append(steps, n)
	}
	return steps, nil
}

// runRamp runs workload once for each concurrency in steps. It returns an error if a step has no valid
// response.
func runRamp(ctx context.Context, target load.Target, name string, workload load.Workload, steps []int) (tables []*report.Table, err error) {
	counts := &report.Table{Suite: "load", Title: name}
	latency := &report.Table{Suite: "load", Title: "latency", Curve: &report.Axes{X: "percentile", Y: "µs"}}
	ramp := &report.Table{Suite: "load", Title: "throughput", Curve: &report.Axes{X: "requests in flight", Y: harness.ThroughputColumn}}
	tables = []*report.Table{counts, latency}
	if len(steps) > 1 {
		tables = append(tables, ramp)
	}
	g, err := load.NewGenerator(target, 1)
	if err != nil {
		return tables, fmt.Errorf("cannot connect to %s: %w", target.Addr, err)
	}
	defer g.Close()
	for _, workload.InFlight = range steps {
		fmt.Fprintf(os.Stderr, "%d in flight for %v\n", workload.InFlight, workload.Duration)
		result, err := g.Run(ctx, workload)
		row := fmt.Sprintf("%d in flight", workload.InFlight)
		addCounts(counts, row, result)
		if result.Valid == 0 {
			return tables[:1], cmp.Or(err, fmt.Errorf("no request succeeded: %w", result.FirstError))
		}
		ramp.Add(name, strconv.Itoa(workload.InFlight), result.Throughput())
		harness.AddPercentiles(latency, row, result)
		if err != nil {
			return tables, err
		}
	}
	return tables, nil
}

func addCounts(t *report.Table, row string, result load.Result) {
	t.Add(row, harness.ThroughputColumn, result.Throughput())
	t.Add(row, "good", float64(result.Valid))
	t.Add(row, "wrong", float64(result.Unexpected))
	t.Add(row, "failed", float64(result.Failed))
	t.Add(row, "generator busy %", 100*result.Utilization)
	if result.FirstError != nil {
		t.AddNote("%s: the first error was: %v", row, result.FirstError)
	}
	if result.Unsent > 0 {
		t.AddNote("%s: %d scheduled requests were never sent, so the rate was not reached", row, result.Unsent)
	}
	if result.IsGeneratorBound() {
		t.AddNote("%s: the generator was the bottleneck; the server's maximum may be higher", row)
	}
}
