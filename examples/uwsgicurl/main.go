// Uwsgicurl sends a request or a ping to a uwsgi socket. It accepts curl's common flags.
//
//	uwsgicurl -i -H 'Accept: text/plain' 127.0.0.1:3031 /world
//	uwsgicurl -d @order.json /run/app/app.sock https://shop.example/orders
//	uwsgicurl --ping /run/app/app.sock
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("uwsgicurl: ")
	opts, err := parseOptions(os.Args[1:])
	if err == nil {
		err = run(opts)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(opts *options) error {
	ctx := context.Background()
	if opts.timeoutSeconds > 0 {
		timeoutCtx, cancel := context.WithTimeout(ctx, time.Duration(opts.timeoutSeconds*float64(time.Second)))
		defer cancel()
		ctx = timeoutCtx
	}
	if opts.ping {
		if err := opts.transport.Ping(ctx); err != nil {
			return err
		}
		fmt.Println("pong")
		return nil
	}
	request, err := opts.buildRequest(ctx)
	if err != nil {
		return err
	}
	if opts.verbose {
		fmt.Fprintf(os.Stderr, "> %s %s\n", request.Method, request.URL)
		_ = request.Header.Write(os.Stderr)
	}
	client := http.Client{Transport: &opts.transport}
	if !opts.followRedirects {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return opts.printResponse(response)
}

func (opts *options) printResponse(response *http.Response) (err error) {
	if opts.verbose {
		_ = printHeader(os.Stderr, response)
	}
	if opts.fail && response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the server responded with status %s", response.Status)
	}
	out := os.Stdout
	if opts.output != "" && opts.output != "-" {
		out, err = os.Create(opts.output)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, out.Close()) }()
	}
	if opts.include || opts.head {
		err = printHeader(out, response)
	}
	if err == nil {
		_, err = io.Copy(out, response.Body)
	}
	return err
}

func printHeader(out io.Writer, response *http.Response) error {
	_, lineErr := fmt.Fprintf(out, "%s %s\r\n", response.Proto, response.Status)
	headerErr := response.Header.Write(out)
	_, endErr := io.WriteString(out, "\r\n")
	return errors.Join(lineErr, headerErr, endErr)
}
