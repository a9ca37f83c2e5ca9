package redisstore

import (
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestRedisConformance(t *testing.T) {
	testbed.CheckLeaks(t)
	conformance.Run(t, openStore(t, testbed.StartRedis(t)))
}

func TestClusterConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, openStore(t, startCluster(t)))
}

func TestValkeyConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, openStore(t, testbed.NewRedis(t, requireValkey(t), testbed.RedisAOFConfig).URL))
}
