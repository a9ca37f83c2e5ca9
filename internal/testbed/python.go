package testbed

import (
	"os/exec"
	"testing"
)

// RequireZeroMQPython returns the path of a Python that has libzmq.
func RequireZeroMQPython(t testing.TB) string {
	t.Helper()
	// Only Debian's own Python sees Debian's packages.
	program := RequireProgram(t, "/usr/bin/python3", "python3-zmq")
	if exec.CommandContext(t.Context(), program, "-c", "import zmq").Run() != nil {
		skipForMissingPeer(t, "this test needs Python's zmq module: install Debian's package python3-zmq")
	}
	return program
}
