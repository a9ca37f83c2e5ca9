package httpclient_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"

	"github.com/baton/baton/httpclient"
)

func startHelloServer() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
}

func ExampleTransport() {
	server := startHelloServer()
	defer server.Close()

	client := &http.Client{Transport: new(httpclient.Transport)}
	response, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(string(body), err)
	// Output: hello <nil>
}

func ExampleTransport_Send() {
	server := startHelloServer()
	defer server.Close()

	var transport httpclient.Transport
	target, _ := url.Parse(server.URL)
	done := make(chan struct{})
	transport.Send(context.Background(), &httpclient.Request{URL: target},
		httpclient.ResponseHandlerFunc(func(r *httpclient.Response, err error) {
			defer close(done)
			if err != nil {
				fmt.Println(err)
				return
			}
			fmt.Println(r.StatusCode, string(r.Body))
		}))
	<-done
	// Output: 200 hello
}

func ExampleNewTransportFrom() {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
	defer server.Close()
	client := server.Client() // configured by a library
	transport := httpclient.NewTransportFrom(client.Transport.(*http.Transport))
	defer transport.CloseIdleConnections()
	client.Transport = transport

	response, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 204 No Content
}
