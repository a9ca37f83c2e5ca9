package suites

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/internal/uwsgiwire"
)

const uwsgiBatchSize = 400

var networks = []string{"unix", "tcp"}

// maxUWSGIFloorRatios is the target, by network, for the CPU time of a native handler over the floor's.
var maxUWSGIFloorRatios = map[string]float64{"unix": 1.2, "tcp": 1.3}

// nginxVars is what nginx sends for a request from curl.
var nginxVars = []string{
	"QUERY_STRING", "", "REQUEST_METHOD", "GET", "CONTENT_TYPE", "", "CONTENT_LENGTH", "",
	"REQUEST_URI", "/hello", "PATH_INFO", "/hello", "DOCUMENT_ROOT", "/usr/share/nginx/html",
	"SERVER_PROTOCOL", "HTTP/1.1", "REQUEST_SCHEME", "http", "REMOTE_ADDR", "127.0.0.1", "REMOTE_PORT", "51234",
	"SERVER_PORT", "80", "SERVER_NAME", "localhost",
	"HTTP_HOST", "localhost", "HTTP_USER_AGENT", "curl/7.88.1", "HTTP_ACCEPT", "*/*",
}

// encodeNginxRequest returns nginxVars as a uwsgi packet. overrides holds pairs of a name and its
// replacement value.
func encodeNginxRequest(overrides ...string) ([]byte, error) {
	request := uwsgiwire.AppendHeader(nil, uwsgiwire.Request)
	for pair := range slices.Chunk(nginxVars, 2) {
		value := pair[1]
		if i := slices.Index(overrides, pair[0]); i >= 0 {
			value = overrides[i+1]
		}
		request = uwsgiwire.AppendVar(request, pair[0], value)
	}
	return request, uwsgiwire.SetBlockSize(request)
}

func runUWSGISuite(s *harness.Session) error {
	request, err := encodeNginxRequest()
	if err != nil {
		return err
	}
	e := &load.Exchange{Request: request, Response: []byte(servers.UWSGIResponse)}
	for _, runTables := range []func(*harness.Session, string, *load.Exchange) error{runUWSGISaturatedTable, runUWSGIBurstTable, runUWSGIBlockingTables, runUWSGILowLoadTables, runUWSGIBackendTables} {
		for _, network := range networks {
			if err := runTables(s, network, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// newUWSGICommand returns a uWSGI that responds from its internal router, so that no language runtime is
// involved.
func newUWSGICommand(addr net.Addr) *exec.Cmd {
	return exec.Command("uwsgi", "--socket", addr.String(), "--listen", "1024", "--disable-logging",
		"--route-run", "send:"+servers.UWSGIResponse, "--route-run", "break:")
}

func runUWSGISaturatedTable(s *harness.Session, network string, e *load.Exchange) error {
	implementations := []harness.Implementation{
		{Label: syscallOnlyRow, Server: "uwsgi/syscall-only"},
		{Label: nativeRow, Server: "uwsgi/native"},
		{Label: httpHandlerRow, Server: "uwsgi/handler"},
		{Label: httpHandlerRow + ", WithTimeout", Server: "uwsgi/handler/done"},
		{Label: uwsgiCoreRow, Command: newUWSGICommand},
		{Label: gnetRow, Server: "uwsgi/gnet"},
		{Label: stdNetRow, Server: "uwsgi/std"},
	}
	if network == "unix" {
		implementations = slices.Insert(implementations, 1, harness.Implementation{Label: syscallOnlyRow + " with the guard's peek", Server: "uwsgi/guarded/syscall-only"})
	}
	return s.RunTable("saturated, one core, "+network, func(t *report.Table) error {
		err := s.RunPerRestart(implementations, network, func(instances []harness.Instance) error {
			return s.MeasureSaturated(t, instances, harness.NewConnPerRequestSpec(e, uwsgiBatchSize))
		})
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, maxUWSGIFloorRatios[network], syscallOnlyRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 0.5, stdNetRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, uwsgiCoreRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, gnetRow)
		t.CheckBelow(harness.AllocsColumn, nativeRow, 0.01)
		t.CheckRatioAtMost(harness.CPUColumn, httpHandlerRow, 1.6, syscallOnlyRow)
		return err
	})
}

// runUWSGIBurstTable measures a burst after an idle period, which also has to wake the Go runtime's sysmon
// thread. It has no target.
func runUWSGIBurstTable(s *harness.Session, network string, e *load.Exchange) error {
	implementations := append([]harness.Implementation{{Label: syscallOnlyRow, Server: "uwsgi/syscall-only"}}, listNativeAndStd("")...)
	return s.RunTable("a burst after silence, one core, "+network, func(t *report.Table) error {
		return s.WithServers(implementations, network, s.ServerCore, func(instances []harness.Instance) error {
			spec := harness.NewConnPerRequestSpec(e, uwsgiBatchSize)
			spec.Delay = s.SelectUnlessQuick(150*time.Millisecond, 0)
			defer s.OverrideRounds(s.SelectByMode(12, 3, 2))()
			return s.MeasureSaturated(t, instances, spec)
		})
	})
}

func listNativeAndStd(variant string) []harness.Implementation {
	return []harness.Implementation{{Label: nativeRow, Server: "uwsgi/native" + variant}, {Label: stdNetRow, Server: "uwsgi/std" + variant}}
}

// A cpuAffinity assigns cores to the server and the generator.
type cpuAffinity struct {
	name              string
	server, generator []int
}

func listAffinities(s *harness.Session) []cpuAffinity {
	return []cpuAffinity{{"one P", s.ServerCore, s.GeneratorCore}, {"two Ps", s.BothCores, s.BothCores}}
}

func runUWSGIBlockingTables(s *harness.Session, network string, e *load.Exchange) (err error) {
	for _, affinity := range listAffinities(s) {
		err = errors.Join(err, s.RunTable(fmt.Sprintf("handler blocks 1 ms, 1,000 in flight, %s, %s", affinity.name, network), func(t *report.Table) error {
			err := s.WithServers(listNativeAndStd("/sleep"), network, affinity.server, func(instances []harness.Instance) error {
				return s.MeasureWorkload(t, instances, load.Workload{InFlight: 1000}, 0, harness.NewSingleRequestTarget(e), affinity.generator)
			})
			t.CheckRatioAtLeast(harness.ThroughputColumn, nativeRow, 1, stdNetRow)
			t.CheckRatioAtMost(harness.P99Column, nativeRow, 1, stdNetRow)
			return err
		}))
	}
	// With one P, the generator above is slower than either server and limits the throughput. A queued batch
	// avoids that.
	return errors.Join(err, s.RunTable("handler blocks 1 ms, 1,000 queued at once, one P, "+network, func(t *report.Table) error {
		spec := harness.NewConnPerRequestSpec(e, 1000)
		spec.RecordsThroughput = true
		err := s.RunPerRestart(listNativeAndStd("/sleep"), network, func(instances []harness.Instance) error { return s.MeasureSaturated(t, instances, spec) })
		t.CheckRatioAtLeast(harness.ThroughputColumn, nativeRow, 1, stdNetRow)
		return err
	}))
}

func runUWSGILowLoadTables(s *harness.Session, network string, e *load.Exchange) error {
	runLowLoadTable := func(title string, workload func(standard harness.Instance) (load.Workload, error)) error {
		return s.RunTable(title+", two Ps, "+network, func(t *report.Table) error {
			err := s.WithServers(listNativeAndStd(""), network, s.BothCores, func(instances []harness.Instance) error {
				f, err := workload(instances[len(instances)-1])
				if err != nil {
					return err
				}
				return s.MeasureWorkload(t, instances, f, 0, harness.NewSingleRequestTarget(e), s.BothCores)
			})
			t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, stdNetRow)
			t.CheckRatioAtMost(harness.P99Column, nativeRow, 1, stdNetRow)
			return err
		})
	}
	return errors.Join(
		runLowLoadTable("one request at a time", func(harness.Instance) (load.Workload, error) { return load.Workload{InFlight: 1}, nil }),
		runLowLoadTable("a tenth of saturation", func(standard harness.Instance) (load.Workload, error) {
			peak, err := s.MeasureMinThroughput([]harness.Instance{standard}, 64, harness.NewSingleRequestTarget(e), s.BothCores)
			return load.Workload{InFlight: 1000, Rate: peak / 10}, err
		}))
}

// runUWSGIBackendTables measures how the leader shares a P with goroutines that wait in the runtime's
// netpoller. It has no target.
func runUWSGIBackendTables(s *harness.Session, network string, e *load.Exchange) (err error) {
	if network != "unix" {
		return nil
	}
	for _, affinity := range listAffinities(s) {
		err = errors.Join(err, s.RunTable("handler calls a backend, 64 in flight, "+affinity.name, func(t *report.Table) error {
			return s.WithBackend(harness.Implementation{Server: "echo/std"}, "unix", servers.BackendEnvVar, affinity.generator, func() error {
				return s.WithServers(listNativeAndStd("/backend"), network, affinity.server, func(instances []harness.Instance) error {
					return s.MeasureWorkload(t, instances, load.Workload{InFlight: 64}, 0, harness.NewSingleRequestTarget(e), affinity.generator)
				})
			})
		}))
	}
	return err
}
