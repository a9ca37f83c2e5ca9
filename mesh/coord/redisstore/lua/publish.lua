-- The channel is passed as a key, so that in a Cluster its messages all pass one node, and keep their order.
return redis.call('PUBLISH', KEYS[1], ARGV[1])
