package suites

import (
	"fmt"
	"slices"
	"strings"

	"github.com/baton/baton/bench/internal/harness"
)

const soakSuiteName = "soak"

// The row names that several suites use. Result files are compared by table title, row name and column name.
const (
	syscallOnlyRow = "floor"
	nativeRow      = "Baton native"
	httpHandlerRow = "Baton http.Handler"
	stdNetRow      = "standard net"
	gnetRow        = "gnet"
	uwsgiCoreRow   = "uWSGI C core"
	fasthttpRow    = "fasthttp"
	fibRow         = "fib"
	hertzRow       = "Hertz"
	stdHTTPRow     = "net/http"
	batonRow       = "Baton"
	apacheRow      = "Apache"
)

func listSuites() []harness.Suite {
	return []harness.Suite{
		{Name: "uwsgi", Run: runUWSGISuite},
		{Name: "http", Run: runHTTPSuite},
		{Name: "steady", Run: runSteadySuite},
		{Name: "http2", Run: runHTTP2Suite},
		{Name: "client", Run: runClientSuite},
		{Name: "thrift", Run: runThriftSuite},
		{Name: "echo", Run: runEchoSuite},
		{Name: "udp", Run: runUDPSuite},
		{Name: "zmtp", Run: runZMTPSuite},
		{Name: "coord", Run: runCoordSuite},
		{Name: "exchange", Run: runExchangeSuite},
		{Name: "sweep", Run: runSweepSuite},
		{Name: "overload", Run: runOverloadSuite},
		{Name: soakSuiteName, Run: runSoakSuite},
	}
}

// ListNames returns the names of all suites, in the order in which they run.
func ListNames() (names []string) {
	for _, s := range listSuites() {
		names = append(names, s.Name)
	}
	return names
}

// Select returns the suites called names or, if names is empty, all but the soak.
func Select(names []string) ([]harness.Suite, error) {
	for _, name := range names {
		if !slices.Contains(ListNames(), name) {
			return nil, fmt.Errorf("unknown suite %q; the suites are %s", name, strings.Join(ListNames(), ", "))
		}
	}
	return slices.DeleteFunc(listSuites(), func(s harness.Suite) bool {
		return !slices.Contains(names, s.Name) && (len(names) > 0 || s.Name == soakSuiteName)
	}), nil
}
