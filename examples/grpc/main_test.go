package main

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/baton/baton/examples/grpc/calculatorpb"
	"github.com/baton/baton/internal/testbed"
)

func newGRPCClient(httpClient *http.Client, url string) calculatorpb.CalculatorClient {
	return calculatorpb.NewCalculatorClient(connect.NewClient(connecthttp.NewTransport(httpClient, url, connecthttp.WithGRPC())))
}

func expectNumber(t *testing.T, receive func() (*calculatorpb.Number, error), expected int64) {
	t.Helper()
	n, err := receive()
	if err != nil || n.Value != expected {
		t.Fatalf("received %v with error %v; expected %d", n, err, expected)
	}
}

func expectEndOfStream(t *testing.T, receive func() (*calculatorpb.Number, error)) {
	t.Helper()
	n, err := receive()
	if !errors.Is(err, io.EOF) {
		t.Fatalf("received %v with error %v; expected io.EOF", n, err)
	}
}

func expectOutOfRange(t *testing.T, err error) {
	t.Helper()
	if connect.CodeOf(err) != connect.CodeOutOfRange {
		t.Fatalf("the error is %v; expected the code out_of_range", err)
	}
}

func checkGRPC(t *testing.T, client calculatorpb.CalculatorClient) {
	t.Helper()
	ctx := t.Context()
	expectNumber(t, func() (*calculatorpb.Number, error) { return client.Negate(ctx, &calculatorpb.Number{Value: 7}) }, -7)
	_, err := client.Negate(ctx, &calculatorpb.Number{Value: math.MinInt64})
	expectOutOfRange(t, err)

	count, err := client.CountTo(ctx, &calculatorpb.Number{Value: 2})
	testbed.RequireNoError(t, err)
	expectNumber(t, count.Receive, 1)
	expectNumber(t, count.Receive, 2)
	expectEndOfStream(t, count.Receive)

	expectNumber(t, startSum(ctx, t, client, 5, -2, 4).CloseAndReceive, 7)
	_, err = startSum(ctx, t, client, math.MaxInt64, 1).CloseAndReceive()
	expectOutOfRange(t, err)

	totals, err := client.Accumulate(ctx)
	testbed.RequireNoError(t, err)
	for _, expected := range []int64{10, 20, 30} {
		testbed.RequireNoError(t, totals.Send(&calculatorpb.Number{Value: 10}))
		expectNumber(t, totals.Receive, expected)
	}
	testbed.RequireNoError(t, totals.CloseSend())
	expectEndOfStream(t, totals.Receive)
}

func startSum(ctx context.Context, t *testing.T, client calculatorpb.CalculatorClient, values ...int64) calculatorpb.CalculatorSumClientStream {
	t.Helper()
	stream, err := client.Sum(ctx)
	testbed.RequireNoError(t, err)
	for _, value := range values {
		testbed.RequireNoError(t, stream.Send(&calculatorpb.Number{Value: value}))
	}
	return stream
}

func checkREST(t *testing.T, client *http.Client, url string) {
	t.Helper()
	for value, expected := range map[string]struct {
		status int
		text   string
	}{
		"7":                    {http.StatusOK, `{"value": -7}`},
		"seven":                {http.StatusBadRequest, `value "seven" is not an int64`},
		"-9223372036854775808": {http.StatusBadRequest, "overflows"},
	} {
		response, err := client.Get(url + "/negate/" + value)
		testbed.RequireNoError(t, err)
		body, err := io.ReadAll(response.Body)
		testbed.RequireNoError(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != expected.status || !strings.Contains(string(body), expected.text) {
			t.Errorf("the response for %s is %d %q; expected %v", value, response.StatusCode, body, expected)
		}
	}
}

func TestProgramServesGRPCAndRESTOnOnePort(t *testing.T) {
	t.Parallel()
	program := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-http", "127.0.0.1:0"))
	addr := program.Output.WaitForMatch(t, `listening addr=(\S+)\n`)
	checkHTTP2 := func(t *testing.T, url string) {
		t.Helper()
		client := testbed.NewHTTP2Client(t, nil)
		checkGRPC(t, newGRPCClient(client, url))
		checkREST(t, client, url)
	}
	t.Run("HTTP/1.1", func(t *testing.T) {
		client := &http.Client{Timeout: testbed.DefaultTimeout}
		defer client.CloseIdleConnections()
		checkREST(t, client, "http://"+addr)
	})
	t.Run("HTTP/2", func(t *testing.T) { checkHTTP2(t, "http://"+addr) })
	for _, front := range []testbed.FrontEnd{testbed.DebianNginx, testbed.CurrentNginx} {
		t.Run(string(front), func(t *testing.T) { checkHTTP2(t, front.StartGRPC(t, "nginx.conf", addr).URL) })
	}

	testbed.RequireNoError(t, program.Signal(os.Interrupt))
	testbed.Receive(t, program.Done, "the process to exit")
	testbed.RequireNoError(t, program.Err)
}

func TestClientStreamsMayPauseLongerThanBodyTimeout(t *testing.T) {
	t.Parallel()
	server := newServer()
	server.BodyTimeout = 20 * time.Millisecond
	addr := testbed.ServeHTTP(t, "tcp", server)
	client := newGRPCClient(testbed.NewHTTP2Client(t, nil), "http://"+addr.String())
	sum := startSum(t.Context(), t, client, 1)
	totals, err := client.Accumulate(t.Context())
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, totals.SendHeaders())

	time.Sleep(10 * server.BodyTimeout) // the pause under test

	testbed.RequireNoError(t, sum.Send(&calculatorpb.Number{Value: 2}))
	expectNumber(t, sum.CloseAndReceive, 3)
	testbed.RequireNoError(t, totals.Send(&calculatorpb.Number{Value: 2}))
	expectNumber(t, totals.Receive, 2)
	testbed.RequireNoError(t, totals.Close())
}
