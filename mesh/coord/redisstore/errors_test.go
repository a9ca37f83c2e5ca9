package redisstore

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestOpenErrorHasAddressAndCauseButNoPassword(t *testing.T) {
	t.Parallel()
	httpServer := testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
		_, _ = io.WriteString(c, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	for cause, server := range map[string]struct{ scheme, addr string }{
		"TLS handshake":             {"rediss", startRedis(t, "").Addr.String()},
		"not in the Redis protocol": {"redis", httpServer.String()},
		"unknown command":           {"redis", startRedis(t, "rename-command AUTH \"\"\nrename-command HELLO \"\"").Addr.String()},
	} {
		_, err := Open(t.Context(), server.scheme+"://:secret@"+server.addr, nil)
		if text := fmt.Sprint(err); !strings.Contains(text, server.addr) || !strings.Contains(text, cause) || strings.Contains(text, "secret") {
			t.Errorf("for %q, the error is %q", cause, text)
		}
	}
}

func TestOutageLogAndErrorHaveServerAddress(t *testing.T) {
	t.Parallel()
	var log testbed.Log
	server := startRedis(t, "")
	s := assert.Must(Open(t.Context(), server.URL, &Options{Logger: log.Logger()}))
	n := conformance.Join(t, s, coord.Options{})
	defer s.Close() // otherwise Node.Close would wait for a reply
	assert.Must(n.Subscribe(t.Context(), "c", func([]byte) {}))
	server.Crash(t)
	assert.Equal(t, log.WaitForMatch(t, `interrupted.* addr=(\S+) error=[^\\]*\n`), server.Addr.String())
	assert.Equal(t, strings.Contains(fmt.Sprint(n.Publish(t.Context(), "c", nil)), "Redis at "+server.Addr.String()), true)
}
