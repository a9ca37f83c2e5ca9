package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestFetchRequestsConcurrentlyAndDecodesJSON(t *testing.T) {
	const requestCount = 50
	var arrived sync.WaitGroup
	arrived.Add(requestCount)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/invalid" {
			fmt.Fprint(w, "{")
			return
		}
		arrived.Done()
		arrived.Wait() // respond only when all requests are in flight
		fmt.Fprintf(w, `{"n": [ %s ], "other": 0}`, r.URL.Path[1:])
	}))
	defer server.Close()
	args := []string{"-field", "n", "-timeout", testbed.DefaultTimeout.String(), server.URL + "/invalid", "nowhere"}
	for i := range requestCount {
		args = append(args, server.URL+"/"+strconv.Itoa(i))
	}
	output, err := exec.Command(testbed.BuildProgram(t), args...).CombinedOutput()
	if err == nil || strings.Count(string(output), ", n = [") != requestCount {
		t.Fatalf("exit error = %v; expected a failure and %d decoded responses in:\n%s", err, requestCount, output)
	}
	for _, expected := range []string{"/7: 200, 24 bytes, n = [7]\n", "/invalid: 200, 1 bytes of invalid JSON", "nowhere: httpclient: the URL must use http or https"} {
		if !strings.Contains(string(output), expected) {
			t.Errorf("expected %q in the output:\n%s", expected, output)
		}
	}
}
