package suites

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

const (
	roundTripRow = "Baton RoundTrip"
	sendRow      = "Baton Send"
)

// runClientSuite measures HTTP clients. The harness acts as the server: it queues responses for a stopped
// client process, which validates each one and sends its next request.
func runClientSuite(s *harness.Session) (err error) {
	for _, size := range servers.BodySizes {
		err = errors.Join(err, s.RunTable(fmt.Sprintf("client, %d-byte body, a browser's headers", size), func(t *report.Table) (err error) {
			for range s.RestartCount() {
				err = errors.Join(err, measureClients(s, t, size))
			}
			minStdRatio, minFasthttpRatio := 1.0, 1.0
			if size == servers.BodySizes[0] {
				minStdRatio, minFasthttpRatio = 1.5, 1.25
				t.CheckBelow(harness.AllocsColumn, sendRow, 0.01)
			}
			t.CheckRatioAtLeast(harness.CPUColumn, stdHTTPRow, minStdRatio, roundTripRow)
			t.CheckRatioAtLeast(harness.CPUColumn, fasthttpRow, minFasthttpRatio, sendRow)
			return err
		}))
	}
	return err
}

func measureClients(s *harness.Session, t *report.Table, size int) error {
	var instances []harness.Instance
	conns := make(map[string]*load.KeepAliveConns)
	for _, impl := range []harness.Implementation{
		{Label: sendRow, Server: "client/send"}, {Label: roundTripRow, Server: "client/roundtrip"},
		{Label: fasthttpRow, Server: "client/fasthttp"}, {Label: stdHTTPRow, Server: "client/std"},
	} {
		if !s.IsSelected(impl) {
			continue
		}
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		defer l.Close()
		cmd := child.Command(servers.FormatSizedName(impl.Server, size), l.Addr())
		s.EnableProfiling(impl, cmd)
		p, err := child.Start(cmd, l.Addr(), s.ServerCore)
		if err != nil {
			return err
		}
		defer p.Kill()
		if err := l.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
			return err
		}
		conns[impl.Label], err = load.Accept(l, servers.SelectConcurrency(size))
		if err != nil {
			return fmt.Errorf("%s: %w", impl.Label, err)
		}
		defer conns[impl.Label].Close()
		instances = append(instances, harness.Instance{Implementation: impl, Process: p})
	}
	response := servers.NewHTTPResponse(servers.NewBody(size))
	return s.MeasureSaturated(t, instances, harness.BatchSpec{Size: servers.SelectConcurrency(size), Queue: func(inst harness.Instance) (harness.Batch, error) {
		keepAlive := conns[inst.Label]
		if size > servers.MaxSocketBufferBytes {
			return harness.BatchFunc(func() error { return errors.Join(keepAlive.Send(response), keepAlive.ReadRequests()) }), nil
		}
		return harness.BatchFunc(keepAlive.ReadRequests), keepAlive.Send(response)
	}})
}
