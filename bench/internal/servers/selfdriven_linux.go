package servers

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/valyala/fasthttp"

	"github.com/baton/baton/bench/internal/catalog"
	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/thriftsrv"
)

// CallEnvVar is the environment variable that holds a self-driven client's Call, in the format of
// Call.String.
const CallEnvVar = "BATON_BENCH_CALL"

// A Call is the request that a self-driven client repeats.
type Call struct {
	URL                      string
	InFlight                 int
	UploadSize, DownloadSize int // body sizes; for Thrift, DownloadSize counts entries
}

func (c Call) String() string { return fmt.Sprintln(c.URL, c.InFlight, c.UploadSize, c.DownloadSize) }

func readCall() (c Call, err error) {
	_, err = fmt.Sscan(os.Getenv(CallEnvVar), &c.URL, &c.InFlight, &c.UploadSize, &c.DownloadSize)
	return c, err
}

// buildRequest returns the request's method and body, and the expected size of the response body.
func (c Call) buildRequest() (method string, body []byte, responseSize int) {
	if c.UploadSize > 0 {
		return http.MethodPost, NewBody(c.UploadSize), len(strconv.Itoa(c.UploadSize))
	}
	return http.MethodGet, nil, c.DownloadSize
}

// newSelfDrivenClient repeats a Call in InFlight goroutines, each of which gets its own function from
// newCallFunc. It sends the number of completed calls to each connection on addr.
func newSelfDrivenClient(prepare func(Call) (newCallFunc func() func() error)) child.ServeFunc {
	return func(network, addr string) error {
		c, err := readCall()
		if err != nil {
			return err
		}
		var callCount atomic.Uint64
		newCallFunc := prepare(c)
		for range c.InFlight {
			go func() {
				for call := newCallFunc(); ; callCount.Add(1) {
					if err := call(); err != nil {
						log.Fatal(err)
					}
				}
			}()
		}
		return serveCounter(network, addr, &callCount)
	}
}

// newInsecureTLSConfig skips verification, because the harness's servers generate self-signed certificates.
func newInsecureTLSConfig() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

func newSelfDrivenHTTPClient(transport http.RoundTripper) child.ServeFunc {
	return newSelfDrivenClient(func(c Call) func() func() error {
		method, body, responseSize := c.buildRequest()
		call := func() error {
			request, err := http.NewRequestWithContext(context.Background(), method, c.URL, bytes.NewReader(body))
			if err != nil {
				return err
			}
			response, err := transport.RoundTrip(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return checkSize(readBodySize(response.Body), strconv.Itoa(responseSize))
		}
		return func() func() error { return call }
	})
}

func checkSize[Size int | string](got, expected Size) error {
	if got != expected {
		return fmt.Errorf("the response size is %v, expected %v", got, expected)
	}
	return nil
}

func prepareFasthttpCalls(c Call) func() func() error {
	client := &fasthttp.Client{TLSConfig: newInsecureTLSConfig()}
	method, body, responseSize := c.buildRequest()
	return func() func() error {
		request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		request.SetRequestURI(c.URL)
		request.Header.SetMethod(method)
		request.SetBodyRaw(body)
		return func() error {
			return errors.Join(client.Do(request, response), checkSize(len(response.Body()), responseSize))
		}
	}
}

func newFindCall(client thrift.TClient, err error, entryCount int) func() error {
	return func() error {
		if err != nil {
			return err
		}
		items, err := catalog.NewCatalogClient(client).Find(context.Background(), "garden chairs", 1, int32(entryCount))
		return errors.Join(err, checkSize(len(items), entryCount))
	}
}

func prepareBatonThriftCalls(c Call) func() func() error {
	client, err := thriftsrv.NewClient(c.URL, nil)
	return func() func() error { return newFindCall(client, err, c.DownloadSize) }
}

func prepareApacheThriftCalls(c Call) func() func() error {
	shared := &http.Client{Transport: newStdTransport()}
	return func() func() error {
		transport, err := thrift.NewTHttpClientWithOptions(c.URL, thrift.THttpClientOptions{Client: shared})
		p := thrift.NewTBinaryProtocolConf(transport, nil)
		return newFindCall(thrift.NewTStandardClient(p, p), err, c.DownloadSize)
	}
}

func addSelfDrivenClients(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	registry["caller/baton"] = newSelfDrivenHTTPClient(&httpclient.Transport{TLSConfig: newInsecureTLSConfig()})
	registry["caller/std"] = newSelfDrivenHTTPClient(&http.Transport{MaxIdleConnsPerHost: 1024, TLSClientConfig: newInsecureTLSConfig()})
	registry["caller/fasthttp"] = newSelfDrivenClient(prepareFasthttpCalls)
	registry["caller/thrift/baton"] = newSelfDrivenClient(prepareBatonThriftCalls)
	registry["caller/thrift/apache"] = newSelfDrivenClient(prepareApacheThriftCalls)
	return registry
}
