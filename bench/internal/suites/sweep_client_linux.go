package suites

import (
	"fmt"
	"os"
	"strings"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// A clientCase is a sweep case that measures a client.
type clientCase struct {
	title, backend string
	servers.Call
}

func listClientCases() []clientCase {
	const app, secureApp = "app/native", "app/tls/native"
	thrift := servers.ThriftSettings[0].FormatServerName("http/baton")
	return []clientCase{
		{"client, one at a time", app, servers.Call{URL: "http://%s/get?13", InFlight: 1, DownloadSize: 13}},
		{"client, 3 KB up", app, servers.Call{URL: "http://%s/put", InFlight: 32, UploadSize: 3000}},
		{"client, 300 KB up", app, servers.Call{URL: "http://%s/put", InFlight: 8, UploadSize: 300_000}},
		{"client, 3 MB down", app, servers.Call{URL: "http://%s/get?3000000", InFlight: 4, DownloadSize: 3_000_000}},
		{"client, TLS", secureApp, servers.Call{URL: "https://%s/get?13", InFlight: 32, DownloadSize: 13}},
		{"client, TLS, 3 MB down", secureApp, servers.Call{URL: "https://%s/get?3000000", InFlight: 4, DownloadSize: 3_000_000}},
		{"Thrift client, small call", thrift, servers.Call{URL: "http://%s/", InFlight: 32, DownloadSize: 1}},
		{"Thrift client, 200-entry reply", thrift, servers.Call{URL: "http://%s/", InFlight: 32, DownloadSize: 200}},
	}
}

func (c clientCase) measure(s *harness.Session, t *report.Table) error {
	implementations := []harness.Implementation{{Label: batonRow, Server: "caller/baton"}, {Label: stdHTTPRow, Server: "caller/std"}, {Label: fasthttpRow, Server: "caller/fasthttp"}}
	if strings.HasPrefix(c.backend, "thrift/") {
		implementations = []harness.Implementation{{Label: batonRow, Server: "caller/thrift/baton"}, {Label: apacheRow, Server: "caller/thrift/apache"}}
	}
	return s.WithBackend(harness.Implementation{Server: c.backend}, "tcp", servers.BackendEnvVar, s.GeneratorCore, func() error {
		c.URL = fmt.Sprintf(c.URL, os.Getenv(servers.BackendEnvVar))
		if err := os.Setenv(servers.CallEnvVar, c.String()); err != nil {
			return err
		}
		return s.MeasureSelfDriven(t, implementations)
	})
}
