package testbed

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// RedisAOFConfig makes a server survive a kill. With appendfsync everysec, a slow disk would delay writes.
const RedisAOFConfig = "appendonly yes\nappendfsync no\n"

// StartRedis runs a Redis with an AOF until the test ends, and returns its URL.
func StartRedis(t testing.TB) string {
	t.Helper()
	return NewRedis(t, RequireProgram(t, "redis-server", "redis-server"), RedisAOFConfig).URL
}

// A Redis is a server of that family on loopback: Redis, Sentinel or Valkey.
type Redis struct {
	*Process
	Addr *net.TCPAddr
	URL  string

	program, configFile string
}

// NewRedis runs program until the test ends. In config, PORT stands for its port, and
// SPARE for another that is free.
func NewRedis(t testing.TB, program, config string) *Redis {
	t.Helper()
	dir := t.TempDir()
	r := &Redis{program: program, configFile: filepath.Join(dir, "conf")}
	config = "bind 127.0.0.1\nport PORT\nsave \"\"\ndir " + dir + "\n" + config + "\n"
	WaitUntil(t, program+" has a port", func() bool {
		r.Addr = FindFreeAddr(t, "tcp").(*net.TCPAddr)
		spare := FindFreeAddr(t, "tcp").(*net.TCPAddr)
		ports := strings.NewReplacer("PORT", strconv.Itoa(r.Addr.Port), "SPARE", strconv.Itoa(spare.Port))
		RequireNoError(t, os.WriteFile(r.configFile, []byte(ports.Replace(config)), 0o600))
		return r.tryStart(t)
	})
	r.URL = "redis://" + r.Addr.String()
	return r
}

// Crash kills the server, and waits until it has exited.
func (r *Redis) Crash(t testing.TB) {
	t.Helper()
	RequireNoError(t, r.Kill())
	<-r.Done
}

// Restart runs a server that has crashed again, with the same port and files.
func (r *Redis) Restart(t testing.TB) {
	t.Helper()
	WaitUntil(t, r.program+" has its port back", func() bool { return r.tryStart(t) })
}

var redisReady = regexp.MustCompile(`Ready to accept|Sentinel ID is`)

// tryStart returns false if another process has bound the port since it was chosen.
func (r *Redis) tryStart(t testing.TB) (listens bool) {
	t.Helper()
	r.Process = StartProcess(t, exec.Command(r.program, r.configFile))
	WaitUntil(t, r.program+" starts", func() bool {
		output := r.Output.String()
		listens = redisReady.MatchString(output)
		return listens || strings.Contains(output, "Address already in use")
	})
	return listens
}
