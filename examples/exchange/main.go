// Exchange is a broker for the users named in its arguments. Passwords are read from environment variables,
// which a process listing does not show.
//
//	PASSWORD_ann=secret exchange ann
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/baton/baton/mesh/exchange"
)

func main() {
	addr := flag.String("addr", "tcp://127.0.0.1:7100", "the tcp://, ipc:// or tls:// `endpoint` to listen on")
	pemFile := flag.String("pem", "", "the `file` with the certificate and the key, for tls://")
	flag.Parse()
	if err := run(*addr, *pemFile, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(addr, pemFile string, usernames []string) error {
	if len(usernames) == 0 {
		return errors.New("expected at least one username, as in: PASSWORD_ann=secret exchange ann")
	}
	users := exchange.Users{}
	for _, name := range usernames {
		password := os.Getenv("PASSWORD_" + name)
		if password == "" {
			return fmt.Errorf("user %q has no password: set PASSWORD_%s", name, name)
		}
		users[name] = exchange.User{Password: password}
	}
	opts := &exchange.Options{Authenticate: users.Authenticate}
	if pemFile != "" {
		certificate, err := tls.LoadX509KeyPair(pemFile, pemFile)
		if err != nil {
			return err
		}
		opts.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	broker, err := exchange.New(opts)
	if err != nil {
		return err
	}
	addr, err = broker.Bind(addr)
	if err == nil {
		fmt.Println("listening on", addr)
		<-ctx.Done()
	}
	return errors.Join(err, broker.Close())
}
