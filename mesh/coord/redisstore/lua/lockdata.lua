return redis.call('HVALS', KEYS[1])[1] or ''
