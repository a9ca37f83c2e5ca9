package suites

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

func runHTTP2ClientTables(s *harness.Session) (err error) {
	for _, useTLS := range []bool{false, true} {
		for _, size := range servers.BodySizes {
			title := formatHTTP2Title("client", fmt.Sprintf("%d-byte body", size), multiplexedStreamCount, useTLS)
			err = errors.Join(err, s.RunTable(title, func(t *report.Table) error {
				err := measureHTTP2Clients(s, t, size, useTLS)
				maxRatio := 1.0
				if size == servers.BodySizes[0] {
					maxRatio = 1.0 / 3
				}
				t.CheckRatioAtMost(harness.CPUColumn, roundTripRow, maxRatio, stdHTTPRow)
				t.CheckRatioAtMost(harness.CPUColumn, sendRow, maxRatio, stdHTTPRow)
				return err
			}))
		}
	}
	return err
}

// measureHTTP2Clients uses fib as the server, so that the results do not depend on Baton's.
func measureHTTP2Clients(s *harness.Session, t *report.Table, size int, useTLS bool) error {
	backend := harness.Implementation{Server: servers.FormatHTTP2Name(strconv.Itoa(size), "fib", useTLS)}
	return s.WithBackend(backend, "tcp", servers.BackendEnvVar, s.GeneratorCore, func() error {
		call := servers.Call{URL: selectScheme(useTLS) + "://" + os.Getenv(servers.BackendEnvVar) + servers.APIPath, InFlight: multiplexedStreamCount, DownloadSize: size}
		if err := os.Setenv(servers.CallEnvVar, call.String()); err != nil {
			return err
		}
		return s.MeasureClientCost(t, []harness.Implementation{
			{Label: sendRow, Server: "caller/http2/send"}, {Label: roundTripRow, Server: "caller/http2/roundtrip"},
			{Label: stdHTTPRow, Server: "caller/http2/std"},
		})
	})
}
