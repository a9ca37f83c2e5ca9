package load

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

func startStubServer(t *testing.T, network, response string) net.Addr {
	t.Helper()
	return testbed.StartStubServer(t, network, func(c testbed.Conn) {
		_, _ = c.Read(make([]byte, 16))
		_, _ = io.WriteString(c, response)
	})
}

func TestBatchAndWorkloadRequireExactResponse(t *testing.T) {
	e := &Exchange{Request: []byte("request"), Response: []byte("valid")}
	testbed.RunForEachNetwork(t, func(t *testing.T, network string) {
		for _, response := range []string{"valid", "other", "vali", "valid!", ""} {
			addr := startStubServer(t, network, response)
			batch, err := QueueBatch(addr, e, 5)
			testbed.RequireNoError(t, err)
			batchErr := batch.Collect()
			batch.Close()
			result, err := Workload{InFlight: 2, Duration: 5 * time.Millisecond}.Run(t.Context(), Target{Addr: addr, Request: e.Request, NewValidator: NewExactValidatorFactory(e.Response, true)})
			testbed.RequireNoError(t, err)
			if (result.Valid > 0) != (response == "valid") {
				t.Errorf("response %q: Valid = %d", response, result.Valid)
			}
			for _, err := range []error{batchErr, result.Err()} {
				if (err != nil) != (response != "valid") {
					t.Errorf("response %q: error = %v", response, err)
				}
			}
		}
	})
}
