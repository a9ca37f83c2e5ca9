package servers

import (
	"bytes"
	"net"
	"net/http"
	"strconv"

	"github.com/valyala/fasthttp"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// BodySizes are the body sizes, in bytes, that the HTTP suites use.
var BodySizes = []int{len(Greeting), 16 << 10, 1 << 20}

// NewBody returns size bytes of repeated Greeting.
func NewBody(size int) []byte { return bytes.Repeat([]byte(Greeting), size/len(Greeting)+1)[:size] }

// NewHTTPResponse returns a complete response with body and typical headers.
func NewHTTPResponse(body []byte) []byte {
	header := "HTTP/1.1 200 OK\r\nDate: Sat, 02 Jan 2027 12:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: "
	return append([]byte(header+strconv.Itoa(len(body))+"\r\n\r\n"), body...)
}

// FormatSizedName returns the key in All of the server name for one of BodySizes.
func FormatSizedName(name string, size int) string { return strconv.Itoa(size) + "/" + name }

func addSizedServers(registry map[string]child.ServeFunc, factories map[string]func(body []byte) child.ServeFunc) map[string]child.ServeFunc {
	for _, size := range BodySizes {
		for name, makeServe := range factories {
			registry[FormatSizedName(name, size)] = func(network, addr string) error { return makeServe(NewBody(size))(network, addr) }
		}
	}
	return registry
}

func newNativeBodyHandler(body []byte) uwsgi.HandlerFunc {
	length := strconv.Itoa(len(body))
	return func(w *uwsgi.Response, _ *uwsgi.Request) {
		w.AddHeader("Content-Type", "text/plain")
		if len(body) > len(Greeting) {
			w.AddHeader("Content-Length", length)
		}
		_, _ = w.Write(body)
	}
}

func newNativeHTTP(body []byte) child.ServeFunc {
	return (&uwsgi.Server{Handler: newNativeBodyHandler(body)}).ListenAndServeHTTP
}

func newBodyHandler(body []byte) http.HandlerFunc {
	length := strconv.Itoa(len(body))
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		if len(body) > len(Greeting) {
			w.Header().Set("Content-Length", length)
		}
		_, _ = w.Write(body)
	}
}

func newHandlerHTTP(body []byte) child.ServeFunc {
	return (&uwsgi.Server{Handler: uwsgi.HTTP(newBodyHandler(body))}).ListenAndServeHTTP
}

func newHandlerHTTPS(body []byte) child.ServeFunc {
	return func(network, addr string) error {
		cert, err := testbed.MakeCertificate()
		if err != nil {
			return err
		}
		return (&uwsgi.Server{Handler: uwsgi.HTTP(newBodyHandler(body)), TLSConfig: cert.Server}).ListenAndServeHTTP(network, addr)
	}
}

func serveOnListener(serve func(net.Listener) error) child.ServeFunc {
	return func(network, addr string) error {
		l, err := net.Listen(network, addr)
		if err != nil {
			return err
		}
		return serve(l)
	}
}

func newStdHTTP(body []byte) child.ServeFunc {
	return serveOnListener((&http.Server{Handler: newBodyHandler(body)}).Serve)
}

// newFasthttpServer uses SetBodyRaw, which avoids a copy in fasthttp.
func newFasthttpServer(body []byte) child.ServeFunc {
	return serveOnListener((&fasthttp.Server{NoDefaultServerHeader: true, Handler: func(ctx *fasthttp.RequestCtx) {
		ctx.SetContentType("text/plain")
		ctx.Response.SetBodyRaw(body)
	}}).Serve)
}

func newHTTPFloor(newServer func(responder) child.ServeFunc, newResponder func(body []byte) responder) func(body []byte) child.ServeFunc {
	return func(body []byte) child.ServeFunc { return newServer(newResponder(body)) }
}
