package suites

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

const (
	ringFloorRow  = "io_uring floor"
	plainCallsRow = "Baton, native, plain calls"

	steadyConnCount = 512
	pipelineDepth   = 16
	// serviceConnCount is also the number of uwsgi requests in flight.
	serviceConnCount = 64
)

// An h2loadCase is one table of servers under load from h2load.
type h2loadCase struct {
	title            string
	implementations  []harness.Implementation
	path             string
	bodyBytes        int
	connCount, depth int
	useTLS           bool
	affinity         cpuAffinity
	targets          []cpuTarget
}

// A cpuTarget requires that the CPU time of row is at most maxRatio times that of baseline.
type cpuTarget struct {
	row      string
	maxRatio float64
	baseline string
}

func checkCPUTargets(t *report.Table, targets []cpuTarget) {
	for _, target := range targets {
		t.CheckRatioAtMost(harness.CPUColumn, target.row, target.maxRatio, target.baseline)
	}
	if ratio, ok := t.Ratio(harness.CPUColumn, nativeRow, plainCallsRow); ok {
		t.AddNote("%s: %s is %.2fx the same with plain calls.", harness.CPUColumn, nativeRow, ratio)
	}
}

func runSteadySuite(s *harness.Session) (err error) {
	for _, c := range append(listSmallResponseCases(s), listServiceCases(s)...) {
		err = errors.Join(err, s.RunTable(c.title, func(t *report.Table) error { return c.measure(s, t) }))
	}
	for _, network := range networks {
		err = errors.Join(err, runSteadyUWSGITable(s, network))
	}
	return err
}

func newRingFloor(server string) harness.Implementation {
	return harness.Implementation{Label: ringFloorRow, Server: server, Probe: servers.ProbeRing}
}

// addPlainCallsRow inserts a copy of the row nativeRow that does not use io_uring.
func addPlainCallsRow(implementations []harness.Implementation) []harness.Implementation {
	i := slices.Index(harness.ListLabels(implementations), nativeRow)
	return slices.Insert(implementations, i+1, harness.Implementation{Label: plainCallsRow, Server: implementations[i].Server, Env: []string{"BATON_IO_URING=off"}})
}

func listSmallResponseCases(s *harness.Session) []h2loadCase {
	size := len(servers.Greeting)
	listFloors := func(prefix string) []harness.Implementation {
		return []harness.Implementation{
			{Label: syscallOnlyRow, Server: servers.FormatSizedName(prefix+"syscall-only", size)},
			newRingFloor(servers.FormatSizedName(prefix+"ring/syscall-only", size)),
		}
	}
	newCase := func(title string, depth int, implementations []harness.Implementation, targets ...cpuTarget) h2loadCase {
		return h2loadCase{
			title: fmt.Sprintf("%s, %d connections", title, steadyConnCount), implementations: implementations, targets: targets,
			path: "/hello", bodyBytes: size, connCount: s.SelectUnlessQuick(steadyConnCount, 16), depth: depth, affinity: listAffinities(s)[0],
		}
	}
	httpServers := addPlainCallsRow(listHTTPImplementations(size)[1:])
	streamServers := []harness.Implementation{{Label: batonRow, Server: "stream/baton"}, {Label: gnetRow, Server: "stream/gnet"}}
	return []h2loadCase{
		newCase("kept alive", 1, append(listFloors("http/"), httpServers...),
			cpuTarget{nativeRow, 1.1, syscallOnlyRow}, cpuTarget{nativeRow, 0.68, fasthttpRow}, cpuTarget{nativeRow, 0.75, fibRow},
			cpuTarget{nativeRow, 1, hertzRow}, cpuTarget{httpHandlerRow, 0.42, stdHTTPRow}),
		newCase(fmt.Sprint("pipelined by ", pipelineDepth), pipelineDepth, append(listFloors("http/pipelined/"), httpServers...),
			cpuTarget{nativeRow, 0.8, fasthttpRow}, cpuTarget{nativeRow, 1, fibRow},
			cpuTarget{nativeRow, 1, hertzRow}, cpuTarget{httpHandlerRow, 0.17, stdHTTPRow}),
		newCase("net handler that calls Read and Write", 1, append(listFloors("http/"), streamServers...),
			cpuTarget{batonRow, 1.2, syscallOnlyRow}, cpuTarget{batonRow, 1, gnetRow}),
	}
}

func listServiceCases(s *harness.Session) (cases []h2loadCase) {
	response := httptest.NewRecorder()
	servers.NewServiceHandler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, servers.ServicePath, nil))
	for _, affinity := range []cpuAffinity{listAffinities(s)[0], {"unpinned", s.AllCores, s.AllCores}} {
		for _, useTLS := range []bool{false, true} {
			prefix := "service/"
			if useTLS {
				prefix += "tls/"
			}
			cases = append(cases, h2loadCase{
				title:           fmt.Sprintf("realistic service, %d connections, %s, %s", serviceConnCount, affinity.name, formatTransport(useTLS)),
				implementations: []harness.Implementation{{Label: httpHandlerRow, Server: prefix + "handler"}, {Label: stdHTTPRow, Server: prefix + "std"}},
				path:            servers.ServicePath, bodyBytes: response.Body.Len(), connCount: s.SelectUnlessQuick(serviceConnCount, 8), depth: 1,
				useTLS: useTLS, affinity: affinity, targets: []cpuTarget{{httpHandlerRow, 0.55, stdHTTPRow}},
			})
		}
	}
	return cases
}

func (c h2loadCase) measure(s *harness.Session, t *report.Table) (err error) {
	if err := harness.NewCommand(load.H2loadProgram).Err; err != nil {
		return s.SkipIfMissing("this table", err)
	}
	newLoad := func(inst harness.Instance) load.H2load {
		return load.H2load{URL: selectScheme(c.useTLS) + "://" + inst.Addr.String() + c.path, ConnCount: c.connCount, Depth: c.depth, BodyBytes: c.bodyBytes}
	}
	for i := 0; i < s.RestartCount() && err == nil; i++ {
		err = s.WithServers(c.implementations, "tcp", c.affinity.server, func(instances []harness.Instance) error {
			return s.MeasureH2load(t, instances, newLoad, c.affinity.generator)
		})
	}
	checkCPUTargets(t, c.targets)
	return err
}

// runSteadyUWSGITable uses the harness's generator, because no standard one implements uwsgi.
func runSteadyUWSGITable(s *harness.Session, network string) error {
	implementations := addPlainCallsRow([]harness.Implementation{
		{Label: syscallOnlyRow, Server: "uwsgi/syscall-only"},
		newRingFloor("uwsgi/ring/syscall-only"),
		{Label: nativeRow, Server: "uwsgi/native"},
		{Label: httpHandlerRow, Server: "uwsgi/handler"},
		{Label: uwsgiCoreRow, Command: newUWSGICommand},
	})
	return s.RunTable(fmt.Sprintf("uwsgi, %d in flight, %s", serviceConnCount, network), func(t *report.Table) error {
		request, err := encodeNginxRequest()
		if err != nil {
			return err
		}
		target := harness.NewSingleRequestTarget(&load.Exchange{Request: request, Response: []byte(servers.UWSGIResponse)})
		defer s.OverrideRounds(7)()
		err = s.RunPerRestart(implementations, network, func(instances []harness.Instance) error {
			return s.MeasureRequestCost(t, instances, load.Workload{InFlight: serviceConnCount}, 0, target)
		})
		checkCPUTargets(t, []cpuTarget{{nativeRow, maxUWSGIFloorRatios[network], syscallOnlyRow}, {nativeRow, 1, uwsgiCoreRow}, {httpHandlerRow, 1.6, syscallOnlyRow}})
		return err
	})
}
