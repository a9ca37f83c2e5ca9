package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/rueidis"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
)

var discardLogger = slog.New(slog.DiscardHandler)

// startRedis runs a Redis with an AOF, unless config disables it.
func startRedis(t *testing.T, config string) *testbed.Redis {
	return testbed.NewRedis(t, testbed.RequireProgram(t, "redis-server", "redis-server"), testbed.RedisAOFConfig+config)
}

// runForEachServer runs test with the path of Redis, and with that of Valkey.
func runForEachServer(t *testing.T, test func(t *testing.T, program string)) {
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		test(t, testbed.RequireProgram(t, "redis-server", "redis-server"))
	})
	t.Run("Valkey", func(t *testing.T) {
		t.Parallel()
		test(t, requireValkey(t))
	})
}

func requireValkey(t *testing.T) (program string) {
	t.Helper()
	return testbed.RequireProgram(t, "valkey-server", "valkey-server (Debian 13 or later), or that of conda-forge")
}

func startReplicatedPair(t *testing.T, program string) (primary, replica *testbed.Redis) {
	primary = testbed.NewRedis(t, program, testbed.RedisAOFConfig+"repl-diskless-sync-delay 0")
	replica = testbed.NewRedis(t, program, fmt.Sprint(testbed.RedisAOFConfig, "replicaof 127.0.0.1 ", primary.Addr.Port))
	replica.Output.WaitForText(t, "Finished with success")
	return primary, replica
}

func openStore(t *testing.T, url string) *Store { return openWithOptions(t, url, Options{}) }

func openWithOptions(t *testing.T, url string, opts Options) *Store {
	opts.Logger = cmp.Or(opts.Logger, discardLogger)
	var s *Store
	var err error
	testbed.WaitUntil(t, "the server responds", func() bool { // a short write_timeout may expire on a loaded machine
		s, err = Open(t.Context(), url, &opts)
		return !errors.Is(err, coord.ErrUnavailable)
	})
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func runCommand(t *testing.T, s *Store, name string, args ...string) *rueidis.RedisMessage {
	t.Helper()
	reply, err := s.Client().Do(t.Context(), s.Client().B().Arbitrary(name).Args(args...).Build()).ToMessage()
	testbed.RequireNoError(t, err)
	return &reply
}

func startCluster(t *testing.T) (url string) {
	var addrs []string
	for range 3 {
		addrs = append(addrs, startRedis(t, "cluster-enabled yes\ncluster-port SPARE").Addr.String())
	}
	cli := testbed.RequireProgram(t, "redis-cli", "redis-tools")
	assert.Must(exec.CommandContext(t.Context(), cli, append([]string{"--cluster-yes", "--cluster", "create"}, addrs...)...).Output())
	for _, addr := range addrs {
		testbed.WaitUntil(t, "the cluster state is ok", func() bool {
			out, _ := exec.Command(cli, "-u", "redis://"+addr, "cluster", "info").Output()
			return strings.Contains(string(out), "cluster_state:ok")
		})
	}
	return "redis://" + addrs[0]
}
