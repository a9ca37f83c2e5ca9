package servers

import (
	"bytes"
	"encoding/gob"
	"io"
	"net"
	"net/http"
	"runtime"

	"github.com/baton/baton/bench/internal/child"
)

// A JobSpec makes a process call its own handler CallCount times, with no socket I/O. It is sent once,
// gob-encoded, which runs the job. Each following byte runs it again. The process acknowledges each run with
// one byte, or closes the connection after an unexpected response.
type JobSpec struct {
	Request, Response []byte
	CallCount         int
}

func newInProcessServer(h http.Handler) child.ServeFunc {
	return func(network, addr string) error {
		return runAcceptLoop(network, addr, func(conn net.Conn) {
			var (
				job    JobSpec
				signal = make([]byte, 1)
			)
			for err := gob.NewDecoder(conn).Decode(&job); err == nil && job.run(h); {
				_, err = conn.Write(signal)
				if err == nil {
					_, err = conn.Read(signal)
				}
			}
		})
	}
}

func (job *JobSpec) run(h http.Handler) (valid bool) {
	var body bytes.Reader
	response := responseRecorder{header: http.Header{}}
	request := &http.Request{Method: http.MethodPost, Header: http.Header{}, Body: io.NopCloser(&body), ContentLength: int64(len(job.Request))}
	for i := range job.CallCount {
		body.Reset(job.Request)
		response.Reset()
		h.ServeHTTP(&response, request)
		if !bytes.Equal(response.body, job.Response) {
			return false
		}
		if i%64 == 0 {
			runtime.Gosched() // for the goroutines that generated code starts
		}
	}
	return true
}
