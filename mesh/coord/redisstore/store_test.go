package redisstore

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/assert"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestOpenWithPasswordAndTLS(t *testing.T) {
	ctx, cert, pem := t.Context(), testbed.NewCertificate(t), filepath.Join(t.TempDir(), "pem")
	testbed.RequireNoError(t, os.WriteFile(pem, append(cert.CertPEM, cert.KeyPEM...), 0o600))
	s := startRedis(t, "port 0\ntls-port PORT\ntls-auth-clients no\nrequirepass secret\ntls-cert-file "+pem+"\ntls-key-file "+pem)
	url, opts := "rediss://:secret@"+s.Addr.String(), &Options{TLSConfig: cert.Client}
	store := assert.Must(Open(ctx, url, opts))
	defer store.Close()
	testbed.RequireNoError(t, conformance.Join(t, store, coord.Options{}).Close())
	_, err := x509.SystemCertPool() // loading it must not count against the dial's timeout
	testbed.RequireNoError(t, err)
	_, err = Open(ctx, url, nil)
	if !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Fatalf("an unknown certificate gave %v", err)
	}
	_, err = Open(ctx, strings.Replace(url, "secret", "wrong", 1), opts)
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "WRONGPASS"), true)
}

func TestRestrictedUserConformanceOnUnixSocket(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testbed.NewShortTempDir(t), "redis")
	startRedis(t, "unixsocket "+path+"\nuser default off\nuser app on >secret ~baton:* resetchannels &baton:* +@all -@dangerous +info")
	conformance.Run(t, openStore(t, "unix://app:secret@"+path+"?db=3"))
}

func TestOpenRejectsEvictionPolicyUnlessAllowed(t *testing.T) {
	url := startRedis(t, "maxmemory 100mb\nmaxmemory-policy volatile-lru").URL
	_, err := Open(t.Context(), url, nil)
	assert.Equal(t, strings.Contains(fmt.Sprint(err), "noeviction"), true)
	s := assert.Must(Open(t.Context(), url, &Options{AllowEviction: true}))
	defer s.Close()
	for _, nonEvicting := range [][2]string{{"100mb", "noeviction"}, {"0", "allkeys-lru"}} {
		runCommand(t, s, "CONFIG", "SET", "maxmemory", nonEvicting[0])
		runCommand(t, s, "CONFIG", "SET", "maxmemory-policy", nonEvicting[1])
		testbed.RequireNoError(t, assert.Must(Open(t.Context(), url, nil)).Close())
	}
}

func TestParseURLRejectsInvalidURLWithoutQuotingPassword(t *testing.T) {
	for _, url := range []string{"", "http://:secret@h", "redis://:secret@", "redis://:secret@h/x", "redis://:secret@h?typo=1", "redis://:secret%@h", "redis://h?addr=:secret@g"} {
		_, err := parseURL(url)
		assert.Equal(t, err != nil && !strings.Contains(err.Error(), "secret"), true)
	}
}

func TestClientPipelinesNonBlockingCommands(t *testing.T) {
	ctx, s := t.Context(), openStore(t, testbed.StartRedis(t))
	client, popped := s.Client(), make(chan error, 1)
	go func() { popped <- client.DoMulti(ctx, client.B().Blpop().Key("list").Timeout(0).Build())[0].Error() }()
	testbed.WaitUntil(t, "it blocks", func() bool {
		return strings.Contains(assert.Must(runCommand(t, s, "INFO").ToString()), "blocked_clients:1")
	})
	ids := make(chan int64, 20)
	for range cap(ids) {
		go func() { id, _ := client.DoMulti(ctx, client.B().ClientId().Build())[0].AsInt64(); ids <- id }()
	}
	shared := assert.Must(runCommand(t, s, "CLIENT", "ID").AsInt64())
	for range cap(ids) {
		assert.Equal(t, testbed.Receive(t, ids, "an ID"), shared)
	}
	runCommand(t, s, "RPUSH", "list", "x")
	testbed.RequireNoError(t, testbed.Receive(t, popped, "the element"))
}

func TestClosedStoreReturnsErrClosed(t *testing.T) {
	s := openStore(t, testbed.StartRedis(t))
	n := conformance.Join(t, s, coord.Options{})
	testbed.RequireNoError(t, s.Close())
	assert.ErrorIs(t, n.Put(t.Context(), "k", nil), coord.ErrClosed)
	_, err := n.Lock(t.Context(), "l")
	assert.ErrorIs(t, err, coord.ErrClosed)
}
