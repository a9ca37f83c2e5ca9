package uwsgi_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/baton/baton/uwsgi"
)

// A Transport replaces nginx here.
func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello/{name}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello,", r.PathValue("name"), "from", uwsgi.Var(r, "SERVER_NAME"))
	})
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	go func() { _ = uwsgi.Serve(l, mux) }()

	client := &http.Client{Transport: &uwsgi.Transport{Addr: l.Addr().String()}}
	response, err := client.Get("http://shop.example/hello/ada")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	_, _ = io.Copy(os.Stdout, response.Body)
	// Output: hello, ada from shop.example
}

func ExampleListenAndServe() {
	log.Fatal(uwsgi.ListenAndServe("unix", "/run/app/app.sock", http.FileServer(http.Dir("/srv/www"))))
}

func ExampleServer() {
	server := &uwsgi.Server{
		SocketGroup: "www-data",
		Handler: uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			body, err := r.Body()
			if err != nil {
				return // the status is 413, 408 or 400
			}
			w.AddHeader("Content-Type", "application/octet-stream")
			_, _ = w.Write(body)
		}),
	}
	log.Fatal(server.ListenAndServe("unix", "/run/app/app.sock"))
}

func ExampleDraining() {
	events := make(chan string)
	http.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			select {
			case event := <-events:
				fmt.Fprintf(w, "data: %s\n\n", event)
				_ = http.NewResponseController(w).Flush() // a failure ends the context too
			case <-r.Context().Done():
				return
			case <-uwsgi.Draining(r.Context()):
				return // the browser reconnects, to the next process
			}
		}
	})
}

// Only the line that creates the server differs from a net/http program.
func ExampleNewServerFrom() {
	server := uwsgi.NewServerFrom(&http.Server{Addr: ":8080", Handler: http.NotFoundHandler(), ReadTimeout: 10 * time.Second}).AsHTTPServer()
	log.Fatal(server.ListenAndServe())
}
