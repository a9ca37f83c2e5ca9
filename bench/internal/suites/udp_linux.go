package suites

import (
	"errors"
	"fmt"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// udpBatchSizes maps a datagram size to the number that fit in the kernel's default receive buffer.
var udpBatchSizes = map[int]int{smallEchoBytes: 200, 1 << 10: 80}

func runUDPSuite(s *harness.Session) (err error) {
	const stdBlockingRow = stdNetRow + ", a goroutine each"
	implementations := []harness.Implementation{
		{Label: syscallOnlyRow, Server: "udp/syscall-only"}, {Label: batonRow, Server: "udp/baton"}, {Label: gnetRow, Server: "echo/gnet"},
		{Label: nbioRow, Server: "echo/nbio"}, {Label: stdNetRow, Server: "udp/std"}, {Label: stdBlockingRow, Server: "udp/std/blocking"},
	}
	for _, size := range []int{smallEchoBytes, 1 << 10} {
		message := servers.NewBody(size)
		err = errors.Join(err, s.RunTable(fmt.Sprintf("datagrams of %d bytes, saturated", size), func(t *report.Table) error {
			for _, baseline := range []string{stdNetRow, nbioRow, gnetRow} {
				defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 1, baseline)
			}
			return s.RunPerRestart(implementations, "udp", func(instances []harness.Instance) error {
				return s.MeasureKeepAliveInstances(t, instances, udpBatchSizes[size], message, func(k *load.KeepAliveConns) error { return k.ExpectBytes(message) })
			})
		}))
	}
	return errors.Join(err, s.RunTable("datagrams of 64 bytes, one at a time", func(t *report.Table) error {
		return s.WithServers(implementations, "udp", s.ServerCore, func(instances []harness.Instance) error {
			defer s.OverrideRounds(7)()
			return s.MeasureWorkload(t, instances, load.Workload{InFlight: 1}, 1, func(inst harness.Instance) load.Target { return newEchoTarget(inst, smallEchoBytes) }, s.GeneratorCore)
		})
	}))
}
