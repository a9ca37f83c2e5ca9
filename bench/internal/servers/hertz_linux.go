package servers

import (
	"context"
	"crypto/tls"
	"os"
	"strconv"

	"github.com/cloudwego/hertz/pkg/app"
	"github.com/cloudwego/hertz/pkg/app/client"
	"github.com/cloudwego/hertz/pkg/app/server"
	"github.com/cloudwego/hertz/pkg/common/config"
	"github.com/cloudwego/hertz/pkg/common/hlog"
	"github.com/cloudwego/hertz/pkg/protocol"
	"github.com/cloudwego/hertz/pkg/protocol/http1/resp"

	"github.com/baton/baton/bench/internal/child"
)

// newHertzServer serves every path with h, and has no middleware.
func newHertzServer(h app.HandlerFunc, options ...config.Option) child.ServeFunc {
	return func(network, addr string) error {
		hlog.SetLevel(hlog.LevelError)
		engine := server.New(append(options, server.WithNetwork(network), server.WithHostPorts(addr))...)
		engine.Any("/hello", h) // a static route is the cheapest
		engine.Any("/*path", h)
		return engine.Run()
	}
}

// newHertzHTTP uses SetBodyRaw, which avoids a copy in Hertz.
func newHertzHTTP(body []byte) child.ServeFunc {
	return newHertzServer(func(_ context.Context, c *app.RequestContext) {
		c.SetContentType("text/plain")
		c.Response.SetBodyRaw(body)
	})
}

// newHertzApp returns the sweep's application. Hertz's handlers may block. With TLS it uses the standard net
// package instead of netpoll.
func newHertzApp(streamsBody bool) appFactory {
	return func(tlsConfig *tls.Config) child.ServeFunc {
		options := []config.Option{server.WithStreamBody(streamsBody)}
		if tlsConfig != nil {
			options = append(options, server.WithTLS(tlsConfig))
		}
		return func(network, addr string) error {
			backend, err := client.NewClient()
			if err != nil {
				return err
			}
			return newHertzServer(newHertzAppHandler(backend), options...)(network, addr)
		}
	}
}

func newHertzAppHandler(backend *client.Client) app.HandlerFunc {
	url := formatBackendURL()
	callService := func() error {
		request, response := protocol.AcquireRequest(), protocol.AcquireResponse()
		defer protocol.ReleaseRequest(request)
		defer protocol.ReleaseResponse(response)
		request.SetRequestURI(url)
		return backend.Do(context.Background(), request, response)
	}
	return func(_ context.Context, c *app.RequestContext) {
		c.SetContentType("text/plain")
		switch path := string(c.Path()); path {
		case "/get":
			c.Response.SetBodyRaw(getCachedBody(string(c.URI().QueryString())))
		case "/put":
			if c.Request.IsBodyStream() {
				_, _ = c.WriteString(readBodySize(c.RequestBodyStream()))
			} else {
				_, _ = c.WriteString(strconv.Itoa(len(c.Request.Body())))
			}
		case "/stream":
			c.Response.HijackWriter(resp.NewChunkedBodyWriter(&c.Response, c.GetWriter()))
			for range StreamChunkCount {
				_, _ = c.Write(greetingBytes)
				_ = c.Flush()
			}
		case "/file":
			c.File(os.Getenv(FileEnvVar))
		default:
			_, _ = c.WriteString(runOperation(path, callService))
		}
	}
}
