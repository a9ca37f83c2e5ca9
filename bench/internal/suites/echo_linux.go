package suites

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

const (
	netpollRow = "netpoll"
	nbioRow    = "nbio"

	smallEchoBytes = 64
	largeEchoBytes = 64 << 10
	// maxEchoesInFlight keeps large echoes on many connections within the kernel's socket memory limit.
	maxEchoesInFlight = 100
)

var echoBaselines = []string{gnetRow, netpollRow, nbioRow, stdNetRow}

func listEchoImplementations(size int) []harness.Implementation {
	std := "echo/std"
	if size == largeEchoBytes {
		std += "/large"
	}
	return []harness.Implementation{
		{Label: syscallOnlyRow, Server: "echo/syscall-only"}, {Label: batonRow, Server: "echo/baton"}, {Label: gnetRow, Server: "echo/gnet"},
		{Label: netpollRow, Server: "echo/netpoll"}, {Label: nbioRow, Server: "echo/nbio"}, {Label: stdNetRow, Server: std},
	}
}

func newEchoTarget(inst harness.Instance, size int) load.Target {
	message := servers.NewBody(size)
	return load.Target{Addr: inst.Addr, Request: message, NewValidator: load.NewExactValidatorFactory(message, false)}
}

func selectMaxConnCount(s *harness.Session) int { return s.SelectUnlessQuick(10_000, 300) }

func runEchoSuite(s *harness.Session) (err error) {
	for _, size := range []int{smallEchoBytes, 1 << 10, largeEchoBytes} {
		for _, connCount := range []int{1, 100, selectMaxConnCount(s)} {
			err = errors.Join(err, s.RunTable(fmt.Sprintf("echo of %d bytes, %d connections", size, connCount), func(t *report.Table) error {
				defer checkEchoTargets(t, harness.CPUColumn)
				if size < largeEchoBytes {
					defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 1.2, syscallOnlyRow)
				}
				if size < largeEchoBytes && connCount > 1 {
					return measureEchoSaturated(s, t, listEchoImplementations(size), size, connCount)
				}
				return measureEchoWorkload(s, t, listEchoImplementations(size), size, connCount, s.ServerCore, false)
			}))
		}
	}
	for _, connCount := range []int{1, 100, selectMaxConnCount(s)} {
		err = errors.Join(err, s.RunTable(fmt.Sprintf("half of saturation, %d connections", connCount), func(t *report.Table) error {
			defer checkEchoTargets(t, harness.P99Column)
			return measureEchoWorkload(s, t, listEchoImplementations(smallEchoBytes), smallEchoBytes, connCount, s.ServerCore, true)
		}))
	}
	return errors.Join(err, runEchoIdleTable(s), runConnScalingTable(s), runTimerTables(s), runLoopCountTable(s))
}

func checkEchoTargets(t *report.Table, column string) {
	for _, baseline := range echoBaselines {
		t.CheckRatioAtMost(column, batonRow, 1, baseline)
	}
}

// runInGroups passes all instances to measure at once. If connCount connections to each would exhaust the
// file descriptors, it passes one at a time, in random order.
func runInGroups(instances []harness.Instance, connCount int, measure func([]harness.Instance) error) (err error) {
	if connCount*len(instances) <= 10_000 {
		return measure(instances)
	}
	for _, i := range rand.Perm(len(instances)) {
		err = errors.Join(err, measure(instances[i:i+1]))
	}
	return err
}

func measureEchoSaturated(s *harness.Session, t *report.Table, implementations []harness.Implementation, size, connCount int) error {
	message := servers.NewBody(size)
	if connCount > 1000 {
		defer s.OverrideRounds(2)()
	}
	t.DeclareRows(harness.ListLabels(implementations))
	return s.RunPerRestart(implementations, "tcp", func(instances []harness.Instance) error {
		return runInGroups(instances, connCount, func(group []harness.Instance) error {
			return s.MeasureKeepAliveInstances(t, group, connCount, message, func(k *load.KeepAliveConns) error { return k.ExpectBytes(message) })
		})
	})
}

// measureEchoWorkload runs a closed loop. With atHalfRate, it runs an open loop at half the closed-loop
// throughput of the slowest implementation.
func measureEchoWorkload(s *harness.Session, t *report.Table, implementations []harness.Implementation, size, connCount int, cores []int, atHalfRate bool) error {
	workload := load.Workload{InFlight: min(connCount, maxEchoesInFlight)}
	target := func(inst harness.Instance) load.Target { return newEchoTarget(inst, size) }
	generatorCores := s.GeneratorCore
	if len(cores) > 1 {
		generatorCores = cores
	}
	t.DeclareRows(harness.ListLabels(implementations))
	return s.WithServers(implementations, "tcp", cores, func(instances []harness.Instance) (err error) {
		if atHalfRate {
			peak, err := s.MeasureMinThroughput(instances, workload.InFlight, target, generatorCores)
			workload.Rate, workload.InFlight = peak/2, connCount
			if err != nil {
				return err
			}
		}
		defer s.OverrideRounds(3)()
		for range s.SelectByMode(3, 1, 1) {
			err = errors.Join(err, runInGroups(instances, connCount, func(group []harness.Instance) error {
				return s.MeasureWorkload(t, group, workload, connCount, target, generatorCores)
			}))
		}
		return err
	})
}

func runEchoIdleTable(s *harness.Session) error {
	message := servers.NewBody(smallEchoBytes)
	return s.RunTable("each idle connection", func(t *report.Table) error {
		defer t.CheckRatioAtMost(harness.BytesColumn, batonRow, 0.5, gnetRow)
		defer t.CheckBelow(harness.GoroutinesColumn, batonRow, 0.01)
		defer t.CheckBelow(harness.BytesColumn, batonRow, 256)
		return s.WithServers(listEchoImplementations(smallEchoBytes)[1:], "tcp", s.ServerCore, func(instances []harness.Instance) (err error) {
			for _, inst := range instances {
				err = errors.Join(err, harness.MeasureIdleConns(t, inst, selectMaxConnCount(s)/2, func() (net.Conn, error) { return dialAndEcho(inst, message) }))
			}
			return err
		})
	})
}

// dialAndEcho returns a connection on which message has been echoed once.
func dialAndEcho(inst harness.Instance, message []byte) (net.Conn, error) {
	conn, err := net.Dial("tcp", inst.Addr.String())
	if err != nil {
		return nil, err
	}
	response := make([]byte, len(message))
	_, err = conn.Write(message)
	if err == nil {
		err = errors.Join(conn.SetDeadline(time.Now().Add(10*time.Second)), binary.Read(conn, binary.BigEndian, response))
	}
	if err != nil || !slices.Equal(response, message) {
		return nil, errors.Join(err, fmt.Errorf("unexpected response %.100q, expected %.100q", response, message), conn.Close())
	}
	return conn, nil
}

func runConnScalingTable(s *harness.Session) error {
	maxConnCount := selectMaxConnCount(s)
	return s.RunTable("ten times the connections", func(t *report.Table) (err error) {
		var rows []string
		for _, connCount := range []int{maxConnCount / 10, maxConnCount} {
			rows = append(rows, fmt.Sprintf("%s, %d", batonRow, connCount))
			pair := []harness.Implementation{{Label: rows[len(rows)-1], Server: "echo/baton"}, {Label: fmt.Sprintf("%s, %d", syscallOnlyRow, connCount), Server: "echo/syscall-only"}}
			restore := s.OverrideRounds(2)
			err = errors.Join(err, measureEchoSaturated(s, t, pair, smallEchoBytes, connCount))
			restore()
		}
		t.CheckRatioAtMost(harness.CPUColumn, rows[1], 1.3, rows[0])
		return err
	})
}

// runLoopCountTable varies dispatcher.Options.Loops, and has no target. The server and the generator share
// all cores.
func runLoopCountTable(s *harness.Session) error {
	var implementations []harness.Implementation
	for _, loops := range servers.ListLoopCounts() {
		implementations = append(implementations, harness.Implementation{Label: fmt.Sprint("Baton, Loops: ", loops), Server: fmt.Sprint("echo/baton/", loops)})
	}
	return s.RunTable(fmt.Sprintf("loops on %d cores, 100 connections", len(s.AllCores)), func(t *report.Table) error {
		return measureEchoWorkload(s, t, implementations, smallEchoBytes, 100, s.AllCores, false)
	})
}
