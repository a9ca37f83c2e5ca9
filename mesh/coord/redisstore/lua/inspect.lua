-- Returns the depth, and lists of parked sessions, records, attempts and tokens.
local names = call('ZRANGEBYSCORE', parked, '-inf', '+inf', 'LIMIT', ARGV[1], ARGV[2])
local fields, attempts, tokens = {}, {}, {}
for i, state in ipairs(callWithArgs('HMGET', sessions, names)) do
  local oldest, _, attempt, token = unpackBinary(STATE, state)
  fields[i], attempts[i], tokens[i] = pack(FIELD, oldest, names[i]), attempt, -token
end
return {call('HLEN', messages), names, callWithArgs('HMGET', messages, fields), attempts, tokens}
