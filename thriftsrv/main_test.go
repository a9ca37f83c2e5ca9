package thriftsrv_test

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
)

func TestMain(m *testing.M) {
	// Goroutines that are never joined read this global, so a process can set it only once.
	flag.DurationVar(&thrift.ServerConnectivityCheckInterval, "connectivity", thrift.ServerConnectivityCheckInterval,
		"thrift.ServerConnectivityCheckInterval")
	m.Run()
}

// runWithCheckInterval runs tests in a child process with a different thrift.ServerConnectivityCheckInterval.
func runWithCheckInterval(t *testing.T, interval string, tests ...string) {
	t.Helper()
	var timeout time.Duration // zero for no limit
	if deadline, ok := t.Deadline(); ok {
		timeout = time.Until(deadline)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-connectivity="+interval,
		"-test.v", "-test.timeout="+timeout.String(), "-test.run=^("+strings.Join(tests, "|")+")$")
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out := runCommand(t, cmd)
	for _, name := range tests {
		if !strings.Contains(out, "--- PASS: "+name+" ") {
			t.Errorf("%s did not run", name)
		}
	}
}

func TestConnectivityCheckDisabled(t *testing.T) {
	runWithCheckInterval(t, "0", "TestDisconnectCancelsContext", "TestMethodReturnCancelsContext", "TestDisconnectDoesNotCancelOneway",
		"TestMethodMayRetainArgumentsAndContext", "TestCloseCancelsRunningCall", "TestShutdownDrainsRunningCall",
		"TestDisconnectCancelsContextWithQueueingMiddleware", "TestDisconnectDoesNotCancelOnewayWithSheddingMiddleware")
}

// With this interval, the check's goroutine uses the transport concurrently with later calls.
func TestConnectivityCheckInterval1us(t *testing.T) {
	runWithCheckInterval(t, "1us", "TestServerRepliesToPipelinedCallsInOrder", "TestClientSupportsConcurrentCalls", "TestShutdownDrainsRunningCall")
}
