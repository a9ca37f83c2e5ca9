// Package coord coordinates the instances of a service. It provides membership, locks, leader election, shared
// values, broadcasts, and a queue that preserves the order within each session.
//
// An instance calls [Join] with a [Store]. [NewMemory] serves one process, and package redisstore serves many.
// The library never falls back to the in-memory store, because every instance would then become the leader.
//
// Locks, leadership, registrations and claims on messages are all leases. A lease expires by the store's clock
// unless it is renewed, and its fencing token is larger than that of any earlier holder.
//
// All methods are safe for concurrent use. Names may contain any bytes.
package coord
