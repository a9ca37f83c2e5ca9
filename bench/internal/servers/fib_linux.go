package servers

import (
	"crypto/tls"
	"net/http"
	"strconv"
	"sync"

	"github.com/lesismal/fib"
	fibhttp "github.com/lesismal/fib/http"
	fibtls "github.com/lesismal/fib/tls"

	"github.com/baton/baton/bench/internal/child"
)

// newFibBulkConfig has the read buffer that fib's documentation recommends for bulk transfers.
func newFibBulkConfig() fib.Config { return fib.DefaultConfigFor(64 << 10) }

// newFibServer uses fib's own TLS, unless tlsConfig is nil.
func newFibServer(engineConfig fib.Config, httpConfig fibhttp.Config, tlsConfig *tls.Config, h fibhttp.HandlerFunc) child.ServeFunc {
	return func(network, addr string) error {
		engineConfig.LogSettings = false
		var handler fib.Handler = fibhttp.NewHandlerWithConfig(httpConfig, h)
		if tlsConfig != nil {
			handler = fibtls.NewServer(fibhttp.ConfigureTLS(tlsConfig), handler)
		}
		engine, err := fib.New(engineConfig, fib.Binding{Network: network, Addr: addr, Handler: handler})
		if err != nil {
			return err
		}
		return engine.Run()
	}
}

// newFibBodyHandler uses Respond, which does not copy body.
func newFibBodyHandler(body []byte) fibhttp.HandlerFunc {
	return func(c *fibhttp.Context) { _ = c.Respond(http.StatusOK, "text/plain", body) }
}

func newFibHTTP(body []byte) child.ServeFunc {
	return newFibServer(fib.DefaultConfig(), fibhttp.DefaultConfig(), nil, newFibBodyHandler(body))
}

// newFibApp returns the sweep's application. fib buffers a request body up to its default limit, which costs it
// less than streaming does, and streams a larger one.
func newFibApp(newEngineConfig func() fib.Config) appFactory {
	return func(tlsConfig *tls.Config) child.ServeFunc {
		httpConfig := fibhttp.DefaultConfig()
		httpConfig.StreamRequestBody, httpConfig.StreamRequestBodyThreshold = true, httpConfig.MaxBodyBytes
		return newFibServer(newEngineConfig(), httpConfig, tlsConfig, newFibAppHandler())
	}
}

func newFibAppHandler() fibhttp.HandlerFunc {
	callService := newFibServiceCaller()
	return func(c *fibhttp.Context) {
		switch path := c.Request.URL.Path; path {
		case "/get":
			_ = c.Respond(http.StatusOK, "text/plain", getCachedBody(c.Request.URL.RawQuery))
		case "/put":
			respondWithFibBodySize(c)
		case "/stream":
			c.Header().Set("Content-Type", "text/plain")
			for range StreamChunkCount {
				_, _ = c.WriteString(Greeting)
				c.Flush()
			}
		case "/file":
			file, size, err := openServedFile()
			if err == nil {
				c.Header().Set("Content-Type", "text/plain")
				c.SendFile(file, 0, int64(size), func(error) { _ = file.Close() })
			}
		case "/service":
			callService(c)
		case "/sleep", "/redis":
			// fib's documentation keeps a handler that blocks off the engine's workers. Over HTTP/2 it is already.
			if c.Request.ProtoMajor == 1 {
				go c.Async(func() { respondWithFibText(c, runOperation(path, nil)) })()
				return
			}
			fallthrough
		default:
			respondWithFibText(c, runOperation(path, nil))
		}
	}
}

func respondWithFibText(c *fibhttp.Context, text string) {
	body := greetingBytes // avoids an allocation, which the other servers' WriteString does not make
	if text != Greeting {
		body = []byte(text)
	}
	_ = c.Respond(http.StatusOK, "text/plain", body)
}

func respondWithFibBodySize(c *fibhttp.Context) {
	respond := func(size int) { _ = c.Respond(http.StatusOK, "text/plain", strconv.AppendInt(nil, int64(size), 10)) }
	if c.BodyComplete() {
		respond(len(c.Body()))
		return
	}
	size := 0
	c.OnBody(func(data []byte, isLast bool, _ error) { // the client detects an error by the size
		size += len(data)
		if isLast {
			respond(size)
		}
	})
}

// newFibServiceCaller returns a handler that responds from a callback of fib's client, on the server's engine.
func newFibServiceCaller() fibhttp.HandlerFunc {
	var client *fibhttp.Client
	var once sync.Once
	url := formatBackendURL()
	return func(c *fibhttp.Context) {
		once.Do(func() {
			config := fibhttp.DefaultClientConfig()
			config.MaxIdleConnsPerHost = config.MaxConnsPerHost // so that it keeps its connections, as the other clients do
			client = fibhttp.NewClient(c.Conn.Engine(), config)
		})
		request, err := http.NewRequest(http.MethodGet, url, nil)
		if err != nil {
			respondWithFibText(c, err.Error())
			return
		}
		c.Retain()
		client.Do(request, func(_ *fibhttp.ClientResponse, err error) {
			defer c.Release()
			respondWithFibText(c, runOperation("/service", func() error { return err }))
		})
	}
}
