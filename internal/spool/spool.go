// Package spool buffers a request body in an unlinked temporary file.
package spool

import (
	"io"
	"os"

	"github.com/baton/baton/internal/buffer"
)

// ChunkBytes is the most that a Spool keeps in memory, and the size of each write to its file.
const ChunkBytes = 64 << 10

// A Spool is a first-in, first-out buffer that keeps its last chunk in memory and the rest in a file.
// The zero value is empty.
type Spool struct {
	file        *os.File
	fileBytes   int64
	tail        *buffer.Buffer // the bytes that follow the file's
	readOffset  int64
	unreadBytes int64
}

// Len returns the number of unread bytes.
func (s *Spool) Len() int64 { return s.unreadBytes }

// Available returns the memory to fill before a call of Commit.
func (s *Spool) Available() []byte {
	if s.tail == nil {
		s.tail = buffer.Get(ChunkBytes)
	}
	return s.tail.Available()
}

// Commit appends the first n bytes of Available. After an error they can still be read, but no more can be added.
func (s *Spool) Commit(n int) (err error) {
	s.tail.Extend(n)
	s.unreadBytes += int64(n)
	if len(s.tail.Available()) > 0 {
		return nil
	}
	if s.file == nil {
		s.file, err = os.CreateTemp("", "baton-body-")
		if err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	if _, err := s.file.WriteAt(s.tail.B, s.fileBytes); err != nil {
		return err
	}
	s.fileBytes += int64(len(s.tail.B))
	s.tail.B = s.tail.B[:0]
	return nil
}

func (s *Spool) Read(p []byte) (n int, err error) {
	if s.unreadBytes == 0 {
		return 0, io.EOF
	}
	if remaining := s.fileBytes - s.readOffset; remaining > 0 {
		n, err = s.file.ReadAt(p[:min(int64(len(p)), remaining)], s.readOffset)
	} else {
		n = copy(p, s.tail.B[-remaining:])
	}
	s.readOffset += int64(n)
	s.unreadBytes -= int64(n)
	return n, err
}

// Close may be called during a Read, as for any request body. So it does not release the memory.
func (s *Spool) Close() error {
	if s.file != nil {
		_ = s.file.Close() // its content is no longer needed
	}
	return nil
}

// Reset releases the file and the memory, and leaves s empty. No Read may be in progress.
func (s *Spool) Reset() {
	_ = s.Close() // it cannot fail
	s.tail.Release()
	*s = Spool{}
}
