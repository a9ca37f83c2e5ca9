-- Returns the sum as text, since Lua's numbers are exact only below 2^53.
redis.call('INCRBY', KEYS[1], ARGV[1])
return redis.call('GET', KEYS[1])
