package uwsgitest_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/uwsgitest"
)

func greet(w *uwsgi.Response, r *uwsgi.Request) {
	_, _ = fmt.Fprintf(w, "%s is at %s", r.Var("REMOTE_USER"), r.Path())
}

func ExampleRecord() {
	request := httptest.NewRequest(http.MethodGet, "/home", nil)
	got, err := uwsgitest.Record(uwsgi.HandlerFunc(greet), request, map[string]string{"REMOTE_USER": "ada"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(got.Code, got.Body)
	// Output: 200 ada is at /home
}

func ExampleNewServer() {
	server := uwsgitest.NewServer(uwsgi.HandlerFunc(greet))
	defer server.Close()
	response, err := server.Client().Get(server.URL + "/home")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 200 OK
}
