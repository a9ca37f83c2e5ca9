package report

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func loadFixture(t *testing.T) *Results {
	t.Helper()
	r, err := Load("testdata/format1.json")
	testbed.RequireNoError(t, err)
	return r
}

func TestLoadAndSaveRoundTripFormat1(t *testing.T) {
	r := loadFixture(t)
	first := r.Tables[0]
	if cell, _ := first.Cell("rival", "CPU µs"); cell != (Summary{10, 12, 14}) || !first.Targets[0].Met || first.Notes[0] != "a note" ||
		r.Tables[1].Curve.X != "connections" || r.Versions["Go"] != "1.26.8" || r.Started.Year() != 2027 {
		t.Fatalf("Load = %+v with first table %+v; expected the values in format1.json", r, first)
	}
	path := filepath.Join(t.TempDir(), "r.json")
	testbed.RequireNoError(t, r.Save(path))
	if reloaded, err := Load(path); err != nil || !reflect.DeepEqual(reloaded, r) {
		t.Fatalf("Load after Save = %+v, %v; expected %+v", reloaded, err, r)
	}
}

func TestLoadRejectsInvalidFiles(t *testing.T) {
	for text, expected := range map[string]string{
		"": "not a results file", "<html>": "not a results file", "{}": "not a results file",
		`{"format":1,"tables":[null]}`: "not a results file", `{"format":2,"tables":7}`: "format 2",
	} {
		path := filepath.Join(t.TempDir(), "r.json")
		testbed.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), path) {
			t.Errorf("Load of %q: error = %v; expected the path and %q", text, err, expected)
		}
	}
}

func TestCompareMarksOnlySignificantChanges(t *testing.T) {
	before, after := loadFixture(t), loadFixture(t)
	for _, row := range after.Tables[0].Rows {
		for i := range row.Samples["CPU µs"] {
			row.Samples["CPU µs"][i] *= 1.2
		}
	}
	var out strings.Builder
	testbed.RequireNoError(t, Compare(&out, before, after))
	for _, expected := range []string{`native>.* \+20% \*\n`, `rival.* \+20%\n`, `the 1 changes`} {
		if !regexp.MustCompile(expected).MatchString(out.String()) {
			t.Errorf("expected output matching %s, got:\n%s", expected, &out)
		}
	}
}

func TestSavePageIsSelfContained(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.html")
	testbed.RequireNoError(t, loadFixture(t).SavePage(path))
	page, err := os.ReadFile(path)
	testbed.RequireNoError(t, err)
	if n := strings.Count(string(page), "<svg"); n != 2 {
		t.Errorf("the page has %d plots, expected 2", n)
	}
	if found := regexp.MustCompile(`<native>|<body>|src=|<link|url\(`).Find(page); found != nil {
		t.Errorf("the page contains %s, which is unescaped text or an external reference", found)
	}
}
