package load

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// H2loadProgram is nghttp2's load generator.
const H2loadProgram = "h2load"

// An H2load is a closed loop of HTTP/1.1 GET requests that H2loadProgram sends from one thread.
type H2load struct {
	URL       string
	ConnCount int
	Depth     int // the number of pipelined requests on each connection
	BodyBytes int // the expected size of each response body
}

// Run sends requestCount requests on new connections, and returns the time that they took. It fails unless
// each response has a 2xx status, and the bodies have the expected total size.
func (h H2load) Run(ctx context.Context, requestCount int) (time.Duration, error) {
	cmd := exec.CommandContext(ctx, H2loadProgram, "--h1", "--connection-inactivity-timeout", "10",
		"-c", strconv.Itoa(h.ConnCount), "-m", strconv.Itoa(h.Depth), "-n", strconv.Itoa(requestCount), h.URL)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("%v: %w\n%s", cmd.Args, err, output)
	}
	match := h2loadSummary.FindStringSubmatch(string(output))
	if match == nil {
		return 0, fmt.Errorf("%v printed no summary:\n%s", cmd.Args, output)
	}
	expectedCount, expectedBytes := strconv.Itoa(requestCount), strconv.FormatInt(int64(requestCount)*int64(h.BodyBytes), 10)
	if match[2] != expectedCount || match[3] != expectedCount || match[4] != expectedBytes {
		return 0, fmt.Errorf("%w: expected %s 2xx responses with %s bytes of data, but h2load reports:\n%s", ErrUnexpectedResponse, expectedCount, expectedBytes, match[0])
	}
	return time.ParseDuration(match[1])
}

var h2loadSummary = regexp.MustCompile(`(?s)finished in (\S+),.* (\d+) succeeded,.*status codes: (\d+) 2xx.*\((\d+)\) data`)
