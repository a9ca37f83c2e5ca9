package servers

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// The slow handler runs SlowConcurrency requests at once, each for SlowDuration.
const (
	SlowConcurrency = 20
	SlowDuration    = 10 * time.Millisecond
	// SlowMaxInFlight lets a request wait for up to four times SlowDuration.
	SlowMaxInFlight = 5 * SlowConcurrency
)

// HTTPSuffix is appended to the uwsgi socket path of a dual-protocol server to form its HTTP socket path.
const HTTPSuffix = ".http"

func serveDualProtocol(newServer func() *uwsgi.Server) child.ServeFunc {
	return func(network, addr string) error {
		server, errs := newServer(), make(chan error)
		server.Logger = slog.New(slog.DiscardHandler)
		go func() { errs <- server.ListenAndServeHTTP(network, addr+HTTPSuffix) }()
		go func() { errs <- server.ListenAndServe(network, addr) }()
		return <-errs
	}
}

func newSlowServer() *uwsgi.Server {
	semaphore := make(chan struct{}, SlowConcurrency)
	return &uwsgi.Server{MaxInFlight: SlowMaxInFlight, Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		semaphore <- struct{}{}
		time.Sleep(SlowDuration)
		<-semaphore
		_, _ = w.WriteString(Greeting)
	})}
}

// ZeroReader reads an infinite sequence of zero bytes.
type ZeroReader struct{}

func (ZeroReader) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// ComputeDigest returns the response of /digest for nonce and body.
func ComputeDigest(nonce string, body io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, body)
	return fmt.Sprintf("%s %x", nonce, sum.Sum(nil)), err
}

// newSoakServer has short timeouts, so that stalled clients time out many times in a run.
func newSoakServer() *uwsgi.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("/digest", func(w http.ResponseWriter, r *http.Request) {
		if digest, err := ComputeDigest(r.Header.Get("Nonce"), r.Body); err == nil {
			_, _ = io.WriteString(w, digest)
		}
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Nonce"))
		_, _ = io.Copy(w, r.Body)
	})
	mux.HandleFunc("/put", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, readBodySize(r.Body)) })
	mux.HandleFunc("/zeros", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.ParseInt(r.URL.RawQuery, 10, 64)
		_, _ = io.CopyN(w, ZeroReader{}, size)
	})
	mux.HandleFunc("/wait", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/panic", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "late" {
			w.(http.Flusher).Flush()
		}
		panic("injected panic")
	})
	const timeout = 2 * time.Second
	return &uwsgi.Server{Handler: uwsgi.HTTP(mux), Protocols: testbed.NewAllProtocols(), HeadTimeout: timeout, BodyTimeout: timeout, WriteTimeout: timeout}
}
