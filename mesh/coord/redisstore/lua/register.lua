-- Returns the requester's token, or 0 if it is rejected, and the recovery state. A registration is not
-- exclusive, so it is granted during recovery.
local group, tokenKey = KEYS[1], KEYS[2]
local channel, id, owner, data, ttl, keyTTL, token = unpack(ARGV)

local expires, heldToken, holder = string.match(call('HGET', group, id) or '', '^(%d+) (%d+) (%S*) ')
if holder and tonumber(expires) <= now then holder = nil end

if holder == owner then
  token = heldToken
  -- A server at maxmemory rejects a script whose first write can allocate memory. After this HDEL it
  -- accepts the renewal, so that live instances are not reported as down.
  call('HDEL', group, id)
else
  if token == '0' then
    token = nextToken(tokenKey)
  elseif holder and tonumber(heldToken) > tonumber(token) then
    return {0}
  elseif tonumber(call('GET', tokenKey) or 0) < tonumber(token) then
    call('SET', tokenKey, token)
  end
  -- A group that always has members never expires, so each new owner deletes the expired records.
  local all = call('HGETALL', group)
  for i = 1, #all, 2 do
    if tonumber(string.match(all[i + 1], '^%d+')) <= now then call('HDEL', group, all[i]) end
  end
  call('PUBLISH', channel, '')
end

call('HSET', group, id, format('%.0f ', now + ttl) .. token .. ' ' .. owner .. ' ' .. data)
if call('PTTL', group) < tonumber(keyTTL) then call('PEXPIRE', group, keyTTL) end
return {tonumber(token), (getRecovery(false))}
