package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/baton/baton/bench/internal/report"
)

func addOutputFlag(flags *flag.FlagSet) *string {
	return flags.String("out", "", "write the results to `name`.json and name.html (default: results/ and the time)")
}

func saveResults(results *report.Results, name string) error {
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".json"), ".html")
	name, err := filepath.Abs(cmp.Or(name, "results/"+results.Started.Format("2006-01-02T150405")))
	if err == nil {
		err = os.MkdirAll(filepath.Dir(name), 0o755)
	}
	if err == nil {
		err = errors.Join(results.Save(name+".json"), results.SavePage(name+".html"))
	}
	if err == nil {
		fmt.Printf("\nResults: %[1]s.json\n         %[1]s.html\n", name)
	}
	return err
}

func runCompareCommand(_ context.Context, args []string) error {
	files, err := parseArgs(newFlagSet("compare"), args)
	if err != nil {
		return err
	}
	if len(files) != 2 {
		return fmt.Errorf("compare takes two result files, the old and the new, but got %d arguments", len(files))
	}
	before, beforeErr := report.Load(files[0])
	after, afterErr := report.Load(files[1])
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return err
	}
	return report.Compare(os.Stdout, before, after)
}

func runShowCommand(_ context.Context, args []string) error {
	var tables regexp.Regexp
	flags := newFlagSet("show")
	flags.TextVar(&tables, "tables", regexp.MustCompile(""), "show only the tables whose heading matches this `regexp`")
	svg := flags.String("svg", "", "write the first table's plot to this `file`")
	output := flags.String("out", "", "write these tables to `name`.json and name.html")
	files, err := parseArgs(flags, args)
	if err != nil {
		return err
	}
	if len(files) != 1 {
		return fmt.Errorf("show takes one result file, but got %d arguments", len(files))
	}
	results, err := report.Load(files[0])
	if err != nil {
		return err
	}
	results.Tables = slices.DeleteFunc(results.Tables, func(t *report.Table) bool { return !tables.MatchString(t.Heading()) })
	if len(results.Tables) == 0 {
		return fmt.Errorf("-tables %q matches no table heading", tables.String())
	}
	fmt.Printf("%s\n%s\n", results.Machine, results.FormatVersions())
	for _, t := range results.Tables {
		err = errors.Join(err, t.Print(os.Stdout))
	}
	if *output != "" {
		err = errors.Join(err, saveResults(results, *output))
	}
	if *svg == "" || err != nil {
		return err
	}
	plot, err := results.Tables[0].Plot()
	if plot == nil {
		return cmp.Or(err, fmt.Errorf("-svg: table %q has too few rows to plot", results.Tables[0].Heading()))
	}
	return os.WriteFile(*svg, plot, 0o644)
}
