package suites

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

const (
	fibInlineRow = "fib, inline"
	// multiplexedStreamCount is the number of streams on a connection, in the cases that multiplex.
	multiplexedStreamCount = 32
	// http2RoundCount is the number of rounds for each restart in a full run.
	http2RoundCount = 7
)

// An http2Case is one table of HTTP/2 servers.
type http2Case struct {
	subject      string // the part of the title that describes the request
	app          string // see servers.FormatHTTP2Name
	exchange     load.HTTP2Exchange
	useTLS       bool
	checkTargets func(*report.Table)
}

func runHTTP2Suite(s *harness.Session) (err error) {
	defer s.OverrideRounds(http2RoundCount)()
	for _, useTLS := range []bool{false, true} {
		for index, c := range listHTTP2Cases() {
			if s.Quick && useTLS == (index%2 == 0) { // a quick run alternates between cleartext and TLS
				continue
			}
			c.useTLS = useTLS
			title := formatHTTP2Title("server", c.subject, c.exchange.StreamCount, useTLS)
			err = errors.Join(err, s.RunTable(title, func(t *report.Table) error { return c.measure(s, t) }))
		}
	}
	return errors.Join(err, runHTTP2IdleTable(s), runHTTP2ClientTables(s))
}

func formatHTTP2Title(side, subject string, streamCount int, useTLS bool) string {
	streams := fmt.Sprint(streamCount, " streams")
	if streamCount == 1 {
		streams = "1 stream"
	}
	return fmt.Sprintf("%s, %s, %s, %s", side, subject, streams, formatTransport(useTLS))
}

func formatTransport(useTLS bool) string {
	if useTLS {
		return "TLS"
	}
	return "cleartext"
}

func selectScheme(useTLS bool) string {
	if useTLS {
		return "https"
	}
	return "http"
}

func listHTTP2Cases() []http2Case {
	smallSize, largeSizes := servers.BodySizes[0], servers.BodySizes[1:]
	multiplexed := newDownloadCase(smallSize, multiplexedStreamCount, func(t *report.Table) {
		t.CheckRatioAtMost(harness.CPUColumn, httpHandlerRow, 0.1, stdHTTPRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibInlineRow)
		t.CheckBelow(harness.AllocsColumn, nativeRow, 0.01)
	})
	// hpack allocates a string for each new literal.
	distinctPaths := newDownloadCase(smallSize, multiplexedStreamCount, func(t *report.Table) {
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibInlineRow)
	})
	distinctPaths.subject += ", distinct paths"
	distinctPaths.exchange.VariesPath = true
	cases := []http2Case{multiplexed, distinctPaths, newDownloadCase(smallSize, 1, func(t *report.Table) {
		t.CheckRatioAtMost(harness.CPUColumn, httpHandlerRow, 1.0/3, stdHTTPRow)
	})}
	for _, size := range largeSizes {
		cases = append(cases, newDownloadCase(size, multiplexedStreamCount, checkNoBaselineIsAhead), newDownloadCase(size, 1, checkNoBaselineIsAhead), newUploadCase(size))
	}
	return append(cases, newGRPCCase())
}

// checkNoBaselineIsAhead compares each of Baton's APIs with the baselines that have the same kind of API.
func checkNoBaselineIsAhead(t *report.Table) {
	t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibRow)
	t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibInlineRow)
	t.CheckRatioAtMost(harness.CPUColumn, httpHandlerRow, 1, stdHTTPRow)
}

func newAPIRequest(method string) *http.Request {
	u, _ := url.Parse("//api.example.com" + servers.APIPath) // it is valid
	return &http.Request{Method: method, URL: u, Header: servers.NewAPIHeader()}
}

func newDownloadCase(size, streamCount int, checkTargets func(*report.Table)) http2Case {
	return http2Case{
		subject: fmt.Sprintf("%d-byte body", size), app: strconv.Itoa(size), checkTargets: checkTargets,
		exchange: load.HTTP2Exchange{
			Request: newAPIRequest(http.MethodGet), StreamCount: streamCount,
			Expected: load.HTTPExpectation{Status: http.StatusOK, Body: servers.NewBody(size)},
		},
	}
}

func newUploadCase(size int) http2Case {
	return http2Case{
		subject: fmt.Sprintf("%d-byte upload", size), app: servers.UploadApp, checkTargets: checkNoBaselineIsAhead,
		exchange: load.HTTP2Exchange{
			Request: newAPIRequest(http.MethodPut), Body: servers.NewBody(size), StreamCount: multiplexedStreamCount,
			Expected: load.HTTPExpectation{Status: http.StatusOK, Body: []byte(strconv.Itoa(size))},
		},
	}
}

// newGRPCCase sends the header fields that grpc-go sends.
func newGRPCCase() http2Case {
	message, _ := proto.Marshal(wrapperspb.String(servers.Greeting)) // it is valid UTF-8
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Host: "api.example.com", Path: servers.GRPCProcedure},
		Header: http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {"grpc-go/1.86.0"}},
	}
	return http2Case{
		subject: "unary gRPC call through connect-go", app: servers.GRPCApp,
		exchange: load.HTTP2Exchange{
			Request: request, Body: body, StreamCount: multiplexedStreamCount, IndexesPath: true,
			Expected: load.HTTPExpectation{Status: http.StatusOK, Body: body}, ExpectedTrailer: [2]string{"grpc-status", "0"},
		},
		checkTargets: func(t *report.Table) { t.CheckRatioAtMost(harness.CPUColumn, httpHandlerRow, 0.5, stdHTTPRow) },
	}
}

func listHTTP2Implementations(app string, useTLS bool) []harness.Implementation {
	implementations := []harness.Implementation{
		{Label: nativeRow, Server: servers.FormatHTTP2Name(app, "native", useTLS)},
		{Label: httpHandlerRow, Server: servers.FormatHTTP2Name(app, "handler", useTLS)},
		{Label: fibRow, Server: servers.FormatHTTP2Name(app, "fib", useTLS)},
		{Label: fibInlineRow, Server: servers.FormatHTTP2Name(app, "fib/inline", useTLS)},
		{Label: stdHTTPRow, Server: servers.FormatHTTP2Name(app, "std", useTLS)},
	}
	return slices.DeleteFunc(implementations, func(impl harness.Implementation) bool {
		return app == servers.GRPCApp && impl.Label != httpHandlerRow && impl.Label != stdHTTPRow
	})
}

// selectInFlight returns the number of concurrent requests, which is a multiple of multiplexedStreamCount.
func (c http2Case) selectInFlight(s *harness.Session) int {
	if max(len(c.exchange.Body), len(c.exchange.Expected.Body)) > servers.MaxSocketBufferBytes {
		return s.SelectUnlessQuick(64, multiplexedStreamCount)
	}
	return s.SelectUnlessQuick(512, multiplexedStreamCount)
}

func (c http2Case) measure(s *harness.Session, t *report.Table) error {
	target := load.Target{HTTP2: &c.exchange}
	c.exchange.Request.URL.Scheme = selectScheme(c.useTLS)
	if c.useTLS {
		target.TLS = &tls.Config{InsecureSkipVerify: true} // each child process generates a self-signed certificate
	}
	inFlight := c.selectInFlight(s)
	connCount := inFlight / c.exchange.StreamCount
	err := s.RunPerRestart(listHTTP2Implementations(c.app, c.useTLS), "tcp", func(instances []harness.Instance) error {
		return s.MeasureRequestCost(t, instances, load.Workload{InFlight: inFlight}, connCount, func(inst harness.Instance) load.Target {
			target.Addr = inst.Addr
			return target
		})
	})
	c.checkTargets(t)
	t.AddNote("%d requests are in flight.", inFlight)
	return err
}
