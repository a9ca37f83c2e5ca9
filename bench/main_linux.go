// Bench compares Baton with baseline implementations, on servers that it starts on loopback, and generates
// load for a service of your own. It requires Linux and two cores.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/bench/internal/suites"
)

const usage = `usage: go run -C bench . [SUITE...] [flags]     measure Baton and its baselines
       go run -C bench . load [flags] URL       generate load for your own service
       go run -C bench . record FILE            save one Thrift call, for load
       go run -C bench . compare OLD NEW        compare two result files
       go run -C bench . show [flags] FILE      print a result file again, or plot it

The suites are %s.
By default all but soak run, in a short form. Paths are relative to the bench directory.
`

var commands = map[string]func(context.Context, []string) error{
	"load": runLoadCommand, "record": runRecordCommand, "compare": runCompareCommand, "show": runShowCommand,
}

func main() {
	log.SetFlags(0)
	child.Main(servers.All)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the harness and its children immediately
	command, args := runSuitesCommand, os.Args[1:]
	if len(args) > 0 && commands[args[0]] != nil {
		command, args = commands[args[0]], args[1:]
	}
	err := command(ctx, args)
	switch {
	case ctx.Err() != nil:
		log.Fatal("bench: interrupted")
	case err != nil && !errors.Is(err, flag.ErrHelp):
		log.Fatal("bench: ", err)
	}
}

func newFlagSet(name string) *flag.FlagSet {
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.Usage = func() {
		fmt.Fprintf(flags.Output(), usage+"\n", strings.Join(suites.ListNames(), ", "))
		flags.PrintDefaults()
	}
	return flags
}

// parseArgs accepts flags before and after the positional arguments, and returns the latter.
func parseArgs(flags *flag.FlagSet, args []string) (positional []string, err error) {
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return positional, err
		}
		positional, args = append(positional, flags.Arg(0)), flags.Args()[1:]
	}
}
