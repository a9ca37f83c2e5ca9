package servers

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lesismal/fib"
	"github.com/valyala/fasthttp"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// The sweep's application serves these paths, implemented with each server's own API:
//
//	/get?N    N bytes
//	/put      the size of the request body, which is read as a stream
//	/stream   Greeting, written and flushed StreamChunkCount times
//	/file     the file whose path is in the environment variable FileEnvVar
//	/mixed    Greeting; one call in mixedPeriod first computes for mixedStall
//	/compute, /sleep, /redis, /service   Greeting, after that operation
const (
	StreamChunkCount = 20
	FileEnvVar       = "BATON_BENCH_FILE"
	// RedisEnvVar is the environment variable that holds the path of Redis's unix socket.
	RedisEnvVar = "BATON_BENCH_REDIS"
)

var greetingBytes = []byte(Greeting)

var bodyCache sync.Map

func getCachedBody(query string) []byte {
	body, ok := bodyCache.Load(query)
	if !ok {
		size, _ := strconv.Atoi(query)
		body, _ = bodyCache.LoadOrStore(query, NewBody(size))
	}
	return body.([]byte)
}

var discardBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func readBodySize(body io.Reader) string {
	buf := discardBuffers.Get().(*[64 << 10]byte)
	defer discardBuffers.Put(buf)
	n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{body}, buf[:]) // the client detects an error by the size
	return strconv.FormatInt(n, 10)
}

var hashInput = NewBody(256 << 10)

// The slow calls of /mixed are too few to affect the p99, unless they delay other requests.
const (
	mixedPeriod = 200
	mixedStall  = 8 * time.Millisecond
)

var mixedCallCount atomic.Uint64

// runOperation performs the operation that path selects, and returns the response body.
func runOperation(path string, callService func() error) string {
	var err error
	switch path {
	case "/compute":
		sha256.Sum256(hashInput)
	case "/mixed":
		if mixedCallCount.Add(1)%mixedPeriod == mixedPeriod/4 { // not the last call of a run, which delays no other
			for start := time.Now(); time.Since(start) < mixedStall; {
				sha256.Sum256(hashInput[:1<<10])
			}
		}
	case "/sleep":
		time.Sleep(5 * time.Millisecond)
	case "/redis":
		err = callRedis()
	case "/service":
		err = callService()
	}
	if err != nil {
		return err.Error()
	}
	return Greeting
}

var redisPool = make(chan net.Conn, 1024)

func callRedis() error {
	const response = "+PONG\r\n"
	return roundTrip(redisPool, os.Getenv(RedisEnvVar), "PING\r\n", len(response))
}

func formatBackendURL() string { return "http://" + os.Getenv(BackendEnvVar) + "/get?13" }

func newServiceCaller(transport http.RoundTripper) func() error {
	url := formatBackendURL()
	return func() error {
		request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if size := readBodySize(response.Body); size != "13" {
			return fmt.Errorf("the backend sent %s bytes, expected 13", size)
		}
		return nil
	}
}

func newAppHandler(transport http.RoundTripper) http.HandlerFunc {
	callService := newServiceCaller(transport)
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		switch r.URL.Path {
		case "/get":
			w.Header().Set("Content-Length", r.URL.RawQuery)
			_, _ = w.Write(getCachedBody(r.URL.RawQuery))
		case "/put":
			_, _ = io.WriteString(w, readBodySize(r.Body))
		case "/stream":
			for range StreamChunkCount {
				_, _ = io.WriteString(w, Greeting)
				w.(http.Flusher).Flush()
			}
		case "/file":
			http.ServeFile(w, r, os.Getenv(FileEnvVar))
		default:
			_, _ = io.WriteString(w, runOperation(r.URL.Path, callService))
		}
	}
}

func newNativeAppHandler() uwsgi.HandlerFunc {
	var transport httpclient.Transport
	request := &httpclient.Request{URL: &url.URL{Scheme: "http", Host: os.Getenv(BackendEnvVar), Path: "/get", RawQuery: "13"}}
	callService := func() error {
		done := make(chan error, 1)
		transport.Send(context.Background(), request, httpclient.ResponseHandlerFunc(func(_ *httpclient.Response, err error) { done <- err }))
		return <-done
	}
	return func(w *uwsgi.Response, r *uwsgi.Request) {
		w.AddHeader("Content-Type", "text/plain")
		switch path := string(r.Path()); path {
		case "/get":
			w.AddHeader("Content-Length", string(r.Query()))
			_, _ = w.Write(getCachedBody(string(r.Query())))
		case "/put":
			_, _ = w.WriteString(readBodySize(r))
		case "/stream":
			for range StreamChunkCount {
				_, _ = w.WriteString(Greeting)
				_ = w.Flush()
			}
		case "/file":
			file, size, err := openServedFile()
			if err == nil {
				defer file.Close()
				w.AddHeader("Content-Length", strconv.Itoa(size))
				_, _ = w.ReadFrom(file)
			}
		default:
			_, _ = w.WriteString(runOperation(path, callService))
		}
	}
}

func openServedFile() (file *os.File, size int, err error) {
	file, err = os.Open(os.Getenv(FileEnvVar))
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, cmp.Or(err, file.Close())
	}
	return file, int(info.Size()), nil
}

func newFasthttpAppHandler() fasthttp.RequestHandler {
	client, url := &fasthttp.HostClient{Addr: os.Getenv(BackendEnvVar)}, formatBackendURL()
	callService := func() error {
		request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(request)
		defer fasthttp.ReleaseResponse(response)
		request.SetRequestURI(url)
		return client.Do(request, response)
	}
	return func(ctx *fasthttp.RequestCtx) {
		ctx.SetContentType("text/plain")
		switch path := string(ctx.Path()); path {
		case "/get":
			ctx.Response.SetBodyRaw(getCachedBody(string(ctx.URI().QueryString())))
		case "/put":
			_, _ = ctx.WriteString(readBodySize(ctx.RequestBodyStream()))
		case "/stream":
			ctx.SetBodyStreamWriter(func(w *bufio.Writer) {
				for range StreamChunkCount {
					_, _ = w.WriteString(Greeting)
					_ = w.Flush()
				}
			})
		case "/file":
			file, size, err := openServedFile()
			if err == nil {
				ctx.SetBodyStream(file, size)
			}
		default:
			_, _ = ctx.WriteString(runOperation(path, callService))
		}
	}
}

// An appFactory returns a server of the application, with TLS unless config is nil.
type appFactory func(config *tls.Config) child.ServeFunc

func (newServer appFactory) serveCleartext(network, addr string) error {
	return newServer(nil)(network, addr)
}

func (newServer appFactory) serveTLS(network, addr string) error {
	cert, err := testbed.MakeCertificate()
	if err != nil {
		return err
	}
	return newServer(cert.Server)(network, addr)
}

func serveWithTLS(config *tls.Config, serve func(net.Listener) error) child.ServeFunc {
	return serveOnListener(func(l net.Listener) error {
		if config != nil {
			l = tls.NewListener(l, config)
		}
		return serve(l)
	})
}

// addAppFactories registers each of factories as prefix+name, and with TLS as prefix+"tls/"+name.
func addAppFactories(registry map[string]child.ServeFunc, prefix string, factories map[string]appFactory) map[string]child.ServeFunc {
	for name, server := range factories {
		registry[prefix+name], registry[prefix+"tls/"+name] = server.serveCleartext, server.serveTLS
	}
	return registry
}

func addAppServers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	return addAppFactories(registry, "app/", map[string]appFactory{
		"native": func(c *tls.Config) child.ServeFunc {
			return (&uwsgi.Server{Handler: newNativeAppHandler(), TLSConfig: c}).ListenAndServeHTTP
		},
		"handler": func(c *tls.Config) child.ServeFunc {
			return (&uwsgi.Server{Handler: uwsgi.HTTP(newAppHandler(newBatonTransport())), TLSConfig: c}).ListenAndServeHTTP
		},
		"std": func(c *tls.Config) child.ServeFunc {
			return serveWithTLS(c, (&http.Server{Handler: newAppHandler(newStdTransport())}).Serve)
		},
		"fasthttp": func(c *tls.Config) child.ServeFunc {
			return serveWithTLS(c, (&fasthttp.Server{Handler: newFasthttpAppHandler(), NoDefaultServerHeader: true, StreamRequestBody: true, ReadBufferSize: 16 << 10}).Serve)
		},
		"fib":          newFibApp(fib.DefaultConfig),
		"fib/bulk":     newFibApp(newFibBulkConfig),
		"hertz":        newHertzApp(false),
		"hertz/bulk":   newHertzApp(true),
		"http2/native": func(c *tls.Config) child.ServeFunc { return newBatonHTTP2(newNativeAppHandler(), c) },
		"http2/handler": func(c *tls.Config) child.ServeFunc {
			return newBatonHTTP2(uwsgi.HTTP(newAppHandler(newBatonTransport())), c)
		},
		"http2/std":     func(c *tls.Config) child.ServeFunc { return newStdHTTP2(newAppHandler(newStdTransport()), c) },
		"uwsgi/handler": func(*tls.Config) child.ServeFunc { return newHandlerUWSGI(newAppHandler(newBatonTransport())) },
		"uwsgi/std":     func(*tls.Config) child.ServeFunc { return newStdUWSGIAdapter(newAppHandler(newStdTransport())) },
	})
}
