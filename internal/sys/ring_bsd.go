//go:build darwin || freebsd || netbsd || openbsd

package sys

// HasRing reports whether batches use io_uring.
func HasRing() bool { return false }

// A ring submits nothing, because only Linux has io_uring.
type ring struct{}

func (*ring) submitCalls([]Call) (submittedCount int) { return 0 }
func (*ring) close()                                  {}
