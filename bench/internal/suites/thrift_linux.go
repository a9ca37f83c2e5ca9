package suites

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/bench/internal/catalog"
	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

// A thriftCall is a method with its arguments. maxFramedRatio is the target for Baton's CPU time over
// Apache's on a framed socket.
type thriftCall struct {
	name           string
	method         string
	newArgs        func(servers.ThriftSetting) thrift.TStruct
	maxFramedRatio float64
}

func newFindArgs(count int32) func(servers.ThriftSetting) thrift.TStruct {
	return func(servers.ThriftSetting) thrift.TStruct {
		return &catalog.CatalogFindArgs{Query: "garden chairs", After: 1_000_000, Count: count}
	}
}

var thriftCalls = []thriftCall{
	{"small call", "find", newFindArgs(1), 2.0 / 3},
	{"200-entry reply", "find", newFindArgs(200), 0.5},
	{"1 MiB request of bytes", "upload", func(servers.ThriftSetting) thrift.TStruct {
		return &catalog.CatalogUploadArgs{Name: "photo.jpg", Contents: servers.NewBody(1 << 20)}
	}, 1},
	{"1 MiB request of entries", "store", func(s servers.ThriftSetting) thrift.TStruct {
		entrySize := 74
		if s.Compact {
			entrySize = 44
		}
		return &catalog.CatalogStoreArgs{Items: servers.NewItems(1 << 20 / entrySize)}
	}, 1},
}

// buildExchange uses Apache's library to encode the call, and the reply that every implementation must
// return.
func (method thriftCall) buildExchange(s servers.ThriftSetting) (e load.Exchange, err error) {
	ctx, call, reply := context.Background(), thrift.NewTMemoryBuffer(), thrift.NewTMemoryBuffer()
	in, output := s.NewProtocolFactory().GetProtocol(call), s.NewProtocolFactory().GetProtocol(reply)
	err = new(thrift.TStandardClient).Send(ctx, in, 1, method.method, method.newArgs(s))
	if err != nil {
		return e, err
	}
	e.Request = bytes.Clone(call.Bytes())
	if _, failure := servers.NewProcessor().Process(ctx, in, output); failure != nil {
		return e, failure
	}
	e.Response = reply.Bytes()
	return e, nil
}

// A thriftCase is one table.
type thriftCase struct {
	thriftCall
	servers.ThriftSetting
	load.Exchange
}

var thriftRoutes = []struct {
	title   string
	measure func(*harness.Session, *report.Table, thriftCase) error
}{
	{"in process", measureThriftInProcess}, {"HTTP/1.1", measureThriftHTTP}, {"uwsgi", measureThriftUWSGI},
	{"framed TCP", measureThriftFramed}, {"buffered TCP", measureThriftBuffered},
}

func runThriftSuite(s *harness.Session) error {
	defer s.OverrideRounds(5)()
	// A quick run uses two settings that differ in both protocol and connectivity check.
	settings := s.SelectUnlessQuick(servers.ThriftSettings, servers.ThriftSettings[1:3])
	for _, route := range thriftRoutes {
		for _, method := range thriftCalls {
			for _, setting := range settings {
				err := s.RunTable(fmt.Sprintf("%s, %s, %s", route.title, method.name, setting), func(t *report.Table) error {
					e, err := method.buildExchange(setting)
					if err != nil {
						return err
					}
					return route.measure(s, t, thriftCase{method, setting, e})
				})
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c thriftCase) listImplementations(route string) []harness.Implementation {
	return []harness.Implementation{{Label: batonRow, Server: c.FormatServerName(route + "/baton")}, {Label: apacheRow, Server: c.FormatServerName(route + "/apache")}}
}

func measureThriftHTTP(s *harness.Session, t *report.Table, c thriftCase) error {
	request := fmt.Appendf(nil, "POST /thrift HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Python/THttpClient\r\n"+
		"Content-Type: %s\r\nContent-Length: %d\r\n\r\n%s", load.ThriftContentType, len(c.Request), c.Request)
	defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 0.5, apacheRow)
	return s.MeasureKeepAlive(t, c.listImplementations("http"), servers.SelectConcurrency(len(request)), request, func(k *load.KeepAliveConns) error { return k.ReadResponses(c.Response) })
}

func frameMessage(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func measureThriftFramed(s *harness.Session, t *report.Table, c thriftCase) error {
	defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, c.maxFramedRatio, apacheRow)
	return c.measureOnSocket(s, t, "framed", frameMessage(c.Request), frameMessage(c.Response))
}

func measureThriftBuffered(s *harness.Session, t *report.Table, c thriftCase) error {
	defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 1, apacheRow)
	return c.measureOnSocket(s, t, "buffered", c.Request, c.Response)
}

func (c thriftCase) measureOnSocket(s *harness.Session, t *report.Table, route string, request, reply []byte) error {
	return s.MeasureKeepAlive(t, c.listImplementations(route), servers.SelectConcurrency(len(request)), request, func(k *load.KeepAliveConns) error { return k.ExpectBytes(reply) })
}

func measureThriftUWSGI(s *harness.Session, t *report.Table, c thriftCase) error {
	request, err := encodeNginxRequest("REQUEST_METHOD", http.MethodPost, "CONTENT_TYPE", load.ThriftContentType, "CONTENT_LENGTH", strconv.Itoa(len(c.Request)))
	if err != nil {
		return err
	}
	e := &load.Exchange{Request: append(request, c.Request...), Response: servers.AppendUWSGIResponse(nil, load.ThriftContentType, c.Response)}
	spec := harness.NewConnPerRequestSpec(e, servers.SelectConcurrency(len(e.Request)))
	if queue := spec.Queue; len(e.Request) > servers.MaxSocketBufferBytes {
		spec.Queue = func(inst harness.Instance) (harness.Batch, error) {
			return harness.BatchFunc(func() error {
				sent, err := queue(inst)
				if err != nil {
					return err
				}
				defer sent.Close()
				return sent.Collect()
			}), nil
		}
	}
	defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 0.5, apacheRow)
	return s.RunPerRestart(c.listImplementations("uwsgi"), "unix", func(instances []harness.Instance) error { return s.MeasureSaturated(t, instances, spec) })
}

// measureThriftInProcess calls both implementations as http.Handlers, with no socket I/O.
func measureThriftInProcess(s *harness.Session, t *report.Table, c thriftCase) error {
	job := servers.JobSpec{Request: c.Request, Response: c.Response, CallCount: max((2<<20)/(len(c.Request)+len(c.Response)+500), 8)}
	var text bytes.Buffer
	if err := gob.NewEncoder(&text).Encode(job); err != nil {
		return err
	}
	signal := []byte{0}
	defer t.CheckRatioAtMost(harness.CPUColumn, batonRow, 1.0/3, apacheRow)
	return s.RunPerRestart(c.listImplementations("direct"), "unix", func(instances []harness.Instance) error {
		return harness.WithKeepAliveConns(instances, 1, func(conns map[string]*load.KeepAliveConns) error {
			for _, keepAlive := range conns {
				if err := errors.Join(keepAlive.Send(text.Bytes()), keepAlive.ExpectBytes(signal)); err != nil {
					return err
				}
			}
			return s.MeasureSaturated(t, instances, harness.BatchSpec{Size: job.CallCount, Queue: func(inst harness.Instance) (harness.Batch, error) {
				return harness.BatchFunc(func() error { return conns[inst.Label].ExpectBytes(signal) }), conns[inst.Label].Send(signal)
			}})
		})
	})
}
