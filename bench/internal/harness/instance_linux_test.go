package harness

import (
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"testing"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/internal/testbed"
)

const testEnvVar = "BATON_BENCH_TEST"

func TestMain(m *testing.M) {
	child.Main(map[string]child.ServeFunc{"env": serveEnvVar})
	m.Run()
}

// serveEnvVar sends the value of testEnvVar on each connection.
func serveEnvVar(network, addr string) error {
	l, err := net.Listen(network, addr)
	for err == nil {
		var conn net.Conn
		conn, err = l.Accept()
		if err == nil {
			_, _ = io.WriteString(conn, os.Getenv(testEnvVar)) // a readiness probe does not read it
			err = conn.Close()
		}
	}
	return err
}

func TestWithServersAppliesEnvAndProbe(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("the harness requires two cores")
	}
	implementations := []Implementation{
		{Label: "set", Server: "env", Env: []string{testEnvVar + "=value"}, Probe: func() error { return nil }},
		{Label: "unavailable", Server: "env", Probe: func() error { return errors.New("forbidden") }},
		{Label: "unset", Server: "env"},
	}
	var values []string
	readValues := func(instances []Instance) error {
		for _, inst := range instances {
			conn, err := net.Dial("unix", inst.Addr.String())
			testbed.RequireNoError(t, err)
			value, err := io.ReadAll(conn)
			testbed.RequireNoError(t, errors.Join(err, conn.Close()))
			values = append(values, inst.Label+": "+string(value))
		}
		return nil
	}
	all := *regexp.MustCompile("")
	results, err := Run(t.Context(), &Options{TableFilter: all, BaselineFilter: all}, []Suite{{Run: func(s *Session) error {
		return s.RunTable("table", func(*report.Table) error { return s.WithServers(implementations, "unix", s.ServerCore, readValues) })
	}}})
	testbed.RequireNoError(t, err)
	if expected := []string{"set: value", "unset: "}; !slices.Equal(values, expected) {
		t.Errorf("the servers sent %q, expected %q", values, expected)
	}
	if notes, expected := results.Tables[0].Notes, []string{"skipped unavailable: forbidden"}; !slices.Equal(notes, expected) {
		t.Errorf("Notes = %q, expected %q", notes, expected)
	}
}
