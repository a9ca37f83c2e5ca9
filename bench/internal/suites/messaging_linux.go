package suites

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/messaging"
	"github.com/baton/baton/bench/internal/report"
)

const (
	zmtpRow, typedPortsRow = "Baton, zmtp", "Baton, typed ports"
	libzmqRow, goZeroMQRow = "libzmq", "go-zeromq"
	grpcRelayRow, natsRow  = "gRPC relay", "NATS"
)

type messagingImplementation struct {
	label   string
	measure messaging.MeasureFunc
}

// A messagingPattern describes one table. messageCounts are for messages of 64 bytes, 1 KiB and 64 KiB.
type messagingPattern struct {
	title         string
	receiverCount int
	messageCounts [3]int
}

// measureMessaging adds a column of microseconds per message for each message size, and calls checkTargets
// with it.
func measureMessaging(s *harness.Session, t *report.Table, p messagingPattern, implementations []messagingImplementation, checkTargets func(column string)) error {
	var rows []string
	for _, m := range implementations {
		rows = append(rows, m.label)
	}
	for i, size := range s.SelectUnlessQuick([]int{64, 1 << 10, 64 << 10}, []int{64}) {
		column := fmt.Sprintf("µs, %d bytes", size)
		workload := messaging.Workload{Size: size, Count: max(p.messageCounts[i]/s.SelectByMode(1, 4, 20), 4), Receivers: p.receiverCount}
		err := s.MeasureRows(t, column, s.SelectByMode(5, 1, 1), rows, func(row string) (float64, error) {
			runtime.GC()
			seconds, err := implementations[slices.Index(rows, row)].measure(s.Ctx, workload)
			return seconds * 1e6, err
		})
		if err != nil {
			return err
		}
		checkTargets(column)
	}
	return nil
}

func runZMTPSuite(s *harness.Session) error {
	build := sync.OnceValues(func() (messaging.Libzmq, error) { return messaging.BuildLibzmq(s.Ctx, s.TempDir) })
	runPatternTable := func(p messagingPattern, name string, maxLibzmqRatio float64, sockets, ports, baseline messaging.MeasureFunc) error {
		return s.RunTable(p.title, func(t *report.Table) error {
			implementations := []messagingImplementation{{zmtpRow, sockets}, {typedPortsRow, ports}, {goZeroMQRow, baseline}}
			if program, err := build(); err == nil {
				implementations = append(implementations, messagingImplementation{libzmqRow, program.NewMeasureFunc(name)})
			} else if err := s.SkipIfMissing(libzmqRow, err); err != nil {
				return err
			}
			return measureMessaging(s, t, p, implementations, func(column string) {
				for _, subject := range []string{zmtpRow, typedPortsRow} {
					t.CheckRatioAtMost(column, subject, maxLibzmqRatio, libzmqRow)
					t.CheckRatioAtMost(column, subject, 1, goZeroMQRow)
				}
			})
		})
	}
	return errors.Join(
		runPatternTable(messagingPattern{"one way", 1, [3]int{40_000, 20_000, 1_024}}, "oneway", 1,
			messaging.MeasureZMTPOneWay, messaging.MeasurePortsPubSub, messaging.MeasureGoZeroMQOneWay),
		runPatternTable(messagingPattern{"a round trip", 1, [3]int{1_000, 1_000, 300}}, "roundtrip", 0.5,
			messaging.MeasureZMTPRoundTrip, messaging.MeasurePortsCalls, messaging.MeasureGoZeroMQRoundTrip),
		runPatternTable(messagingPattern{"each copy of a fan-out to 100", 100, [3]int{400, 200, 25}}, "fanout", 1,
			messaging.MeasureZMTPFanOut, messaging.MeasurePortsPubSub, messaging.MeasureGoZeroMQFanOut),
	)
}

func runExchangeSuite(s *harness.Session) error {
	runPatternTable := func(p messagingPattern, subject, relay, nats messaging.MeasureFunc) error {
		return s.RunTable(p.title, func(t *report.Table) error {
			return measureMessaging(s, t, p, []messagingImplementation{{batonRow, subject}, {grpcRelayRow, relay}, {natsRow, nats}}, func(column string) {
				t.CheckRatioAtMost(column, batonRow, 0.5, grpcRelayRow)
				t.CheckRatioAtMost(column, batonRow, 1, natsRow)
			})
		})
	}
	return errors.Join(
		runPatternTable(messagingPattern{"calls, one at a time", 1, [3]int{500, 500, 100}}, messaging.MeasureExchangeCalls, messaging.MeasureGRPCCalls, messaging.MeasureNATSCalls),
		runPatternTable(messagingPattern{"calls, 64 at once", 64, [3]int{12_800, 6_400, 256}}, messaging.MeasureExchangeCalls, messaging.MeasureGRPCCalls, messaging.MeasureNATSCalls),
		runPatternTable(messagingPattern{"each copy of a fan-out to 10", 10, [3]int{10_000, 2_000, 100}}, messaging.MeasureExchangePubSub, messaging.MeasureGRPCPubSub, messaging.MeasureNATSPubSub),
	)
}
