// Package component provides the main function that the mesh examples share.
package component

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/baton/baton/mesh"
)

// Main creates a component, passes it to setUp, and runs it until it stops or the process receives SIGINT or
// SIGTERM.
func Main(opts *mesh.Options, setUp func(context.Context, *mesh.Component) error) {
	if err := run(opts, setUp); err != nil {
		log.Fatal(err)
	}
}

func run(opts *mesh.Options, setUp func(context.Context, *mesh.Component) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := mesh.New(opts)
	if err != nil {
		return err
	}
	if err := setUp(ctx, c); err != nil {
		return errors.Join(err, c.Close())
	}
	return c.Run(ctx)
}

// PopCommand removes the first argument from os.Args and returns it, so that flags can follow a subcommand.
func PopCommand() (name string) {
	if len(os.Args) > 1 {
		name, os.Args = os.Args[1], append(os.Args[:1:1], os.Args[2:]...)
	}
	return name
}
