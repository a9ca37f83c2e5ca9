local group, channel, id, owner = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if string.match(redis.call('HGET', group, id) or '', '^%d+ %d+ (%S*) ') == owner then
  redis.call('HDEL', group, id)
  redis.call('PUBLISH', channel, '')
end
