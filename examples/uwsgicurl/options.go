package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/baton/baton/uwsgi"
)

const usage = "usage: uwsgicurl [flags] SOCKET [URL or path]\nSOCKET is host:port, or a unix socket's path"

type options struct {
	transport uwsgi.Transport
	url       string

	method, user, userAgent, cookie, output             string
	headers, data, binary, json                         []string
	ping, include, head, verbose, fail, followRedirects bool
	timeoutSeconds                                      float64
}

func parseOptions(args []string) (*options, error) {
	opts := new(options)
	flags := pflag.NewFlagSet("uwsgicurl", pflag.ExitOnError)
	flags.Usage = func() { fmt.Fprintf(os.Stderr, "%s\n%s", usage, flags.FlagUsages()) }
	flags.StringVarP(&opts.method, "request", "X", "", "the `method`")
	flags.StringArrayVarP(&opts.headers, "header", "H", nil, "a header, as `'Name: value'`")
	flags.StringArrayVarP(&opts.data, "data", "d", nil, "form `data` to POST; @file reads a file without its line breaks, and @- standard input")
	flags.StringArrayVar(&opts.binary, "data-binary", nil, "`data` to POST, with file contents unmodified")
	flags.StringArrayVar(&opts.json, "json", nil, "`data` to POST as JSON")
	flags.StringVarP(&opts.user, "user", "u", "", "`user:password` for basic authentication")
	flags.StringVarP(&opts.userAgent, "user-agent", "A", "uwsgicurl", "the User-Agent")
	flags.StringVarP(&opts.cookie, "cookie", "b", "", "cookies, as `name=value`")
	flags.StringVarP(&opts.output, "output", "o", "", "write to this `file`")
	flags.BoolVarP(&opts.include, "include", "i", false, "also print the status line and headers")
	flags.BoolVarP(&opts.head, "head", "I", false, "send HEAD, and print the status line and headers")
	flags.BoolVarP(&opts.verbose, "verbose", "v", false, "print the request and response headers to standard error")
	flags.BoolVarP(&opts.fail, "fail", "f", false, "fail on a status of 400 or more")
	flags.BoolVarP(&opts.followRedirects, "location", "L", false, "follow redirects, on the same socket")
	flags.BoolP("silent", "s", false, "no effect: there is no progress meter")
	flags.BoolP("show-error", "S", false, "no effect: errors are always shown")
	flags.Float64VarP(&opts.timeoutSeconds, "max-time", "m", 0, "the timeout in `seconds`")
	vars := flags.StringArray("var", nil, "a uwsgi variable, as `NAME=value`")
	flags.BoolVar(&opts.ping, "ping", false, "send a ping instead of a request")
	if err := flags.Parse(args); err != nil || flags.NArg() < 1 || flags.NArg() > 2 {
		return nil, errors.Join(err, errors.New(usage))
	}

	opts.transport.Network, opts.transport.Addr = "tcp", strings.TrimPrefix(flags.Arg(0), "unix:")
	if strings.Contains(opts.transport.Addr, "/") || !strings.Contains(opts.transport.Addr, ":") {
		opts.transport.Network = "unix"
	}
	opts.transport.Vars = map[string]string{"REMOTE_ADDR": "127.0.0.1"}
	for _, v := range *vars {
		name, value, _ := strings.Cut(v, "=")
		opts.transport.Vars[name] = value
	}
	opts.url = cmp.Or(flags.Arg(1), "/")
	switch {
	case strings.HasPrefix(opts.url, "/"):
		opts.url = "http://localhost" + opts.url
	case !strings.Contains(opts.url, "://"):
		opts.url = "http://" + opts.url
	}
	return opts, nil
}

func (opts *options) buildRequest(ctx context.Context) (*http.Request, error) {
	body, err := opts.readBody()
	if err != nil {
		return nil, err
	}
	method, header := http.MethodGet, http.Header{"User-Agent": {opts.userAgent}, "Accept": {"*/*"}}
	switch {
	case opts.head:
		method = http.MethodHead
	case len(opts.json) > 0:
		method, header["Content-Type"], header["Accept"] = http.MethodPost, []string{"application/json"}, []string{"application/json"}
	case len(opts.data)+len(opts.binary) > 0:
		method, header["Content-Type"] = http.MethodPost, []string{"application/x-www-form-urlencoded"}
	}
	r, err := http.NewRequestWithContext(ctx, cmp.Or(opts.method, method), opts.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = header
	if opts.cookie != "" {
		header.Set("Cookie", opts.cookie)
	}
	if user, password, _ := strings.Cut(opts.user, ":"); user != "" {
		r.SetBasicAuth(user, password)
	}
	userHeader := make(http.Header)
	for _, line := range opts.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, fmt.Errorf("-H %q has no colon: expected 'Name: value'", line)
		}
		// As in curl, a header replaces the default, and an empty one only removes it.
		header.Del(name)
		if strings.TrimSpace(value) != "" {
			userHeader.Add(name, strings.TrimSpace(value))
		}
	}
	maps.Copy(header, userHeader)
	r.Host = cmp.Or(userHeader.Get("Host"), r.Host)
	return r, nil
}

func (opts *options) readBody() ([]byte, error) {
	var parts [][]byte
	for i, arg := range slices.Concat(opts.data, opts.binary, opts.json) {
		part, err := []byte(arg), error(nil)
		file, isFile := strings.CutPrefix(arg, "@")
		switch {
		case isFile && file == "-":
			part, err = io.ReadAll(os.Stdin)
		case isFile:
			part, err = os.ReadFile(file)
		}
		if err != nil {
			return nil, err
		}
		if isFile && i < len(opts.data) {
			part = slices.DeleteFunc(part, func(c byte) bool { return c == '\r' || c == '\n' })
		}
		parts = append(parts, part)
	}
	if len(opts.json) > 0 {
		return slices.Concat(parts...), nil
	}
	return bytes.Join(parts, []byte("&")), nil
}
