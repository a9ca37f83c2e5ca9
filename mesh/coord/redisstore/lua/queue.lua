-- The overhead of redis.call exceeds the cost of most commands, so the queue's scripts collect the arguments
-- for a whole batch, and call each command once.
local due, sessions, messages, parked, seen, tokenKey = unpack(KEYS)
local pack, unpackBinary = struct.pack, struct.unpack

-- A session's state: the numbers of its oldest and newest message, the attempts at
-- the oldest, and the token, which is zero without a claim and negated while parked.
local STATE = '>dddd'
-- A message's field: its number, and then its session.
local FIELD = '>dc0'

local function callWithArgs(command, key, args)
  if #args > 0 then return call(command, key, unpack(args)) end
  return {}
end

local function getEarliestDue()
  return tonumber(call('ZRANGE', due, '0', '0', 'WITHSCORES')[2])
end

-- Consumers sleep until the earliest session is due, so they need a notification if that time moves earlier.
local function schedule(args, time, channel)
  if #args == 0 then return end
  local before = getEarliestDue()
  callWithArgs('ZADD', due, args)
  if not before or time < before then call('PUBLISH', channel, '') end
end

-- A server at maxmemory rejects a script whose first write can allocate memory. After this ZREM, which removes
-- nothing, it accepts the other writes, so consumers can drain the queue.
local function allowWritesAtMaxmemory()
  call('ZREM', parked, '')
end
