-- Redis 6.2 does not apply min-replicas-to-write to scripts. min_slaves_good_slaves exists only with that setting.
if find(replication, 'good_slaves:0', 1, true) then
  return redis.error_reply('NOREPLICAS min-replicas-to-write is set, and no replica is in sync')
end
