package mesh

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// The headers that a Mux routes on.
const (
	actionHeader   = "action"
	resourceHeader = "resource"
)

// WithResource returns a context with which a call requests an action on a resource from a Mux,
// such as "GET" and "/albums/7". They are sent as headers, which a direct route does not carry.
func WithResource(ctx context.Context, action, resource string) context.Context {
	return WithHeader(WithHeader(ctx, actionHeader, action), resourceHeader, resource)
}

// A Mux selects a call's handler by its action and resource. Add the handlers, and then pass its
// Serve method to Serve, Work or NewPair. The zero value is ready to use.
type Mux[Request, Reply any] struct {
	serveMux   http.ServeMux
	middleware []func(Handler[Request, Reply]) Handler[Request, Reply]
}

// Use applies middleware to the handlers that are added later. The first middleware is the outermost.
func (m *Mux[Request, Reply]) Use(middleware func(next Handler[Request, Reply]) Handler[Request, Reply]) {
	m.middleware = append(m.middleware, middleware)
}

// Handle registers handle for a pattern of http.ServeMux, such as "GET /albums/{id}", in which any word can
// be the action. Like ServeMux, it panics if the pattern is malformed or conflicts with another.
func (m *Mux[Request, Reply]) Handle(pattern string, handle Handler[Request, Reply]) {
	for _, wrap := range slices.Backward(m.middleware) {
		handle = wrap(handle)
	}
	m.serveMux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { w.(*handlerRecorder[Request, Reply]).handle = handle })
}

// Serve is a Handler that runs the handler whose pattern matches request.
func (m *Mux[Request, Reply]) Serve(ctx context.Context, request Message[Request]) (reply Reply, err error) {
	if request.Headers[resourceHeader] == "" {
		return reply, errors.New("no handler for a call with no resource: use WithResource, and a name or an exchange")
	}
	var recorder handlerRecorder[Request, Reply]
	httpRequest := &http.Request{Method: request.Headers[actionHeader], URL: &url.URL{Path: request.Headers[resourceHeader]}}
	m.serveMux.ServeHTTP(&recorder, httpRequest)
	if recorder.handle == nil {
		return reply, fmt.Errorf("no handler for the action %.40q on the resource %.200q", httpRequest.Method, httpRequest.URL.Path)
	}
	return recorder.handle(context.WithValue(ctx, httpRequestKey{}, httpRequest), request)
}

type httpRequestKey struct{}

// PathValue returns the text that the wildcard called name matched, in the pattern of the handler that received ctx.
func PathValue(ctx context.Context, name string) string {
	if httpRequest, ok := ctx.Value(httpRequestKey{}).(*http.Request); ok {
		return httpRequest.PathValue(name)
	}
	return ""
}

// A handlerRecorder is an http.ResponseWriter that records the handler which http.ServeMux
// selects, and discards ServeMux's errors and redirects.
type handlerRecorder[Request, Reply any] struct{ handle Handler[Request, Reply] }

func (*handlerRecorder[_, _]) Header() http.Header         { return http.Header{} }
func (*handlerRecorder[_, _]) Write(p []byte) (int, error) { return len(p), nil }
func (*handlerRecorder[_, _]) WriteHeader(int)             {}
