package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/baton/baton/examples/ipservice/iplookup"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

func runLookup(args []string) error {
	flags := flag.NewFlagSet("ipservice lookup", flag.ExitOnError)
	url := flags.String("url", "http://127.0.0.1:8000/", "the `URL` of the server, or of nginx in front of it")
	uwsgiAddr := flags.String("uwsgi", "", "send uwsgi requests to this TCP `address` instead of using HTTP")
	timeout := flags.Duration("timeout", 10*time.Second, "the timeout of each call")
	if err := flags.Parse(args); err != nil {
		return err
	}
	addrs, err := parseAddresses(flags.Args())
	if err != nil {
		return err
	}

	var opts thriftsrv.ClientOptions
	if *uwsgiAddr != "" {
		opts.Transport = &uwsgi.Transport{Addr: *uwsgiAddr}
	}
	client, err := thriftsrv.NewClient(*url, &opts)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		ctx, cancel := context.WithTimeout(context.Background(), *timeout)
		// client is safe for concurrent use but the generated wrapper is not, so each call creates its own.
		attributes, err := iplookup.NewIPServiceClient(client).Lookup(ctx, encodeAddress(addr))
		cancel()
		if errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%w (start `ipservice serve`, or set its address with -url or -uwsgi)", err)
		}
		if err != nil {
			return err
		}
		fmt.Printf("%s\n%s", addr, formatAttributes(attributes))
	}
	return nil
}

func parseAddresses(args []string) ([]netip.Addr, error) {
	if len(args) == 0 {
		return nil, errors.New("lookup requires an IP address, such as 192.0.2.1")
	}
	addrs := make([]netip.Addr, len(args))
	for i, arg := range args {
		if strings.HasPrefix(arg, "-") {
			return nil, fmt.Errorf("put %s before the addresses", arg)
		}
		addr, err := netip.ParseAddr(arg)
		if err != nil {
			return nil, fmt.Errorf("%q is not an IP address such as 192.0.2.1 or 2001:db8::1", arg)
		}
		addrs[i] = addr
	}
	return addrs, nil
}

// formatAttributes returns an indented line for each attribute.
func formatAttributes(attributes []*iplookup.Attribute) string {
	if len(attributes) == 0 {
		return "  no match\n"
	}
	var text strings.Builder
	for _, attribute := range attributes {
		values := make([]string, len(attribute.Values))
		for i, value := range attribute.Values {
			values[i] = fmt.Sprintf("%s (%d)", value.Name, value.ID)
		}
		fmt.Fprintf(&text, "  %s (%d): %s\n", attribute.Key.Name, attribute.Key.ID, strings.Join(values, ", "))
	}
	return text.String()
}
