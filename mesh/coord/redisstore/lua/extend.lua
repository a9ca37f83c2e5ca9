-- Returns 1 if the owner holds the lock. A server at maxmemory allows it.
local lock, owner, ttl = KEYS[1], ARGV[1], ARGV[2]
if redis.call('HEXISTS', lock, owner) == 0 then return 0 end
return redis.call('PEXPIRE', lock, ttl)
