package suites

import (
	"bytes"
	"fmt"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// A pipelinedThriftCase writes depth calls at once on each framed socket, and then reads their replies.
type pipelinedThriftCase struct {
	call  thriftCall
	depth int
}

func listPipelinedThriftCases() []pipelinedThriftCase {
	return []pipelinedThriftCase{{thriftCalls[0], 2}, {thriftCalls[0], 16}, {thriftCalls[1], 16}}
}

func (c pipelinedThriftCase) formatTitle() string {
	return fmt.Sprintf("Thrift, %s, pipelined by %d", c.call.name, c.depth)
}

func (c pipelinedThriftCase) measure(s *harness.Session, t *report.Table) error {
	const connCount = 16
	setting := servers.ThriftSetting{} // without the connectivity check, which slows Apache's server
	e, err := c.call.buildExchange(setting)
	if err != nil {
		return err
	}
	target := load.Target{
		Request: bytes.Repeat(frameMessage(e.Request), c.depth), PipelineDepth: c.depth,
		NewValidator: load.NewExactValidatorFactory(bytes.Repeat(frameMessage(e.Response), c.depth), false),
	}
	defer s.OverrideRounds(sweepRoundCount)()
	return s.WithServers(thriftCase{ThriftSetting: setting}.listImplementations("framed"), "tcp", s.ServerCore, func(instances []harness.Instance) error {
		return s.MeasureWorkload(t, instances, load.Workload{InFlight: connCount}, connCount, func(inst harness.Instance) load.Target {
			target.Addr = inst.Addr
			return target
		}, s.GeneratorCore)
	})
}
