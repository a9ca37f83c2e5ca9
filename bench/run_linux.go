package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/suites"
)

func runSuitesCommand(ctx context.Context, args []string) error {
	var options harness.Options
	flags, all := newFlagSet("bench"), regexp.MustCompile("")
	flags.BoolVar(&options.Full, "full", false, "run the sizes of the published results, which takes an hour or more")
	flags.BoolVar(&options.Quick, "quick", false, "only check that the suites run; the results are imprecise, and are not saved")
	flags.TextVar(&options.TableFilter, "tables", all, "run only the tables whose title matches this `regexp`")
	flags.TextVar(&options.BaselineFilter, "rivals", all, "in addition to Baton, run only the baselines whose name matches this `regexp`")
	flags.StringVar(&options.ProfileDir, "profile", "", "save CPU and heap profiles of Baton's servers and clients in this `directory`")
	flags.DurationVar(&options.RoundDuration, "round", 0, "the duration of each round of steady load, such as 2s for a profile (default: by mode)")
	flags.DurationVar(&options.SoakDuration, "duration", 10*time.Minute, "the duration of the soak suite")
	output := addOutputFlag(flags)
	names, err := parseArgs(flags, args)
	if err != nil {
		return err
	}
	selected, err := suites.Select(names)
	if err != nil {
		return err
	}
	if options.Full && options.Quick {
		return errors.New("-full and -quick are mutually exclusive")
	}
	if options.RoundDuration < 0 || options.RoundDuration > load.MaxDuration {
		return fmt.Errorf("-round is %v; it must be from 0 to %v", options.RoundDuration, load.MaxDuration)
	}
	results, err := harness.Run(ctx, &options, selected)
	if results == nil || len(results.Tables) == 0 {
		return err
	}
	fmt.Printf("\n%d targets missed\n", results.CountMissed())
	if !options.Full {
		fmt.Println("A short run is noisy. Repeat a borderline case with -full.")
	}
	if options.Quick && *output == "" {
		return err
	}
	return errors.Join(err, saveResults(results, *output))
}
