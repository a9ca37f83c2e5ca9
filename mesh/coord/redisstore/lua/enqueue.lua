-- These arguments are followed by a session and a record for each message, and then each one's ID, if any has one.
-- The messages of a session are adjacent. Returns 1, or nil if the queue is full.
local channel, maxDepth, nonce, nonceTTL, idTTL, count = ARGV[1], tonumber(ARGV[2]), 'n' .. ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local ARGV = ARGV
if call('ZSCORE', seen, nonce) then return 1 end

local seenEntries, maxTTL, duplicate, newCount = {format('%.0f', now + nonceTTL), nonce}, nonceTTL, {}, count
local idOffset = 6 + 2 * count
if #ARGV > idOffset then
  local ids, expires = {}, format('%.0f', now + idTTL)
  for i = 1, count do ids[i] = 'i' .. ARGV[idOffset + i] end
  local scores = callWithArgs('ZMSCORE', seen, ids)
  for i, id in ipairs(ids) do
    if scores[i] and tonumber(scores[i]) > now then
      duplicate[i], newCount = true, newCount - 1
    elseif id ~= 'i' then
      seenEntries[#seenEntries + 1] = expires
      seenEntries[#seenEntries + 1] = id
    end
  end
  maxTTL = math.max(maxTTL, idTTL)
end
if newCount == 0 then return 1 end
if call('HLEN', messages) + newCount > maxDepth then return false end

local names, sessionCount = {}, 0
for i = 1, count do
  local name = ARGV[5 + 2 * i]
  if name ~= names[sessionCount] and not duplicate[i] then
    sessionCount = sessionCount + 1
    names[sessionCount] = name
  end
end

local states, score = callWithArgs('HMGET', sessions, names), format('%.0f', now)
local records, updates, newSessions = {}, {}, {}
local i, r, s = 1, 0, 0
for p = 1, sessionCount do
  local name, oldest, newest, attempts, token = names[p], 1, 0, 0, 0
  if states[p] then
    oldest, newest, attempts, token = unpackBinary(STATE, states[p])
  else
    newSessions[s + 1], newSessions[s + 2], s = score, name, s + 2
  end
  while i <= count and (duplicate[i] or ARGV[5 + 2 * i] == name) do
    if not duplicate[i] then
      newest = newest + 1
      records[r + 1], records[r + 2], r = pack(FIELD, newest, name), ARGV[6 + 2 * i], r + 2
    end
    i = i + 1
  end
  updates[2 * p - 1], updates[2 * p] = name, pack(STATE, oldest, newest, attempts, token)
end

-- A small hash is a listpack, in which a batch takes quadratic time. A long value, which the same call
-- overwrites, converts it to a hash table.
local function setHashFields(key, args)
  if count < 16 then return callWithArgs('HSET', key, args) end
  call('HSET', key, args[1], string.rep(' ', 65), unpack(args))
end
setHashFields(messages, records) -- first, so that a server at maxmemory rejects the whole batch
setHashFields(sessions, updates)
schedule(newSessions, now, channel)

-- Each batch removes more expired entries than it adds, but a bounded number, so that it cannot stall the
-- server.
local expired = math.min(call('ZCOUNT', seen, '-inf', score), #seenEntries + 100)
if expired > 0 then call('ZREMRANGEBYRANK', seen, '0', expired - 1) end
callWithArgs('ZADD', seen, seenEntries)
local keyTTL = math.ceil(maxTTL / 1000) + 1
if call('PTTL', seen) < keyTTL then call('PEXPIRE', seen, format('%.0f', keyTTL)) end
return 1
