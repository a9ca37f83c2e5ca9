package load

import (
	"bytes"
	"io"
	"net/http"

	"github.com/baton/baton/internal/uwsgiwire"
)

// ThriftContentType is the Content-Type of a Thrift call over HTTP.
const ThriftContentType = "application/x-thrift"

// EncodeHTTP returns request and body in HTTP/1.1 wire format.
func EncodeHTTP(request *http.Request, body []byte) ([]byte, error) {
	var text bytes.Buffer
	if len(body) > 0 {
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	err := request.Write(&text)
	return text.Bytes(), err
}

// EncodeUWSGI returns request as a uwsgi packet, followed by body.
func EncodeUWSGI(request *http.Request, body []byte) ([]byte, error) {
	request.RemoteAddr = "127.0.0.1:51234"
	packet, err := uwsgiwire.Encode(request, int64(len(body)), nil)
	return append(packet, body...), err
}
