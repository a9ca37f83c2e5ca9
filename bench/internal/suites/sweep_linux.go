package suites

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// A sweepCase is a workload that no implementation was tuned for.
type sweepCase struct {
	title                      string
	path                       string
	uploadBytes, downloadBytes int // body sizes, for /put and /get
	headerCount                int
	connCount, inFlight        int
	pipelineDepth              int // the requests in each write, over HTTP/1.1
	streamCount                int // on each connection; above 0, it selects HTTP/2
	rate                       float64
	twoPs, closesConn          bool
	route                      sweepRoute
}

type sweepRoute uint8

const (
	routeHTTP sweepRoute = iota
	routeTLS
	routeUWSGI
	routeNginx
)

const (
	mebibyte        = 1 << 20
	servedFileBytes = 4 * mebibyte
	stdUWSGIRow     = "a goroutine for each connection"
	maxCPURatio     = 1.05
	maxP99Ratio     = 1.2
	sweepRoundCount = 9
	// minBulkUploadBytes is the body size from which fib gets its larger read buffer, and Hertz streams.
	minBulkUploadBytes = 16 << 10
)

func listSweepCases(s *harness.Session) []sweepCase {
	maxBodyBytes := s.SelectUnlessQuick(100*mebibyte, 2*mebibyte)
	return []sweepCase{
		{title: "1 connection", connCount: 1},
		{title: "100 connections"},
		{title: "many connections", connCount: selectMaxConnCount(s), inFlight: 100},
		{title: "a connection for each request", closesConn: true},
		{title: "2,000 requests a second", rate: 2000},
		{title: "two Ps, 1 connection", connCount: 1, twoPs: true},
		{title: "two Ps, 100 connections", twoPs: true},
		{title: "two Ps, 2,000 requests a second", rate: 2000, twoPs: true},
		{title: "200 headers", headerCount: 200},
		{title: "no body", path: "/get"},
		{title: "40 KB down", path: "/get", downloadBytes: 40_000},
		{title: "3 MB down", path: "/get", downloadBytes: 3_000_000, connCount: 4},
		{title: "100 MiB down", path: "/get", downloadBytes: maxBodyBytes, connCount: 1},
		{title: "a file of 4 MiB", path: "/file", connCount: 4},
		{title: "3 KB up", path: "/put", uploadBytes: 3000},
		{title: "300 KB up", path: "/put", uploadBytes: 300_000, connCount: 16},
		{title: "100 MiB up", path: "/put", uploadBytes: maxBodyBytes, connCount: 1},
		{title: "a streamed reply", path: "/stream", connCount: 16},
		{title: "the handler computes", path: "/compute", connCount: 16},
		{title: "the handler computes, two Ps", path: "/compute", connCount: 16, twoPs: true},
		{title: "one handler in 200 computes, two Ps", path: "/mixed", rate: 2000, twoPs: true},
		{title: "the handler sleeps", path: "/sleep", connCount: 200},
		{title: "the handler calls Redis", path: "/redis", connCount: 32},
		{title: "the handler calls Redis, two Ps", path: "/redis", connCount: 32, twoPs: true},
		{title: "the handler calls a service", path: "/service", connCount: 32},
		{title: "TLS", route: routeTLS},
		{title: "TLS, 3 MB down", path: "/get", downloadBytes: 3_000_000, connCount: 4, route: routeTLS},
		{title: "TLS, 300 KB up", path: "/put", uploadBytes: 300_000, connCount: 16, route: routeTLS},
		{title: "TLS, a handshake for each request", closesConn: true, connCount: 4, route: routeTLS},
		{title: "TLS, 1 connection", connCount: 1, route: routeTLS},
		{title: "TLS, 40 KB down", path: "/get", downloadBytes: 40_000, route: routeTLS},
		{title: "pipelined by 2", pipelineDepth: 2},
		{title: "pipelined by 16", pipelineDepth: 16},
		{title: "pipelined by 128", pipelineDepth: 128, connCount: 16},
		{title: "pipelined by 16, 1 connection", pipelineDepth: 16, connCount: 1},
		{title: "pipelined by 16, two Ps", pipelineDepth: 16, twoPs: true},
		{title: "pipelined by 16, 3 KB down", pipelineDepth: 16, path: "/get", downloadBytes: 3000, connCount: 16},
		{title: "pipelined by 16, 40 KB down", pipelineDepth: 16, path: "/get", downloadBytes: 40_000, connCount: 16},
		{title: "pipelined by 16, 300 bytes up", pipelineDepth: 16, path: "/put", uploadBytes: 300, connCount: 16},
		{title: "pipelined by 16, 20 KB up", pipelineDepth: 16, path: "/put", uploadBytes: 20_000, connCount: 16},
		{title: "pipelined by 16, TLS", pipelineDepth: 16, route: routeTLS},
		{title: "HTTP/2, 1 request at a time", streamCount: 1, connCount: 1},
		{title: "HTTP/2, 100 streams on 1 connection", streamCount: 100, connCount: 1},
		{title: "HTTP/2, 4 streams, two Ps", streamCount: 4, twoPs: true},
		{title: "HTTP/2, 2,000 requests a second, TLS", streamCount: 4, connCount: 25, rate: 2000, route: routeTLS},
		{title: "HTTP/2, 40 KB down, TLS", streamCount: 8, connCount: 8, path: "/get", downloadBytes: 40_000, route: routeTLS},
		{title: "HTTP/2, 3 KB up", streamCount: 8, connCount: 8, path: "/put", uploadBytes: 3000},
		{title: "HTTP/2, a streamed reply", streamCount: 4, connCount: 4, path: "/stream"},
		{title: "HTTP/2, the handler sleeps", streamCount: 50, connCount: 4, path: "/sleep"},
		{title: "uwsgi, 200 headers", headerCount: 200, route: routeUWSGI},
		{title: "uwsgi, 300 KB down", path: "/get", downloadBytes: 300_000, connCount: 16, route: routeUWSGI},
		{title: "uwsgi, 300 KB up", path: "/put", uploadBytes: 300_000, connCount: 16, route: routeUWSGI},
		{title: "through nginx", route: routeNginx},
		{title: "through nginx, 300 KB down", path: "/get", downloadBytes: 300_000, connCount: 16, route: routeNginx},
	}
}

// A baselineRatio is the ratio of one Baton row to its best baseline.
type baselineRatio struct {
	name     string
	cpu, p99 float64
}

func runSweepSuite(s *harness.Session) (err error) {
	var ratios []baselineRatio
	for _, c := range listSweepCases(s) {
		err = errors.Join(err, s.RunTable(c.title, func(t *report.Table) error {
			err := c.measure(s, t)
			ratios = compareWithBest(ratios, t, nativeRow, fasthttpRow, fibRow, hertzRow, stdHTTPRow)
			ratios = compareWithBest(ratios, t, httpHandlerRow, stdHTTPRow, stdUWSGIRow)
			return err
		}))
	}
	for _, c := range listPipelinedThriftCases() {
		err = errors.Join(err, s.RunTable(c.formatTitle(), func(t *report.Table) error {
			err := c.measure(s, t)
			ratios = compareWithBest(ratios, t, batonRow, apacheRow)
			return err
		}))
	}
	for _, c := range listClientCases() {
		err = errors.Join(err, s.RunTable(c.title, func(t *report.Table) error {
			err := c.measure(s, t)
			ratios = compareWithBest(ratios, t, batonRow, stdHTTPRow, apacheRow)
			return err
		}))
	}
	return errors.Join(err, runCurveTables(s), s.RunTable("each case over its best rival, the worst first", func(t *report.Table) error {
		slices.SortFunc(ratios, func(a, spec baselineRatio) int { return cmp.Compare(spec.cpu, a.cpu) })
		for _, ratio := range ratios {
			t.Add(ratio.name, "CPU ratio", ratio.cpu)
			if ratio.p99 > 0 {
				t.Add(ratio.name, "p99 ratio", ratio.p99)
			}
		}
		return nil
	}))
}

// compareWithBest checks row against the best of the baselines that have the same API, and appends the
// result to ratios.
func compareWithBest(ratios []baselineRatio, t *report.Table, row string, baselines ...string) []baselineRatio {
	checkColumn := func(column string, maxRatio float64) (ratio float64) {
		var best string
		for _, baseline := range baselines {
			if r, ok := t.Ratio(column, row, baseline); ok && r > ratio {
				ratio, best = r, baseline
			}
		}
		t.CheckRatioAtMost(column, row, maxRatio, best)
		return ratio
	}
	if ratio := (baselineRatio{t.Title + ": " + row, checkColumn(harness.CPUColumn, maxCPURatio), checkColumn(harness.P99Column, maxP99Ratio)}); ratio.cpu > 0 {
		return append(ratios, ratio)
	}
	return ratios
}

func (c sweepCase) listImplementations() []harness.Implementation {
	prefix := "app/"
	switch c.route {
	case routeUWSGI:
		return []harness.Implementation{{Label: httpHandlerRow, Server: "app/uwsgi/handler"}, {Label: stdUWSGIRow, Server: "app/uwsgi/std"}}
	case routeTLS:
		prefix += "tls/"
	default:
	}
	fib, hertz := harness.Implementation{Label: fibRow, Server: prefix + "fib"}, harness.Implementation{Label: hertzRow, Server: prefix + "hertz"}
	if c.uploadBytes >= minBulkUploadBytes {
		fib.Server += "/bulk"
		if c.pipelineDepth == 0 { // Hertz's body stream reads past the body, and loses the next request
			hertz.Server += "/bulk"
		}
	}
	if c.streamCount > 0 { // fasthttp has no HTTP/2, and Hertz has it only in another module
		prefix += "http2/"
		return []harness.Implementation{
			{Label: nativeRow, Server: prefix + "native"}, {Label: httpHandlerRow, Server: prefix + "handler"}, fib, {Label: stdHTTPRow, Server: prefix + "std"},
		}
	}
	return []harness.Implementation{
		{Label: nativeRow, Server: prefix + "native"}, {Label: httpHandlerRow, Server: prefix + "handler"},
		{Label: fasthttpRow, Server: prefix + "fasthttp"}, fib, hertz, {Label: stdHTTPRow, Server: prefix + "std"},
	}
}

// buildTarget returns the request for the case's path under prefix, and the validator of its response.
func (c sweepCase) buildTarget(prefix string) (t load.Target, err error) {
	u, expected := &url.URL{Scheme: "http", Host: "localhost", Path: prefix + cmp.Or(c.path, "/hello")}, []byte(servers.Greeting)
	switch c.path {
	case "/get":
		u.RawQuery, expected = strconv.Itoa(c.downloadBytes), servers.NewBody(c.downloadBytes)
	case "/put":
		expected = []byte(strconv.Itoa(c.uploadBytes))
	case "/stream":
		expected = servers.NewBody(servers.StreamChunkCount * len(servers.Greeting))
	case "/file":
		expected = servers.NewBody(servedFileBytes)
	}
	r := &http.Request{Method: http.MethodGet, URL: u, Host: u.Host, Header: http.Header{}, Close: c.closesConn}
	for i := range cmp.Or(c.headerCount, 5) - 2 { // Host and User-Agent are the other two
		r.Header.Set(fmt.Sprint("X-Field-", i), fmt.Sprintf("value-%016x", i*7919))
	}
	if c.uploadBytes > 0 {
		r.Method = http.MethodPost
	}
	encode := load.EncodeHTTP
	switch c.route {
	case routeUWSGI:
		encode = load.EncodeUWSGI
	case routeTLS:
		t.TLS = &tls.Config{InsecureSkipVerify: true} // the child process generated a self-signed certificate
	default:
	}
	expectation := load.HTTPExpectation{Status: http.StatusOK, Body: expected, ExpectsClose: c.closesConn || c.route == routeUWSGI, PipelineDepth: c.pipelineDepth}
	if c.streamCount > 0 {
		u.Scheme = selectScheme(c.route == routeTLS)
		t.HTTP2 = &load.HTTP2Exchange{Request: r, Body: servers.NewBody(c.uploadBytes), StreamCount: c.streamCount, Expected: expectation}
		return t, nil
	}
	t.NewValidator, t.PipelineDepth = expectation.NewValidator, c.pipelineDepth
	t.Request, err = encode(r, servers.NewBody(c.uploadBytes))
	if c.pipelineDepth > 1 {
		t.Request = bytes.Repeat(t.Request, c.pipelineDepth)
	}
	return t, err
}

func (c sweepCase) measure(s *harness.Session, t *report.Table) error {
	connCount, cores, generator, network := cmp.Or(c.connCount, 100), s.ServerCore, s.GeneratorCore, "tcp"
	workload := load.Workload{InFlight: cmp.Or(c.inFlight, connCount*max(c.streamCount, 1)), Rate: c.rate}
	if c.twoPs {
		cores, generator = s.BothCores, s.BothCores
	}
	if c.route == routeUWSGI || c.route == routeNginx {
		network = "unix"
	}
	if c.closesConn || c.route == routeUWSGI {
		connCount = 0
	}
	t.DeclareRows(harness.ListLabels(c.listImplementations()))
	return withDependency(s, c.path, generator, func() error {
		return s.WithServers(c.listImplementations(), network, cores, func(instances []harness.Instance) error {
			targets, stop, err := c.buildTargets(s, instances)
			if err != nil {
				return s.SkipIfMissing("nginx", err)
			}
			defer stop()
			defer s.OverrideRounds(sweepRoundCount)()
			return runInGroups(instances, connCount, func(group []harness.Instance) error {
				return s.MeasureWorkload(t, group, workload, connCount, func(inst harness.Instance) load.Target { return targets[inst.Label] }, generator)
			})
		})
	})
}

func (c sweepCase) buildTargets(s *harness.Session, instances []harness.Instance) (targets map[string]load.Target, stop func(), err error) {
	targets, stop = make(map[string]load.Target), func() {}
	var nginx *child.Process
	if c.route == routeNginx {
		nginx, err = startNginx(s, instances, s.GeneratorCore)
		if err != nil {
			return nil, nil, err
		}
		stop = nginx.Kill
	}
	for _, inst := range instances {
		addr, prefix := inst.Addr, ""
		if nginx != nil {
			addr, prefix = nginx.Addr, getNginxPrefix(inst)
		}
		target, err := c.buildTarget(prefix)
		if err != nil {
			stop()
			return nil, nil, err
		}
		target.Addr = addr
		targets[inst.Label] = target
	}
	return targets, stop, nil
}
