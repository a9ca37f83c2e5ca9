package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/examples/ipservice/iplookup"
	"github.com/baton/baton/internal/testbed"
)

const (
	portAmberOutput = "  country (1): Freedonia (10)\n  city (2): Port Amber (100)\n  use (3): broadband (1), mobile (2)\n"
	serveArgs       = "serve -uwsgi 127.0.0.1:0 -http 127.0.0.1:0 -thrift 127.0.0.1:0"
)

// A program is the path of the built example.
type program string

func (p program) start(t *testing.T, args string) *testbed.Process {
	t.Helper()
	return testbed.StartProcess(t, exec.Command(string(p), strings.Fields(args)...))
}

func (p program) expectOutput(t *testing.T, args, expected string) {
	t.Helper()
	process := p.start(t, args)
	testbed.Receive(t, process.Done, "the process to exit")
	if got := process.Output.String(); got != expected || process.Err != nil {
		t.Errorf("%q: exit error = %v, output = %q; expected %q", args, process.Err, got, expected)
	}
}

func (p program) expectFailure(t *testing.T, args, expected string) {
	t.Helper()
	process := p.start(t, args)
	testbed.Receive(t, process.Done, "the process to exit")
	if got := process.Output.String(); !strings.Contains(got, expected) || process.Err == nil {
		t.Errorf("%q: exit error = %v, output = %q; expected a failure with %q", args, process.Err, got, expected)
	}
}

// dialThrift returns an Apache Thrift client that is connected to the server's -thrift address.
func dialThrift(t *testing.T, server *testbed.Process) *iplookup.IPServiceClient {
	t.Helper()
	config := &thrift.TConfiguration{SocketTimeout: testbed.DefaultTimeout}
	socket := thrift.NewTSocketConf(server.Output.WaitForMatch(t, `connect to (\S+)\n`), config)
	testbed.RequireNoError(t, socket.Open())
	t.Cleanup(func() { socket.Close() })
	protocol := thrift.NewTBinaryProtocolConf(thrift.NewTBufferedTransport(socket, 4096), config)
	return iplookup.NewIPServiceClient(thrift.NewTStandardClient(protocol, protocol))
}

func TestPrintedInstructionsWork(t *testing.T) {
	ipservice := program(testbed.BuildProgram(t))
	server := ipservice.start(t, serveArgs)
	ipservice.expectOutput(t, server.Output.WaitForMatch(t, `(lookup -url .+)\n`), "192.0.2.1\n"+portAmberOutput)
	ipservice.expectOutput(t, server.Output.WaitForMatch(t, `(lookup -uwsgi .+)\n`),
		"2001:db8:1::1\n  country (1): Sylvania (11)\n  city (2): Lower Marrow (102)\n")

	t.Run("plain socket", func(t *testing.T) {
		attributes, err := dialThrift(t, server).Lookup(context.Background(), &iplookup.Address{V4: new(int32(-1073741311))})
		if got := formatAttributes(attributes); got != portAmberOutput || err != nil {
			t.Errorf("Lookup = %q, %v; expected %q", got, err, portAmberOutput)
		}
	})

	t.Run("nginx.conf without root", func(t *testing.T) {
		config, err := os.ReadFile("nginx.conf")
		testbed.RequireNoError(t, err)
		nginx := testbed.StartNginxFile(t, "127.0.0.1:8080",
			strings.NewReplacer("127.0.0.1:3031", server.Output.WaitForMatch(t, `-uwsgi (\S+) `),
				"127.0.0.1:8000", server.Output.WaitForMatch(t, `http://(\S+)/`)).Replace(string(config)))
		for _, path := range []string{"/", "/http/"} {
			ipservice.expectOutput(t, "lookup -url "+nginx.URL+path+" ::ffff:192.0.2.1 203.0.113.1",
				"::ffff:192.0.2.1\n"+portAmberOutput+"203.0.113.1\n  no match\n")
		}
	})
}

func TestLookupOfInvalidOrUnmatchedAddress(t *testing.T) {
	client := dialThrift(t, program(testbed.BuildProgram(t)).start(t, serveArgs))
	t.Run("an invalid address raises the declared exception", func(t *testing.T) {
		for _, address := range []*iplookup.Address{nil, {}, {V4: new(int32(1)), V6: &iplookup.IPv6{}}} {
			_, err := client.Lookup(context.Background(), address)
			if _, ok := errors.AsType[*iplookup.InvalidAddress](err); !ok {
				t.Errorf("Lookup(%v): error = %v, expected InvalidAddress", address, err)
			}
		}
	})
	t.Run("no match is an empty list, not a missing result", func(t *testing.T) {
		attributes, err := client.Lookup(context.Background(), &iplookup.Address{V4: new(int32(0))})
		if attributes == nil || len(attributes) > 0 || err != nil {
			t.Errorf("Lookup = %#v, %v; expected an empty, non-nil list", attributes, err)
		}
	})
}

func TestSignalStopsServerWithIdleClient(t *testing.T) {
	ipservice := program(testbed.BuildProgram(t))
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		server := ipservice.start(t, serveArgs)
		_, err := dialThrift(t, server).Lookup(context.Background(), &iplookup.Address{V4: new(int32(0))})
		testbed.RequireNoError(t, err)
		testbed.RequireNoError(t, server.Signal(signal))
		testbed.Receive(t, server.Done, "the process to exit")
		testbed.RequireNoError(t, server.Err)
	}
}

func writeTable(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "custom.csv")
	testbed.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTableFlagReplacesTheBuiltInTable(t *testing.T) {
	ipservice := program(testbed.BuildProgram(t))
	server := ipservice.start(t, serveArgs+" -table "+writeTable(t, validRow))
	ipservice.expectOutput(t, server.Output.WaitForMatch(t, `(lookup -url .+)\n`)+" 10.0.0.1",
		"192.0.2.1\n  city (1): Sankt Björn (1)\n10.0.0.1\n  no match\n")
}

func TestUsageErrorsSuggestAFix(t *testing.T) {
	ipservice := program(testbed.BuildProgram(t))
	usedAddr, unusedAddr := testbed.Listen(t, "tcp").Addr().String(), testbed.FindFreeAddr(t, "tcp").String()
	for _, c := range []struct{ args, expected string }{
		{"", "Usage:"},
		{"find", `unknown command "find"`},
		{serveArgs + " custom.csv", "with -table"},
		{serveArgs + " -table missing.csv", "missing.csv: no such file"},
		{serveArgs + " -table " + writeTable(t, validRow+"::1,x,k,1,v\n"), `custom.csv:2: key_id "x"`},
		{serveArgs + " -thrift " + usedAddr, "another address with -thrift"},
		{"lookup -uwsgi " + unusedAddr, "requires an IP address"},
		{"lookup -uwsgi " + unusedAddr + " 192.0.2", "not an IP address"},
		{"lookup -uwsgi " + unusedAddr + " 192.0.2.1 -timeout 1s", "put -timeout before"},
		{"lookup -uwsgi " + unusedAddr + " 192.0.2.1", "start `ipservice serve`"},
		{"lookup -url http://" + unusedAddr + " 192.0.2.1", "start `ipservice serve`"},
		{"lookup -timeout 1ms -url http://" + usedAddr + " 192.0.2.1", "deadline exceeded"},
	} {
		ipservice.expectFailure(t, c.args, c.expected)
	}
}
