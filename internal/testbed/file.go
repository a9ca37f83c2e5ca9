package testbed

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// A File counts the bytes that are copied out of it by Read, which sendfile does not call.
type File struct {
	*os.File
	Copied atomic.Int64
}

// NewFile returns an open file that holds content, and is removed when the test ends.
func NewFile(t testing.TB, content []byte) *File {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "content"))
	RequireNoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteAt(content, 0)
	RequireNoError(t, err)
	return &File{File: file}
}

func (f *File) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.Copied.Add(int64(n))
	return n, err
}
