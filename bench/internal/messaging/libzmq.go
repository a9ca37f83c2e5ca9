package messaging

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed libzmq/baseline.c
var libzmqSource string

// Libzmq is the path of a C program that uses libzmq. A separate program avoids the cost of cgo, and lets
// the harness build without libzmq.
type Libzmq string

// BuildLibzmq compiles that program into dir. If compilation fails, the error matches exec.ErrNotFound.
func BuildLibzmq(ctx context.Context, dir string) (Libzmq, error) {
	path := filepath.Join(dir, "libzmq")
	cc := exec.CommandContext(ctx, "cc", "-O2", "-o", path, "-xc", "-", "-lzmq", "-lpthread")
	cc.Stdin = strings.NewReader(libzmqSource)
	if out, err := cc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: the libzmq baseline requires gcc and libzmq3-dev: %.200s", exec.ErrNotFound, out)
	}
	return Libzmq(path), nil
}

// NewMeasureFunc returns the implementation of the pattern name: "oneway", "fanout" or "roundtrip".
func (z Libzmq) NewMeasureFunc(name string) MeasureFunc {
	return func(ctx context.Context, w Workload) (float64, error) {
		ctx, cancel := context.WithTimeout(ctx, roundTimeout)
		defer cancel()
		args := strings.Fields(fmt.Sprintln(name, w.Size, w.roundedCount(), w.windowSize(), w.Receivers))
		out, err := exec.CommandContext(ctx, string(z), args...).CombinedOutput()
		if err != nil {
			return 0, fmt.Errorf("%w: %s", err, out)
		}
		seconds, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
		return seconds / float64(w.roundedCount()*w.Receivers), err
	}
}
