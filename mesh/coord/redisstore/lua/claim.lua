-- Returns a result and the recovery state. The result is the token, and lists of sessions, records and
-- attempts; or else the time until a session is due, which is -1 if there is none.
local maxCount, ttl, recoveredID, knowsCanLoseLeases = unpack(ARGV)

local names = call('ZRANGEBYSCORE', due, '-inf', format('%.0f', now), 'LIMIT', '0', maxCount)
if #names == 0 then
  local first = getEarliestDue()
  return {first and first - now or -1}
end
local recovery, err = getRecovery(true, recoveredID, knowsCanLoseLeases)
if err then return err end
if isRecovering(recovery) then return {recovery[2], recovery} end

allowWritesAtMaxmemory()
local token = tonumber(nextToken(tokenKey))
local states, score = callWithArgs('HMGET', sessions, names), format('%.0f', now + ttl)
local fields, attempts, updates, moves = {}, {}, {}, {}
local last = 2 * #names
for i = 1, last do moves[i] = score end
for i = 1, #names do
  local name = names[i]
  local oldest, newest, previousAttempts = unpackBinary(STATE, states[i])
  fields[i], attempts[i] = pack(FIELD, oldest, name), previousAttempts + 1
  updates[2 * i - 1], updates[2 * i] = name, pack(STATE, oldest, newest, previousAttempts + 1, token)
  moves[last - 2 * i + 1], moves[last - 2 * i + 2] = score, name
end

-- A small sorted set is a listpack, in which removing a range and adding in reverse order is much cheaper than
-- updating each score. The writes come after everything that can fail, because a script is never rolled back.
call('ZREMRANGEBYRANK', due, '0', format('%d', #names - 1))
callWithArgs('HSET', sessions, updates)
callWithArgs('ZADD', due, moves)
return {{token, names, callWithArgs('HMGET', messages, fields), attempts}, recovery}
