package uwsgi

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
)

// HTTP adapts an http.Handler to a Handler. A nil h means http.DefaultServeMux.
//
// As under net/http, h may retain its arguments. Its ResponseWriter is an
// http.Flusher, an http.Hijacker and an http.CloseNotifier, and works with http.ResponseController.
func HTTP(h http.Handler) Handler {
	if h == nil {
		h = http.DefaultServeMux
	}
	return adapter{h}
}

type adapter struct{ handler http.Handler }

// An adaptedRequest holds all the arguments of an http.Handler, in one allocation. It is never
// reused, and is detached from the requestState when the handler returns.
type adaptedRequest struct {
	request http.Request
	url     url.URL
	context requestContext
	writer  httpWriter
	body    httpBody
}

var errHandlerReturned = errors.New("uwsgi: the handler has returned")

func (a adapter) ServeUWSGI(w *Response, r *Request) {
	c := new(adaptedRequest)
	callsHandler, err := r.owner.protocol.fillRequest(c)
	if err != nil {
		r.owner.reject(http.StatusBadRequest, err)
		return
	}
	if !callsHandler {
		return
	}
	if r.mountPrefix != "" {
		r.stripMountPrefix(c.request.URL)
	}
	c.writer.response, c.writer.state, c.writer.ctx = w, r.owner, r.context
	c.request.Body = http.NoBody
	if r.body.length != 0 || !r.body.fullyBuffered { // an empty HTTP/2 body may have trailers
		c.body.request, c.body.owner = r, c
		c.request.Body = &c.body
	}
	defer c.detach(r.owner.protocol)
	a.handler.ServeHTTP(&c.writer, &c.request)
	c.writer.finish()
}

func (c *adaptedRequest) detach(p protocol) {
	c.writer.detach()
	if c.body.owner != nil {
		c.body.detach(p)
	}
	if form := c.request.MultipartForm; form != nil {
		_ = form.RemoveAll() // the handler may have removed or moved the files
	}
}

// An httpBody is an http.Request's Body.
type httpBody struct {
	mu      sync.Mutex // held during a read
	request *Request   // nil once it is closed
	owner   *adaptedRequest
}

func (b *httpBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.request == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.request.Read(p)
	if err == io.EOF && !b.request.body.fullyBuffered {
		b.request.owner.protocol.mergeTrailers(&b.owner.request.Trailer)
	}
	return n, err
}

func (b *httpBody) Close() error {
	if !b.mu.TryLock() {
		b.owner.writer.cancelRead()
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	b.request = nil
	return nil
}

// detach closes b, and interrupts a read that another goroutine is blocked in.
func (b *httpBody) detach(p protocol) {
	if !b.mu.TryLock() {
		p.interruptRead(b.mu.Lock)
	}
	b.request = nil
	b.mu.Unlock()
}
