// Package importtest holds the test that checks the dependencies of each library package.
package importtest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/baton/baton"

// commonModules may be linked by every package.
var commonModules = []string{"golang.org/x/sys", "golang.org/x/net", "golang.org/x/text", "github.com/valyala/bytebufferpool"}

// mayLink lists, for each library package, what it may link besides the
// standard library, commonModules and Baton's internal packages.
var mayLink = map[string][]string{
	"poller":                {},
	"dispatcher":            {"poller"},
	"net":                   {"poller", "dispatcher"},
	"net/lifecycle":         {"github.com/cloudflare/tableflip", "github.com/coreos/go-systemd/v22/activation", "github.com/coreos/go-systemd/v22/daemon"},
	"mesh":                  {"poller", "dispatcher", "net", "mesh/zmtp", "mesh/coord", "mesh/coord/internal/backend", "mesh/internal/balance", "mesh/internal/exchangewire", "mesh/internal/callrouter"},
	"mesh/exchange":         {"poller", "dispatcher", "net", "mesh/zmtp", "mesh/internal/balance", "mesh/internal/exchangewire", "mesh/internal/callrouter"},
	"mesh/thriftcodec":      {"github.com/apache/thrift/lib/go/thrift"},
	"mesh/config":           {"mesh/coord", "mesh/coord/internal/backend"},
	"mesh/zmtp":             {"poller", "dispatcher", "net"},
	"mesh/coord":            {"mesh/coord/internal/backend"},
	"mesh/coord/redisstore": append(linkedBy("github.com/redis/rueidis"), "mesh/coord", "mesh/coord/internal/backend"),
	"httpclient":            {"poller", "dispatcher", "net"},
	"uwsgi":                 {"poller", "dispatcher", "net"},
	"uwsgi/metrics":         append(linkedBy("github.com/prometheus/client_golang/prometheus"), "poller", "dispatcher", "net", "uwsgi"),
	"uwsgi/statsocket":      {"poller", "dispatcher", "net", "uwsgi"},
	"uwsgi/uwsgitest":       {"poller", "dispatcher", "net", "uwsgi"},
	"thriftsrv":             {"poller", "dispatcher", "net", "uwsgi", "httpclient", "github.com/apache/thrift/lib/go/thrift"},
}

// linkedBy returns a library and all that it links.
func linkedBy(library string) []string {
	out, _ := exec.Command("go", "list", "-deps", library).Output() // a failure allows nothing
	return strings.Fields(string(out))
}

func runGoList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatalf("go list %v: %v", args, err)
	}
	return strings.Fields(strings.ReplaceAll(string(out), module+"/", ""))
}

func TestPackagesLinkOnlyAllowedDependencies(t *testing.T) {
	for _, pkg := range runGoList(t, module+"/...") {
		if strings.Contains(pkg, "internal/") || strings.HasPrefix(pkg, "examples/") {
			continue
		}
		allowed, known := mayLink[pkg]
		if !known {
			t.Errorf("add %s to mayLink", pkg)
		}
		for _, dep := range runGoList(t, "-deps", "-f", "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}", module+"/"+pkg) {
			shared := slices.ContainsFunc(commonModules, func(m string) bool { return strings.HasPrefix(dep+"/", m+"/") }) ||
				strings.HasPrefix(dep, "internal/") && dep != "internal/testbed"
			if !shared && !slices.Contains(allowed, dep) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestNoPackageUsesCgo(t *testing.T) {
	t.Setenv("CGO_ENABLED", "1")
	if users := runGoList(t, "-f", "{{if .CgoFiles}}{{.ImportPath}}{{end}}", module+"/..."); len(users) > 0 {
		t.Fatalf("%v use cgo", users)
	}
}
