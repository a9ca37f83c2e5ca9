// Fetch requests many URLs concurrently, with no goroutine per request, and prints a line for each. It
// decodes JSON responses.
//
//	go run ./examples/fetch -field version http://127.0.0.1:8000/a http://127.0.0.1:8000/b
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/httpclient"
)

type result struct {
	url, text string
	err       error
}

func main() {
	log.SetFlags(0)
	field := flag.String("field", "", "print this `member` of each JSON object, instead of all member names")
	timeout := flag.Duration("timeout", 30*time.Second, "the timeout for each URL")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: fetch [-field member] [-timeout duration] URL...")
	}

	transport := &httpclient.Transport{ResponseTimeout: *timeout, Proxy: http.ProxyFromEnvironment}
	results := make(chan result, flag.NArg())
	for _, arg := range flag.Args() {
		target, err := url.Parse(arg)
		if err != nil {
			results <- result{url: arg, err: err}
			continue
		}
		transport.Send(context.Background(), &httpclient.Request{URL: target},
			httpclient.ResponseHandlerFunc(func(r *httpclient.Response, err error) {
				var text string
				if err == nil {
					text, err = summarizeResponse(r, *field) // r is valid only until this callback returns
				}
				results <- result{arg, text, err}
			}))
	}

	exitCode := 0
	for range flag.NArg() {
		r := <-results
		if r.err != nil {
			log.Printf("%s: %v", r.url, r.err)
			exitCode = 1
		} else {
			fmt.Printf("%s: %s\n", r.url, r.text)
		}
	}
	os.Exit(exitCode)
}

func summarizeResponse(r *httpclient.Response, field string) (string, error) {
	summary := fmt.Sprintf("%d, %d bytes", r.StatusCode, len(r.Body))
	if r.StatusCode >= http.StatusBadRequest {
		return "", errors.New(summary)
	}
	if !strings.Contains(string(r.Header("Content-Type")), "json") {
		return summary, nil
	}
	var object map[string]json.RawMessage
	err := json.Unmarshal(r.Body, &object)
	if _, isNonObject := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !isNonObject {
		return "", fmt.Errorf("%s of invalid JSON: %w", summary, err)
	}
	if field == "" {
		return fmt.Sprintf("%s, JSON with members %q", summary, slices.Sorted(maps.Keys(object))), nil
	}
	if object[field] == nil {
		return "", fmt.Errorf("%s of JSON with no member %q", summary, field)
	}
	compact, err := json.Marshal(object[field])
	return fmt.Sprintf("%s, %s = %s", summary, field, compact), err
}
