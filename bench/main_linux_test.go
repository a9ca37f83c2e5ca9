package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/baton/baton/bench/internal/catalog"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

func expectOutput(t *testing.T, executable, pattern string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), executable, args...)
	cmd.Dir = filepath.Dir(executable)
	if output, _ := cmd.CombinedOutput(); !regexp.MustCompile(pattern).Match(output) {
		t.Errorf("bench %v: expected output matching %s, got:\n%s", args, pattern, output)
	}
}

func TestCommands(t *testing.T) {
	executable := testbed.BuildProgram(t)
	for name, test := range map[string]func(*testing.T, string){
		"load and compare": testLoadResultsCanBeCompared, "load over HTTP/2": testLoadUsesHTTP2WithStreamsFlag,
		"record": testRecordedCallCanBeReplayed, "profiles": testProfileFlagSavesProfiles, "interrupt": testInterruptKillsChildren,
	} {
		t.Run(name, func(t *testing.T) { test(t, executable) })
	}
}

func testLoadResultsCanBeCompared(t *testing.T, executable string) {
	addr := testbed.Serve(t, "unix", &uwsgi.Server{Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Token") != "secret" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, "hello")
	}))}).String()
	loadArgs := func(extraArgs ...string) []string {
		return append([]string{"load", "-d", "30ms", "-uwsgi", addr, "http://localhost/"}, extraArgs...)
	}
	expectOutput(t, executable, `(?s)4 in flight +[1-9].*p99.*throughput.*ramp.html`, loadArgs("-H", "Token: secret", "-c", "1,4", "-out", "ramp")...)
	expectOutput(t, executable, `no request succeeded: unexpected response: status 403`, loadArgs()...)
	expectOutput(t, executable, `3 tables were compared`, "compare", "ramp.json", "ramp.json")
	expectOutput(t, executable, `-c contains "0"`, loadArgs("-c", "0")...)
	expectOutput(t, executable, `cannot connect`, "load", "http://"+testbed.FindFreeAddr(t, "tcp").String())
	expectOutput(t, executable, `unknown suite "htp"; the suites are uwsgi`, "htp")
	if saved, err := os.ReadFile(filepath.Join(filepath.Dir(executable), "ramp.json")); err != nil || strings.Contains(string(saved), "secret") {
		t.Errorf("result file = %s, error = %v; expected a file without the header value", saved, err)
	}
}

func testLoadUsesHTTP2WithStreamsFlag(t *testing.T, executable string) {
	addr := testbed.ServeHTTP(t, "tcp", &uwsgi.Server{Protocols: testbed.NewHTTP2Protocols(), Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
		}
	}))}).String()
	expectOutput(t, executable, `(?s)over HTTP/2.*8 in flight +[1-9]\S* +[1-9]\S* +0 +0 `, "load", "-d", "30ms", "-c", "8", "-streams", "4", "http://"+addr)
	expectOutput(t, executable, `-streams is -1`, "load", "-streams", "-1", "http://"+addr)
	expectOutput(t, executable, `cannot be used with -uwsgi`, "load", "-streams", "4", "-uwsgi", addr, "http://localhost/")
}

func testRecordedCallCanBeReplayed(t *testing.T, executable string) {
	call := filepath.Join(t.TempDir(), "call")
	recorder := testbed.StartProcess(t, exec.Command(executable, "record", "-listen", "127.0.0.1:0", call))
	client, err := thriftsrv.NewClient("http://"+recorder.Output.WaitForMatch(t, `call to (\S+),`), nil)
	testbed.RequireNoError(t, err)
	if _, err := catalog.NewCatalogClient(client).Find(t.Context(), "chairs", 0, 3); err == nil {
		t.Error("Find succeeded; expected record to close the connection without a response")
	}
	testbed.Receive(t, recorder.Done, "the recorder to exit")
	socket := testbed.Serve(t, "tcp", &thriftsrv.Server{Processor: servers.NewProcessor()})
	gateway := testbed.Serve(t, "tcp", &uwsgi.Server{Handler: thriftsrv.NewHandler(servers.NewProcessor(), nil)})
	const allValidPattern = `2 in flight +[1-9]\S* +[1-9]\S* +0 +0 `
	expectOutput(t, executable, allValidPattern, "load", "-d", "30ms", "-c", "2", "-thrift", call, "thrift://"+socket.String())
	expectOutput(t, executable, allValidPattern, "load", "-d", "30ms", "-c", "2", "-thrift", call, "-uwsgi", gateway.String(), "http://localhost/")
}

func testProfileFlagSavesProfiles(t *testing.T, executable string) {
	dir := t.TempDir()
	expectOutput(t, executable, `Results:`, "udp", "-quick", "-tables", "1024", "-rivals", "gnet", "-profile", dir, "-out", dir+"/r")
	r, err := report.Load(dir + "/r.json")
	testbed.RequireNoError(t, err)
	if profiles, _ := filepath.Glob(dir + "/*Baton.*.pprof"); len(profiles) != 2 || len(r.Tables) != 1 || len(r.Tables[0].Rows) != 2 {
		t.Errorf("got profiles %v and %d tables, the first %+v; expected 2 profiles and 1 table with 2 rows", profiles, len(r.Tables), r.Tables[0])
	}
}

func listChildPIDs(pid int) (children []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have exited
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

func testInterruptKillsChildren(t *testing.T, executable string) {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		t.Skip("this kernel does not list a process's children")
	}
	p := testbed.StartProcess(t, exec.Command(executable, "udp", "-full", "-out", filepath.Join(t.TempDir(), "r")))
	var children []string
	testbed.WaitUntil(t, "the servers have started", func() bool {
		children = listChildPIDs(p.Pid)
		return len(children) > 3
	})
	testbed.RequireNoError(t, p.Signal(os.Interrupt))
	testbed.Receive(t, p.Done, "the harness to exit")
	p.Output.WaitForText(t, "interrupted")
	for _, pid := range children {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			t.Errorf("child process %s still exists", pid)
		}
	}
}
