package thriftsrv_test

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv/internal/sample"
)

// newAllTypesValue returns a Value with a field of each type, set to boundary values.
func newAllTypesValue() *sample.Value {
	return &sample.Value{
		Flag: true, Tiny: math.MinInt8, Small: math.MinInt16, Medium: math.MaxInt32, Large: math.MinInt64, Real: -1.5e-300,
		Text:    "é世 \"quoted\" ]}[{ \n\x00\\",
		Data:    testbed.NewPayload(1, 10),
		Colour:  sample.Colour_BLUE,
		Numbers: []int64{0, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, math.MaxInt64},
		Names:   []string{"", "ann"},
		Table:   map[int32][]map[string]bool{-1: {{"yes": true, "no": false}, {}}, 2: {}},
		Choice:  &sample.Choice{Word: new("word")},
		Chain:   newNodeChain(3),
	}
}

func newNodeChain(length int) (head *sample.Node) {
	for range length {
		head = &sample.Node{Child: head}
	}
	return head
}

func expectEcho(t *testing.T, s sample.Base, value *sample.Value) {
	t.Helper()
	if got, err := s.Echo(contextWithTimeout(t), value); err != nil || !got.Equals(value) {
		t.Fatalf("echo returned %.300v, %v; expected %.300v", got, err, value)
	}
}

func expectDeclaredException(t *testing.T, err error, reason string) {
	t.Helper()
	if refusal, ok := errors.AsType[*sample.Refusal](err); !ok || refusal.Reason != reason {
		t.Fatalf("the error is %v; expected a Refusal for the reason %q", err, reason)
	}
}

// checkAllFeatures uses every feature of the IDL. newClient returns a client for a service name.
func checkAllFeatures(t *testing.T, newClient func(service string) thrift.TClient) {
	t.Helper()
	ctx := contextWithTimeout(t)
	for _, service := range []string{"", "Sample"} {
		s := sample.NewSampleClient(newClient(service))
		expectEcho(t, s, newAllTypesValue())
		expectEcho(t, s, sample.NewValue())
		_, err := s.Run(ctx, "reject")
		expectDeclaredException(t, err, "requested")
		_, err = s.Run(ctx, "fail")
		expectException(t, err, thrift.INTERNAL_ERROR, "undeclared")
		testbed.RequireNoError(t, s.Fire(ctx, t.Name()))
		expectRun(t, s, "fired", t.Name())
	}
	second := sample.NewSecondClient(newClient("Second"))
	testbed.RequireNoError(t, second.Check(ctx, true))
	expectDeclaredException(t, second.Check(ctx, false), "not ok")
}

func TestApacheGoClient(t *testing.T) {
	forEachCombination(t, allDeployments, serverConfig{}, func(t *testing.T, e *endpoint, enc encoding) { checkAllFeatures(t, e.connect(t, enc).newServiceClient) })
}

func TestEchoOfLargeValue(t *testing.T) {
	value := &sample.Value{Data: testbed.NewPayload(1, 300_001)}
	forEachDeployment(t, allDeployments, func(t *testing.T, dep deployment) {
		e := dep.startServer(t, serverConfig{})
		forEachEncoding(t, []encoding{defaultEncoding, {json, buffered}, {compact, framed}, {binary, header}}, func(t *testing.T, enc encoding) {
			expectEcho(t, e.connect(t, enc), value)
		})
	})
}

func TestNonMultiplexedProcessor(t *testing.T) {
	config := serverConfig{processor: sample.NewSampleProcessor(sample.NewService(nil))}
	forEachCombination(t, []deployment{tcpDeployment, uwsgiDeployment}, config, func(t *testing.T, e *endpoint, enc encoding) {
		c := e.connect(t, enc)
		testbed.RequireNoError(t, c.Fire(contextWithTimeout(t), "oneway"))
		expectRun(t, c, "fired", "oneway")
		expectEcho(t, c, newAllTypesValue())
	})
}

func TestPythonClient(t *testing.T) {
	testbed.CheckLeaks(t)
	var endpoints []*endpoint
	for _, dep := range allDeployments {
		if dep != uwsgiDeployment { // Python needs nginx for that
			endpoints = append(endpoints, dep.startServer(t, serverConfig{}))
		}
	}
	runPython(t, endpoints)
}

// newPythonCommand returns a command that runs script with a case for every endpoint in every encoding.
func newPythonCommand(t *testing.T, script string, endpoints []*endpoint) *exec.Cmd {
	t.Helper()
	// Only Debian's own Python sees Debian's packages.
	python := testbed.RequireProgram(t, "/usr/bin/python3", "python3-thrift")
	if exec.CommandContext(t.Context(), python, "-c", "import thrift.Thrift").Run() != nil {
		// No program has this name, so RequireProgram skips or fails as for any missing program.
		testbed.RequireProgram(t, "Python's thrift module", "python3-thrift")
	}
	stubs := generateCode(t, "py")
	authority := filepath.Join(stubs, "authority.pem")
	testbed.RequireNoError(t, os.WriteFile(authority, getCertificate().CertPEM, 0o600))
	var cases strings.Builder
	for _, e := range endpoints {
		url := e.url
		if e.isSocket() {
			url = e.name + "://" + e.addr.String()
		}
		for _, enc := range allEncodings {
			fmt.Fprintln(&cases, url, enc.protocol, enc.envelope)
		}
	}
	cmd := exec.CommandContext(t.Context(), python, "-B", script, authority)
	cmd.Env, cmd.Stdin = []string{"PYTHONPATH=" + stubs}, strings.NewReader(cases.String())
	return cmd
}

// runPython calls every endpoint in every encoding from one Python process.
func runPython(t *testing.T, endpoints []*endpoint) {
	t.Helper()
	cmd := newPythonCommand(t, "testdata/client.py", endpoints)
	if out, expected := runCommand(t, cmd), fmt.Sprintln(len(endpoints)*len(allEncodings), "passed"); !strings.HasSuffix(out, expected) {
		t.Fatalf("Python printed %q; expected %q", out, expected)
	}
}

func runCommand(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// generateCode runs the system's compiler on the sample, and returns the directory of its output.
func generateCode(t *testing.T, language string) string {
	t.Helper()
	dir := t.TempDir()
	compiler := testbed.RequireProgram(t, "thrift", "thrift-compiler")
	runCommand(t, exec.CommandContext(t.Context(), compiler, "--gen", language, "-out", dir, "internal/sample/sample.thrift"))
	return dir
}

// buildWithSystemCompiler builds testdata/server with fresh code in place of the committed sample.
func buildWithSystemCompiler(t *testing.T) string {
	t.Helper()
	dir := generateCode(t, "go:skip_remote")
	var replacements []string
	for _, name := range []string{"sample.go", "sample-consts.go", "GoUnusedProtection__.go"} {
		replacements = append(replacements, fmt.Sprintf("%q: %q", "internal/sample/"+name, filepath.Join(dir, "sample", name)))
	}
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "server")
	testbed.RequireNoError(t, os.WriteFile(overlay, []byte(`{"Replace": {`+strings.Join(replacements, ",")+"}}"), 0o600))
	runCommand(t, exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "-o", program, "./testdata/server"))
	return program
}

// Debian's compiler is years older than the library, and its code is what many users have.
func TestCodeFromSystemCompiler(t *testing.T) {
	testbed.CheckLeaks(t)
	cmd := exec.Command(buildWithSystemCompiler(t))
	deployments := []deployment{tcpDeployment, nginxDeployments[0], listenerDeployment} // in the order that the program expects
	var addrs []net.Addr
	for _, dep := range deployments {
		l := testbed.Listen(t, dep.network)
		testbed.PassListener(t, cmd, l)
		addrs = append(addrs, l.Addr())
	}
	testbed.StartProcess(t, cmd)
	var endpoints []*endpoint
	for i, dep := range deployments {
		e := dep.newEndpoint(t, addrs[i])
		endpoints = append(endpoints, e)
		t.Run(dep.name, func(t *testing.T) {
			forEachEncoding(t, allEncodings, func(t *testing.T, enc encoding) {
				c := e.connect(t, enc)
				checkAllFeatures(t, c.newServiceClient)
				expectFaultsAreExceptions(t, c)
			})
		})
	}
	t.Run("python", func(t *testing.T) { runPython(t, endpoints) })
}
