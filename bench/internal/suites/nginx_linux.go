package suites

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/internal/testbed"
)

// nginxConfig runs nginx as a single process, which keeps the harness's user ID and leaves no worker when
// killed.
const nginxConfig = `
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	%s
	server { listen %s; proxy_http_version 1.1; proxy_set_header Connection ""; %s }
}`

// runNginxTable measures end-to-end throughput, with wrk, nginx and the backend sharing two cores.
func runNginxTable(s *harness.Session) error {
	const subject, baseline = "proxy_pass to Baton native", "proxy_pass to fasthttp"
	size := servers.BodySizes[0]
	implementations := []harness.Implementation{
		{Label: "uwsgi_pass to Baton native", Server: "uwsgi/native"},
		{Label: subject, Server: servers.FormatSizedName("http/native", size)},
		{Label: "proxy_pass to Baton http.Handler", Server: servers.FormatSizedName("http/handler", size)},
		{Label: baseline, Server: servers.FormatSizedName("http/fasthttp", size)},
		{Label: "proxy_pass to net/http", Server: servers.FormatSizedName("http/std", size)},
	}
	return s.RunTable("through nginx, 64 connections, unix upstream", func(t *report.Table) error {
		if err := errors.Join(harness.NewCommand("nginx").Err, harness.NewCommand("wrk").Err); err != nil {
			return s.SkipIfMissing("nginx and wrk", err)
		}
		err := s.WithServers(implementations, "unix", s.BothCores, func(instances []harness.Instance) error {
			nginx, err := startNginx(s, instances, s.BothCores)
			if err != nil {
				return err
			}
			defer nginx.Kill()
			return s.Interleave(instances, s.SelectByMode(9, 1, 0), func(inst harness.Instance, warmUp bool) error {
				rate, err := runWrk(s, fmt.Sprintf("http://%s%s/", nginx.Addr, getNginxPrefix(inst)), s.BothCores)
				if !warmUp {
					t.Add(inst.Label, harness.ThroughputColumn, rate)
				}
				return err
			})
		})
		t.CheckRatioAtLeast(harness.ThroughputColumn, subject, 1, baseline)
		return err
	})
}

// getNginxPrefix returns the path prefix that nginx forwards to instance.
func getNginxPrefix(inst harness.Instance) string { return "/" + filepath.Base(inst.Addr.String()) }

// startNginx starts nginx on cores, with one location for each of instances, which listen on unix sockets.
func startNginx(s *harness.Session, instances []harness.Instance, cores []int) (*child.Process, error) {
	cmd := harness.NewCommand("nginx")
	addr, err := s.AllocateAddr("tcp")
	if err != nil {
		return nil, err
	}
	var upstreams, locations strings.Builder
	for _, inst := range instances {
		name := filepath.Base(inst.Addr.String())
		fmt.Fprintf(&upstreams, "upstream u%s { server unix:%s; keepalive 128; keepalive_requests 1000000; }\n", name, inst.Addr)
		directive := "proxy_pass http://u" + name + "/"
		if strings.HasPrefix(inst.Server, "uwsgi/") {
			directive = testbed.UWSGIParams + "uwsgi_pass unix:" + inst.Addr.String()
		}
		fmt.Fprintf(&locations, "location /%s/ { %s; }\n", name, directive)
	}
	file := filepath.Join(s.TempDir, "nginx.conf")
	if err := os.WriteFile(file, fmt.Appendf(nil, nginxConfig, &upstreams, addr, &locations), 0o600); err != nil {
		return nil, err
	}
	cmd.Args = append(cmd.Args, "-p", s.TempDir, "-e", "stderr", "-c", file)
	nginx, err := child.Start(cmd, addr, cores)
	if err != nil {
		return nil, err
	}
	// The common default of 1,024 is too low for the client and upstream connections of six instances.
	if _, err := nginx.SetDescriptorLimit(4096); err != nil {
		nginx.Kill()
		return nil, err
	}
	return nginx, nil
}

var wrkRatePattern = regexp.MustCompile(`Requests/sec:\s+([0-9.]+)`)

// runWrk returns the requests per second that wrk measures. It validates one body first; wrk validates every
// status.
func runWrk(s *harness.Session, url string, cores []int) (float64, error) {
	response, err := http.Get(url)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != servers.Greeting {
		return 0, errors.Join(err, fmt.Errorf("unexpected response body %.100q, expected %q", body, servers.Greeting))
	}
	var output []byte
	err = child.RunOnCores(cores, func() (err error) {
		output, err = exec.CommandContext(s.Ctx, "wrk", "-t1", "-c64", "-d1s", url).Output()
		return err
	})
	match := wrkRatePattern.FindSubmatch(output)
	if text := string(output); err != nil || match == nil || strings.Contains(text, "Non-2xx") || strings.Contains(text, "Socket errors") {
		return 0, errors.Join(err, fmt.Errorf("wrk reports:\n%s", output))
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// runWrkTable validates the harness's generator against wrk, on a server that is slower than both.
func runWrkTable(s *harness.Session) error {
	const harnessRow = "this harness"
	return s.RunTable("the generator beside wrk, 64 connections to net/http", func(t *report.Table) error {
		if err := harness.NewCommand("wrk").Err; err != nil {
			return s.SkipIfMissing("wrk", err)
		}
		defer t.CheckRatioAtLeast(harness.ThroughputColumn, harnessRow, 0.9, "wrk")
		defer t.CheckRatioAtMost(harness.ThroughputColumn, harnessRow, 1.1, "wrk")
		return s.WithServers([]harness.Implementation{{Server: servers.FormatSizedName("http/std", servers.BodySizes[0])}}, "tcp", s.ServerCore, func(server []harness.Instance) error {
			addr := server[0].Addr
			target := load.Target{Addr: addr, Request: formatHTTPRequest(nil), NewValidator: load.HTTPExpectation{Body: []byte(servers.Greeting)}.NewValidator}
			generators := []harness.Instance{{Label: harnessRow}, {Label: "wrk"}}
			return s.Interleave(generators, s.SelectByMode(5, 1, 0), func(inst harness.Instance, warmUp bool) (err error) {
				var rate float64
				if inst.Label == harnessRow {
					err = child.RunOnCores(s.GeneratorCore, func() error {
						result, err := load.Workload{InFlight: 64, Duration: time.Second}.Run(s.Ctx, target)
						rate = result.Throughput()
						return errors.Join(err, result.Err())
					})
				} else {
					rate, err = runWrk(s, "http://"+addr.String()+"/hello", s.GeneratorCore)
				}
				if !warmUp {
					t.Add(inst.Label, harness.ThroughputColumn, rate)
				}
				return err
			})
		})
	})
}
