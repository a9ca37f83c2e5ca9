package config

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
)

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "app.ini")
	testbed.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func joinMemoryStore(t *testing.T) *coord.Node {
	node, err := coord.Join(t.Context(), coord.NewMemory(), nil)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = node.Close() })
	return node
}

func assertSetting[T Value](t *testing.T, s *Settings, key string, fallback, expected T, source string) {
	t.Helper()
	if got, err := s.Get(key, fallback); err != nil || got != expected || s.Source(key) != source {
		t.Errorf("%s is %v from %s (%v), expected %v from %s", key, got, s.Source(key), err, expected, source)
	}
}

func assertErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("the error %v lacks %q", err, substring)
		}
	}
}

func TestLoadPrefersHighestLayer(t *testing.T) {
	node, own, shared := joinMemoryStore(t), writeTempFile(t, "a = yes"), writeTempFile(t, "[Worker]\nA = no\nb = 2s\n[general]\nb = 1s\n[other]\nc = 9")
	testbed.RequireNoError(t, Upload(t.Context(), node, writeTempFile(t, "a=0\nb=0\nc=0\nd=0.5\n[worker]\nc=7")))
	testbed.RequireNoError(t, Upload(t.Context(), node, writeTempFile(t, "[other]\nd=1"))) // the sections above are kept
	s, err := Load(t.Context(), &Options{Component: "WORKER", File: own, SharedFile: shared, Node: node})
	testbed.RequireNoError(t, err)
	assertSetting(t, s, "A", false, true, own+" [general]")
	assertSetting(t, s, "b", 0, 2*time.Second, shared+" [worker]")
	assertSetting(t, s, "c", 0, 7, "the store [worker]")
	assertSetting(t, s, "d", 0, 0.5, "the store [general]")
	assertSetting(t, s, "e", "none", "none", "the default")
	_, err = s.Get("b", int64(1))
	assertErrorContains(t, err, "b in "+shared+" [worker]", `"2s"`, "int64")
}

func TestLoadFailsOnUnreadableLayer(t *testing.T) {
	_, err := Load(t.Context(), &Options{SharedFile: filepath.Join(t.TempDir(), "absent.ini")})
	assertErrorContains(t, err, "absent.ini")
	node := joinMemoryStore(t)
	testbed.RequireNoError(t, node.Close())
	_, err = Load(t.Context(), &Options{Node: node})
	assertErrorContains(t, err, "the store [general]")
}

func TestLoadReadsOnlyStoreFormatOne(t *testing.T) {
	node := joinMemoryStore(t)
	testbed.RequireNoError(t, node.Put(t.Context(), "mesh/config/general", []byte(`{"format":1,"values":{"Port":"80"}}`)))
	testbed.RequireNoError(t, node.Put(t.Context(), "mesh/config/new", []byte(`{"format":2}`)))
	s, err := Load(t.Context(), &Options{Node: node})
	testbed.RequireNoError(t, err)
	assertSetting(t, s, "port", 0, 80, "the store [general]")
	_, err = Load(t.Context(), &Options{Node: node, Component: "new"})
	assertErrorContains(t, err, "format 2")
}

const validFile = "[app]\nname = a b\nsecret = x#y;%(name)s\\\nempty =\n"

func TestParseFileAcceptsSyntaxVariants(t *testing.T) {
	expected := section{"name": "a b", "secret": `x#y;%(name)s\`, "empty": ""}
	for _, text := range []string{
		validFile, "\ufeff" + validFile, strings.TrimSpace(validFile), strings.ReplaceAll(validFile, "\n", "\r\n"), strings.ReplaceAll(validFile, "\n", "\r"),
		strings.ReplaceAll(validFile, "\n", "\t# why\n\n; more\n  "), strings.ReplaceAll(validFile, "[app]\nname = ", "[ App ]\nNAME:"),
		strings.ReplaceAll(validFile, "a b", `"a b" ; it's "so"`), strings.ReplaceAll(validFile, "a b", "'a b'  "), validFile + validFile,
		validFile + "\ufeff" + validFile, strings.ReplaceAll(validFile, "[app]", "[app] ; see [other]"), strings.ReplaceAll(validFile, "a b", "\u00a0a b\u00a0# why"),
	} {
		if got, err := parseFile([]byte(text)); err != nil || !maps.Equal(got["app"], expected) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for rawValue, expected := range map[string]string{
		`"b # c"`: "b # c", "#fff": "#fff", "; none": "", "#": "", "'`b`c'": "`b`c", `b "c"`: `b "c"`, `" b "`: " b ", "b=c:d": "b=c:d",
	} {
		if got, err := parseFile([]byte("a = " + rawValue)); err != nil || got[generalSection]["a"] != expected {
			t.Errorf("%s gave %q, %v", rawValue, got, err)
		}
	}
}

func TestParseFileRejectsAmbiguousLineWithoutQuotingValue(t *testing.T) {
	for line, cause := range map[string]string{
		"\xff\xfea\x00": "UTF-8", "A=secret": "line 2: [general] has two different", "a=": "two different", "[DEFAULT]\n[general]\na=2": "two different",
		"[app": "line 2: a section", "[app] b = secret": "line 2: a section", "[ ]": "line 2: a section",
		"password secret": "line 2: expected key = value", "export b=secret": "line 2: expected key = value", "// b = secret": "line 2: expected key = value",
		`b = "secret`: "line 2: the value of b", `b = "secret" and "more"`: "line 2: the value of b", "b = “secret”": "line 2: the value of b",
		"b = `secret\nc = `": "line 2: the value of b", `b = """secret"""`: "line 2: the value of b",
	} {
		_, err := parseFile([]byte("a = 1\r\n" + line))
		assertErrorContains(t, err, cause)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error repeats the value: %v", err)
		}
	}
}

func FuzzParseFile(f *testing.F) {
	f.Add(validFile)
	f.Fuzz(func(t *testing.T, text string) {
		sections, _ := parseFile([]byte(text))
		if !strings.ContainsAny(text, "\"\r\n\x00") && utf8.ValidString(text) {
			if quoted, err := parseFile([]byte(`a = "` + text + `"`)); err != nil || quoted[generalSection]["a"] != text {
				t.Errorf("in quotes it became %q, %v", quoted, err)
			}
		}
		for name := range sections {
			if name != strings.ToLower(name) {
				t.Errorf("the section %q has kept its case", name)
			}
		}
	})
}
