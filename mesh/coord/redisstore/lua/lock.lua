-- Returns a result and the recovery state. The result is the token, or the holder's remaining milliseconds
-- negated, or 0 during recovery.
local lock, owner, data, ttl = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local recoveredID, knowsCanLoseLeases = ARGV[4], ARGV[5]
local absent = -2

local remaining = call('PTTL', lock)
if remaining ~= absent and call('HEXISTS', lock, owner) == 0 then return {-math.max(remaining, 1)} end
local recovery, err = getRecovery(false, recoveredID, knowsCanLoseLeases)
if err then return err end
if isRecovering(recovery) then return {0, recovery} end

local token = nextToken(KEYS[2])
call('HSET', lock, owner, data)
call('PEXPIRE', lock, ttl)
return {tonumber(token), recovery}
