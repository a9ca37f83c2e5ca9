-- These arguments are followed by the sessions. Returns how many of the tokens were stale.
local channel, disposition, delay, tokens = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local ARGV = ARGV
if #ARGV == 4 then return 0 end
local removes = disposition == 'ack' or disposition == 'discard'
local unparks = disposition == 'resume' or disposition == 'discard'
-- An expired claim is normally renewed if no other consumer has claimed it, but a server in recovery cannot know that.
local rejectExpired = disposition == 'renew' and isRecovering(getRecovery(true))

local states, score = call('HMGET', sessions, unpack(ARGV, 5)), format('%.0f', now + delay)
local settled, done, removedFields, updates, moves, ended = {}, {}, {}, {}, {}, {}
local stale, count, n, endedCount = 0, 0, 0, 0
for i = 1, #states do
  local name, givenToken = ARGV[4 + i], unpackBinary('>d', tokens, 8 * i - 7)
  local oldest, newest, attempts, token
  if states[i] and not done[name] then oldest, newest, attempts, token = unpackBinary(STATE, states[i]) end
  if givenToken <= 0 or token ~= (unparks and -givenToken or givenToken) or rejectExpired and tonumber(call('ZSCORE', due, name)) <= now then
    stale = stale + 1
  else
    count = count + 1
    done[name] = disposition ~= 'renew'
    if disposition ~= 'ack' then settled[count] = name end
    if removes then
      removedFields[count] = pack(FIELD, oldest, name)
      oldest, attempts, token = oldest + 1, 0, 0
    elseif disposition == 'resume' then
      attempts, token = 0, 0
    elseif disposition == 'retry' then
      token = 0
    elseif disposition == 'return' then
      attempts, token = attempts - 1, 0
    elseif disposition == 'park' then
      token = -token
    end
    if oldest > newest then
      endedCount = endedCount + 1
      ended[endedCount] = name
    else
      updates[n + 1], updates[n + 2] = name, pack(STATE, oldest, newest, attempts, token)
      moves[n + 1], moves[n + 2], n = score, name, n + 2
    end
  end
end
if count == 0 then return stale end

if removes then callWithArgs('HDEL', messages, removedFields) else allowWritesAtMaxmemory() end
if unparks then callWithArgs('ZREM', parked, settled) end
callWithArgs('HDEL', sessions, ended)
callWithArgs('ZREM', due, ended)
callWithArgs('HSET', sessions, updates)
if disposition == 'park' then
  callWithArgs('ZREM', due, settled)
  callWithArgs('ZADD', parked, moves)
else
  schedule(moves, now + delay, channel)
end
return stale
