package sys

import (
	"io"
	"io/fs"
	"syscall"
)

// A File is an *os.File, also in the wrapper that io.Copy puts around one.
type File interface {
	syscall.Conn
	io.Seeker
	Stat() (fs.FileInfo, error)
}

// GetRemainingBytes returns the number of bytes after the position of a regular file, and 0 for any other kind.
func GetRemainingBytes(f File) int64 {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	position, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0
	}
	return info.Size() - position
}
