package suites

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/servers"
)

// withDependency calls measure with the backend or file that the handler of path requires.
func withDependency(s *harness.Session, path string, cores []int, measure func() error) error {
	switch path {
	case "/redis":
		return s.WithBackend(harness.Implementation{Command: newRedisCommand}, "unix", servers.RedisEnvVar, cores, measure)
	case "/service":
		return s.WithBackend(harness.Implementation{Server: "app/native"}, "tcp", servers.BackendEnvVar, cores, measure)
	case "/file":
		file := filepath.Join(s.TempDir, "served")
		if err := errors.Join(os.WriteFile(file, servers.NewBody(servedFileBytes), 0o600), os.Setenv(servers.FileEnvVar, file)); err != nil {
			return err
		}
	}
	return measure()
}

func newRedisCommand(addr net.Addr) *exec.Cmd {
	args := []string{"--save", "", "--appendonly", "no", "--bind", "127.0.0.1"}
	if _, port, err := net.SplitHostPort(addr.String()); err == nil {
		return harness.NewCommand("redis-server", append(args, "--port", port)...)
	}
	return harness.NewCommand("redis-server", append(args, "--port", "0", "--unixsocket", addr.String())...)
}
