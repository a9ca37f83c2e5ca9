package thriftsrv_test

import (
	"net"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/pipetest"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/thriftsrv/internal/sample"
	"github.com/baton/baton/uwsgi"
)

// expectCallSucceeds makes one call with Apache's client on conn.
func expectCallSucceeds(t *testing.T, conn net.Conn) {
	t.Helper()
	protocol := defaultEncoding.newProtocol(thrift.NewTSocketFromConnConf(conn, &thrift.TConfiguration{SocketTimeout: testbed.DefaultTimeout}))
	expectAlive(t, sample.NewSampleClient(thrift.NewTStandardClient(protocol, protocol)))
}

func TestServeAcceptsAnInMemoryListener(t *testing.T) {
	testbed.CheckLeaks(t)
	l := pipetest.NewListener()
	testbed.ServeOn(t, l, &thriftsrv.Server{Processor: sample.NewProcessor(nil)})
	expectCallSucceeds(t, l.Dial(t))
}

func TestProxyProtocolSetsTheLoggedAddress(t *testing.T) {
	testbed.CheckLeaks(t)
	var log testbed.Log
	conn := testbed.Dial(t, testbed.Serve(t, "tcp", &thriftsrv.Server{
		Processor: sample.NewProcessor(nil), Logger: log.Logger(), AccessLog: &uwsgi.AccessLog{},
		ProxyProtocol: func(net.Addr) bool { return true },
	}))
	testbed.Send(t, conn, "PROXY TCP4 192.0.2.1 198.51.100.2 1000 9090\r\n")
	expectCallSucceeds(t, conn)
	log.WaitForText(t, "192.0.2.1:1000")
}
