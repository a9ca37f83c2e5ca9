//go:build !race

package sys

import "syscall"

// annotateSend does nothing without the race detector: see race.go.
func annotateSend() {}

func annotateReceive(syscall.Errno) {}

// AnnotateHangup returns f.
func AnnotateHangup(f func()) func() { return f }
