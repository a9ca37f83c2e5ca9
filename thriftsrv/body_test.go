package thriftsrv_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// Middleware that decodes a body may leave the Content-Length of the encoded one.
func TestHandlerReadsBodyToEOFDespiteContentLength(t *testing.T) {
	h := thriftsrv.NewHandler(sample.NewProcessor(nil), nil)
	data := testbed.NewPayload(1, 300<<10)
	call := defaultEncoding.protocol.encodeMessage(t, "echo", thrift.CALL, &sample.BaseEchoArgs{Value: &sample.Value{Data: data}})
	for _, length := range []int{len(call), len(call), -1, 100, 200 << 10, len(call) - 1, len(call) + 1, 10 * len(call)} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(call))
		r.ContentLength = int64(length)
		h.ServeHTTP(w, r)
		if !bytes.Contains(w.Body.Bytes(), data) {
			t.Errorf("with length %d of %d: status %d, %.100q", length, len(call), w.Code, w.Body)
		}
	}
}
