// Package redisstore is the store of package coord on Redis 6.2 or later, or Valkey:
// standalone, under Sentinel, or as a Cluster.
//
// Each operation is one round trip, on keys that share a hash slot. The keys
// carry a format version, and docs/coordination.md describes them, along with the
// settings that durability needs, the recovery delay after a restart, and the writes that a failover can lose.
package redisstore
