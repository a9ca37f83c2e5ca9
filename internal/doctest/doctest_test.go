// Package doctest holds the tests that check the README's program and the links of the docs.
package doctest

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

const root = "../.."

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testbed.RequireNoError(t, err)
	return string(text)
}

// findCodeBlock returns the README's first code block that has the language and the text.
func findCodeBlock(t *testing.T, language, text string) string {
	t.Helper()
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readFile(t, root+"/README.md"), -1) {
		if strings.Contains(m[1], text) {
			return m[1]
		}
	}
	t.Fatalf("the README has no %s block with %q", language, text)
	return ""
}

func TestREADMEProgramServesBehindNginx(t *testing.T) {
	const printedAddr = "127.0.0.1:3031"
	dir, addr := t.TempDir(), testbed.FindFreeAddr(t, "tcp")
	clone, err := filepath.Abs(root)
	testbed.RequireNoError(t, err)
	localizer := strings.NewReplacer(printedAddr, addr.String(), "/path/to/clone", `"$CLONE"`, "include uwsgi_params;", testbed.UWSGIParams)
	testbed.RequireNoError(t, os.WriteFile(dir+"/main.go", []byte(localizer.Replace(findCodeBlock(t, "go", printedAddr))), 0o644))

	// The clone's checksums and the module cache replace network access.
	testbed.RequireNoError(t, os.WriteFile(dir+"/go.sum", []byte(readFile(t, root+"/go.sum")), 0o644))
	build := exec.Command("sh", "-ec", localizer.Replace(findCodeBlock(t, "sh", "go mod edit"))+"go build -o hello")
	build.Dir, build.Env = dir, append(os.Environ(), "CLONE="+clone, "GOPROXY=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	testbed.StartProcess(t, exec.Command(dir+"/hello"))
	testbed.WaitForListener(t, addr)
	nginx := testbed.StartNginx(t, testbed.NginxConfig{Server: localizer.Replace(findCodeBlock(t, "nginx", printedAddr))})
	response, err := (&http.Client{Timeout: testbed.DefaultTimeout}).Get(nginx.URL + "/ada")
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	testbed.Expect(t, response.Body, "hello, ada\n")
}

var (
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	code        = regexp.MustCompile("(?s)```.*?```|`[^`]*`")
)

func listAnchors(text string) (all []string) {
	for _, m := range heading.FindAllStringSubmatch(text, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}

func TestREADMEListsEveryPageAndLinksResolve(t *testing.T) {
	pages, err := filepath.Glob(root + "/docs/*.md")
	testbed.RequireNoError(t, err)
	for _, page := range pages {
		if !strings.Contains(readFile(t, root+"/README.md"), "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	for _, page := range append(pages, root+"/README.md") {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(readFile(t, page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil || m[2] != "" && !slices.Contains(listAnchors(readFile(t, target)), m[2]) {
				t.Errorf("%s has the dead link %s", page, m[0])
			}
		}
	}
}
