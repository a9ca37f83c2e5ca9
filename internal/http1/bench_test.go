package http1

import (
	"net/http"
	"net/url"
	"testing"
)

const commonFields = "Date: Sun, 10 Jan 2027 05:00:00 GMT\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: keep-alive\r\n"

func BenchmarkParseRequest(b *testing.B) {
	input := []byte("GET /index HTTP/1.1\r\nHost: example.test\r\n" + commonFields + "\r\n")
	var h HeaderSection
	for b.Loop() {
		if !h.Limits.MayBeComplete(input, 0) || h.ParseRequest(input) != nil {
			b.Fatal("the request was rejected")
		}
	}
}

func BenchmarkReadResponse(b *testing.B) {
	for name, rest := range map[string]string{
		"length":  "Content-Length: 2\r\n\r\nok",
		"chunked": "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
	} {
		input := []byte("HTTP/1.1 200 OK\r\n" + commonFields + rest)
		b.Run(name, func(b *testing.B) {
			var p ResponseParser
			for b.Loop() {
				p.Reset()
				_, head, _ := p.FindHeader(input)
				body := p.ResponseBody(false)
				if n, err := body.Skip(input[len(head):], nil); n == 0 || err != nil {
					b.Fatalf("consumed %d body bytes, error = %v", n, err)
				}
			}
		})
	}
}

func BenchmarkFillResponse(b *testing.B) {
	var p ResponseParser
	var response http.Response
	_, head, _ := p.FindHeader([]byte("HTTP/1.1 200 OK\r\n" + commonFields + "Content-Length: 2\r\n\r\n"))
	for b.Loop() {
		p.FillResponse(&response, head, false)
	}
}

func BenchmarkAppendRequestHead(b *testing.B) {
	target, header := &url.URL{Scheme: "http", Host: "example.test:8080", Path: "/index"}, http.Header{"Accept": {"text/plain"}}
	output := make([]byte, 0, 256)
	for b.Loop() {
		head := RequestHead{URL: target, Header: header}
		err := head.Check()
		if err == nil {
			_, err = head.Append(output)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
