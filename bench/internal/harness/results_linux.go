package harness

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/bench/internal/report"
)

// baselineModules and baselinePrograms are the dependencies whose versions a result file records.
var (
	baselineModules  = regexp.MustCompile(`/(gnet|netpoll|nbio|fasthttp|fib|hertz|chi|connect|thrift|zmq4|redsync|rueidis|grpc|nats-server)(/v\d+)?$`)
	baselinePrograms = [][]string{{"nginx", "-v"}, {"uwsgi", "--version"}, {"redis-server", "--version"}, {"h2load", "--version"}}
)

// NewResults returns results with no tables that describe this machine and build.
func NewResults() *report.Results {
	results := &report.Results{
		Format: report.Format, Started: time.Now(), Machine: describeMachine(), Command: "bench",
		Versions: map[string]string{"Go": strings.TrimPrefix(runtime.Version(), "go")},
	}
	if commit, err := exec.Command("git", "describe", "--always", "--dirty").Output(); err == nil {
		results.Versions["Baton"] = strings.TrimSpace(string(commit))
	}
	return results
}

func addBaselineVersions(versions map[string]string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if match := baselineModules.FindStringSubmatch(module.Path); match != nil {
				versions[match[1]] = strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	for _, args := range baselinePrograms {
		output, _ := NewCommand(args[0], args[1:]...).CombinedOutput() // a missing program has no version
		if version := regexp.MustCompile(`\d+\.\d+\.\d+`).Find(output); version != nil {
			versions[args[0]] = string(version)
		}
	}
}

func describeMachine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // on failure, report the architecture
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it cannot fail
	release, _, _ := strings.Cut(unix.ByteSliceToString(kernel.Release[:]), "-")
	return fmt.Sprintf("%s, %d cores, Linux %s", processor, runtime.NumCPU(), release)
}
