package testbed

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// getUnprivilegedUser returns the user for a peer that must not need root, or nil for the test's own.
func getUnprivilegedUser() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// writeConfig puts a configuration in a new directory that belongs to user.
func writeConfig(t testing.TB, text string, user *syscall.Credential) (dir, file string) {
	t.Helper()
	dir = NewShortTempDir(t)
	file = filepath.Join(dir, "server.conf")
	RequireNoError(t, os.WriteFile(file, []byte(text), 0o644))
	if user != nil {
		RequireNoError(t, os.Chown(dir, int(user.Uid), int(user.Gid)))
	}
	return dir, file
}

func readExample(t testing.TB, examples, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(examples, name))
	RequireNoError(t, err)
	return string(text)
}

// writeCertificateFiles puts files in a new directory, for a peer that may run as another
// user. It returns the directory with a trailing slash.
func writeCertificateFiles(t testing.TB, files map[string][]byte) string {
	t.Helper()
	dir := NewShortTempDir(t)
	RequireNoError(t, os.Chmod(dir, 0o711))
	for name, content := range files {
		RequireNoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return dir + "/"
}

// replaceRequired fails if text lacks old, since a peer would then use an address that is not the test's.
func replaceRequired(t testing.TB, text, old, replacement string) string {
	t.Helper()
	if !strings.Contains(text, old) {
		t.Fatalf("the configuration lacks %q", old)
	}
	return strings.ReplaceAll(text, old, replacement)
}
