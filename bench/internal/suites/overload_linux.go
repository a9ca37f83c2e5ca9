package suites

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/httpclient"
	"github.com/baton/baton/uwsgi"
)

const (
	goodputColumn  = "good replies/s"
	peakRSSColumn  = "peak MiB"
	addedRSSColumn = "MiB added"
)

// A protocol selects the uwsgi or the HTTP socket of a server that listens on both.
type protocol struct {
	name, suffix string
	route        sweepRoute
}

var protocols = []protocol{{"uwsgi", "", routeUWSGI}, {"HTTP", servers.HTTPSuffix, routeHTTP}}

func (p protocol) addr(inst harness.Instance) net.Addr {
	return &net.UnixAddr{Net: "unix", Name: inst.Addr.String() + p.suffix}
}

func (p protocol) newTransport(inst harness.Instance) http.RoundTripper {
	if p.route == routeUWSGI {
		return &uwsgi.Transport{Network: "unix", Addr: p.addr(inst).String()}
	}
	return &httpclient.Transport{Network: "unix", Addr: p.addr(inst).String()}
}

// withDualProtocolServer starts a server that has a socket for each of protocols, and calls measure.
func withDualProtocolServer(s *harness.Session, server string, measure func(harness.Instance) error) error {
	return s.WithServers([]harness.Implementation{{Label: batonRow, Server: server}}, "unix", s.ServerCore, func(instances []harness.Instance) error {
		if err := child.WaitForListener(protocols[1].addr(instances[0])); err != nil {
			return err
		}
		return measure(instances[0])
	})
}

func runOverloadSuite(s *harness.Session) (err error) {
	for _, p := range protocols {
		err = errors.Join(err, s.RunTable("a slow handler under more than it can take, "+p.name, func(t *report.Table) error {
			return withDualProtocolServer(s, "slow", func(inst harness.Instance) error { return measureOverload(s, t, inst, p) })
		}))
	}
	size := int64(s.SelectByMode(2048, 256, 32)) * mebibyte
	return errors.Join(err, s.RunTable(fmt.Sprintf("memory for a body of %d MiB", size/mebibyte), func(t *report.Table) (err error) {
		for _, p := range protocols {
			for _, direction := range []string{"upload", "download"} {
				row := p.name + " " + direction
				err = errors.Join(err, withDualProtocolServer(s, "soak", func(inst harness.Instance) error {
					before, beforeErr := inst.ReadPeakRSS()
					err := transferBody(s, p.newTransport(inst), direction == "upload", size)
					after, afterErr := inst.ReadPeakRSS()
					t.Add(row, addedRSSColumn, float64(after-before)/mebibyte)
					return errors.Join(beforeErr, err, afterErr)
				}))
				t.CheckBelow(addedRSSColumn, row, 16)
			}
		}
		return err
	}))
}

func measureOverload(s *harness.Session, t *report.Table, inst harness.Instance, p protocol) error {
	const capacity = float64(servers.SlowConcurrency * time.Second / servers.SlowDuration)
	target, err := sweepCase{route: p.route}.buildTarget("")
	if err != nil {
		return err
	}
	target.Addr = p.addr(inst)
	steps := []struct {
		row    string
		factor float64
	}{{"half its capacity", 0.5}, {"its capacity", 1}, {"twice that", 2}, {"ten times that", 10}, {"half again", 0.5}}
	best := steps[0].row
	for _, step := range steps {
		var result load.Result
		workload := load.Workload{Rate: step.factor * capacity, InFlight: 2000, Duration: s.SelectByMode(3*time.Second, 700*time.Millisecond, 100*time.Millisecond)}
		err := child.RunOnCores(s.GeneratorCore, func() (err error) {
			result, err = workload.Run(s.Ctx, target)
			return err
		})
		peak, peakErr := inst.ReadPeakRSS()
		if result.Failed > 0 { // a 503 counts as Unexpected, not as Failed
			err = result.Err()
		}
		err = errors.Join(err, peakErr)
		if err != nil {
			return err
		}
		t.Add(step.row, goodputColumn, result.Throughput())
		t.Add(step.row, "refused %", 100*float64(result.Unexpected)/float64(result.Valid+result.Unexpected))
		t.Add(step.row, harness.P99Column, harness.ToMicros(result.Percentile(0.99)))
		t.Add(step.row, peakRSSColumn, float64(peak)/mebibyte)
		if ratio, _ := t.Ratio(goodputColumn, step.row, best); ratio > 1 && step.factor < 10 {
			best = step.row
		}
	}
	t.CheckRatioAtLeast(goodputColumn, steps[3].row, 0.9, best)
	t.CheckRatioAtMost(peakRSSColumn, steps[3].row, 2, steps[0].row)
	t.CheckBelow("refused %", steps[4].row, 1)
	t.AddNote("MaxInFlight is %d, for a handler that runs %d requests concurrently, each for %v.", servers.SlowMaxInFlight, servers.SlowConcurrency, servers.SlowDuration)
	return nil
}

func transferBody(s *harness.Session, transport http.RoundTripper, upload bool, size int64) error {
	request, err := http.NewRequestWithContext(s.Ctx, http.MethodGet, fmt.Sprint("http://localhost/zeros?", size), nil)
	if err != nil {
		return err
	}
	if upload {
		request.Method, request.URL.Path = http.MethodPost, "/put"
		request.Body, request.ContentLength = io.NopCloser(io.LimitReader(servers.ZeroReader{}, size)), size
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var transferredBytes int64
	if upload {
		_, err = fmt.Fscan(response.Body, &transferredBytes)
	} else {
		transferredBytes, err = io.Copy(io.Discard, response.Body)
	}
	if err == nil && transferredBytes != size {
		err = fmt.Errorf("transferred %d bytes, expected %d", transferredBytes, size)
	}
	return err
}
