-- The last argument says whether to check, and is removed.
if table.remove(ARGV) == 'true' then
  local memory = readInfo('memory')
  local maxBytes, policy = getField(memory, 'maxmemory'), getField(memory, 'maxmemory_policy')
  if maxBytes and policy and maxBytes ~= '0' and policy ~= 'noeviction' then
    return redis.error_reply('EVICTION maxmemory-policy is ' .. policy .. ', so the server may evict locks and messages;' ..
      ' set maxmemory-policy noeviction, or accept the risk with Options.AllowEviction')
  end
end
