package uwsgi_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing/fstest"
	"time"

	"github.com/coder/websocket"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/baton/baton/internal/testbed"
)

// newParityApp is an ordinary net/http application, which knows nothing of Baton.
func newParityApp() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/describe/", describeRequest)
	mux.HandleFunc("GET /items/{id}", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "item ", r.PathValue("id")) })
	mux.Handle("/chi/", newChiApp())
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServerFS(fstest.MapFS{
		"large.bin": {Data: testbed.NewPayload(1, 1<<20), ModTime: time.Unix(1e9, 0)},
		"a b.html":  {Data: []byte("<p>0123456789</p>"), ModTime: time.Unix(1e9, 0)},
	})))
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(http.LocalAddrContextKey) == nil || r.Context().Value(http.ServerContextKey) == nil {
			panic("the context lacks net/http's values")
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		}
		_, _ = w.Write(body[:min(len(body), 1<<20)])
	})
	mux.HandleFunc("/duplex", func(w http.ResponseWriter, r *http.Request) {
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			panic(err)
		}
		_, _ = io.Copy(w, r.Body)
	})
	mux.HandleFunc("/upload", handleUpload)
	mux.HandleFunc("/status/{code}", func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.PathValue("code"))
		w.Header().Set("Content-Type", "text/x-status")
		w.WriteHeader(code)
		w.WriteHeader(http.StatusTeapot)
		w.Header().Set("X-Too-Late", "yes")
		if _, err := io.WriteString(w, "body"); errors.Is(err, http.ErrBodyNotAllowed) != (code == 204 || code == 304) {
			panic(err)
		}
	})
	mux.HandleFunc("/sniff", func(w http.ResponseWriter, r *http.Request) {
		switch r.FormValue("as") {
		case "nothing":
			w.Header()["Content-Type"] = nil
		case "encoded":
			w.Header().Set("Content-Encoding", "br")
		}
		_, _ = io.WriteString(w, "<ht")
		n, _ := strconv.Atoi(r.FormValue("pad"))
		_, _ = w.Write([]byte("ml>" + strings.Repeat(" ", n)))
	})
	mux.HandleFunc("/empty", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Empty", "yes") })
	mux.HandleFunc("/string", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("0123456789a", 30_000))
	})
	mux.HandleFunc("/headers", func(w http.ResponseWriter, _ *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "a", Value: "1"})
		http.SetCookie(w, &http.Cookie{Name: "b", Value: "2"})
		w.Header().Set("X-Injected", "a\r\nX-Evil: 1")
		w.Header().Set("X-Bad\r\nName", "x")
		w.Header().Set("X-Unicode", "grüße")
		w.Header()["x-lower"] = []string{"1", "2"}
	})
	mux.HandleFunc("/declared", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		_, _ = io.WriteString(w, "12345")
		if _, err := io.WriteString(w, "6"); !errors.Is(err, http.ErrContentLength) {
			panic(err)
		}
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		control, deadline := http.NewResponseController(w), time.Now().Add(time.Minute)
		for i := range 3 {
			fmt.Fprintf(w, "data: %d\n\n", i)
			if err := errors.Join(control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline), control.Flush()); err != nil {
				panic(err)
			}
		}
	})
	mux.HandleFunc("/websocket", func(w http.ResponseWriter, r *http.Request) {
		c, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		conn := websocket.NetConn(r.Context(), c, websocket.MessageBinary)
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	})
	return mux
}

func describeRequest(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	r.Header.Del("X-Forwarded-For")
	fmt.Fprintln(w, r.Method, r.Host, r.Proto, r.ProtoMajor, r.ProtoMinor, r.RequestURI, r.ContentLength, r.TLS != nil, r.Body == http.NoBody)
	fmt.Fprintf(w, "%#v\n", *r.URL)
	fmt.Fprintln(w, r.Header, r.Cookies(), user, password, r.FormValue("q"), strings.HasPrefix(r.RemoteAddr, "127.0.0.1:"))
}

func newChiApp() http.Handler {
	router := chi.NewRouter()
	router.Use(middleware.Timeout(time.Minute), middleware.NoCache, middleware.Compress(5))
	router.HandleFunc("/chi/users/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, "user ", chi.URLParam(r, "name"))
	})
	return router
}

func handleUpload(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseMultipartForm(1024); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	file, header, _ := r.FormFile("file")
	defer file.Close()
	sum := sha256.New()
	n, _ := io.Copy(sum, file)
	fmt.Fprintf(w, "%s %s %d %x", r.FormValue("note"), header.Filename, n, sum.Sum(nil))
}
