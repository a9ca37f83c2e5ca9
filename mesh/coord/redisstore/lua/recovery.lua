-- A server may have lost leases if it started without an AOF, or was promoted from a replica.
-- It is in recovery until their holders must have stopped using them. A recoveryDelay of 0 disables this.

-- Returns the recovery state: {whether a crash or failover can lose leases, remaining recovery time, its
-- cause, replication ID}. For claims on messages from before the loss, recovery is longer.
-- Returns nil if there is no recovery and nothing new for the client, or nil and an error if INFO is forbidden.
--
-- recoveredID is optional: a replication ID whose recovery the client has seen end. Each restart and
-- promotion changes the ID, so while it matches, only the first field of the state can change.
-- knowsCanLoseLeases is 'true' if the client has seen that field set, which it never resets.
local function getRecovery(forClaims, recoveredID, knowsCanLoseLeases)
  if recoveryDelay == 0 then return nil end
  local isRecovered = recoveredID and find(replication, '_replid:' .. recoveredID .. '\r', 1, true)
  if isRecovered and knowsCanLoseLeases == 'true' then return nil end

  local persistence = readInfo('persistence')
  local hasAOF = find(persistence, 'aof_enabled:1', 1, true)
  local canLoseLeases = not hasAOF or find(replication, 'backlog_active:1', 1, true)
  if isRecovered and not canLoseLeases then return nil end

  -- INFO has no time of promotion, so the first script that sees a replication ID records one. The key is
  -- the application's first that this server owns, so that all shards of a Cluster node share it.
  local function getPromotionTime(replicationID)
    local prefix = string.match(KEYS[1], '^[^{]*{')
    for shard = 0, 255 do
      local key = format('%s%02x}:promotion', prefix, shard)
      local record = redis.pcall('GET', key)
      if type(record) ~= 'table' then
        local recordedID, recordedTime = string.match(record or '', '^(%x+) (%d+)$')
        if recordedID == replicationID then return tonumber(recordedTime) end
        call('DEL', key) -- after a first write, a server at maxmemory accepts the SET
        call('SET', key, format('%s %.0f', replicationID, now))
        break
      end
    end
    return now
  end

  -- A caller of Poll relies on its claim without renewing. With the defaults, this is its ClaimTTL.
  local longDelay = forClaims and 3 * recoveryDelay or recoveryDelay
  local endTime, cause, replicationID = 0, '', getField(replication, 'master_replid') or ''
  if not hasAOF then
    local uptime = getField(persistence, 'aof_enabled') and getField(readInfo('server'), 'uptime_in_seconds')
    if not uptime then
      return nil, redis.error_reply('NOINFO INFO does not report whether the server may have lost leases;' ..
        ' grant the user +info, or accept the risk with a negative Options.RecoveryDelay')
    end
    local latestStart = (time[1] - uptime + 1) * 1000000 -- uptime is a difference of truncated seconds
    endTime = latestStart + (getField(persistence, 'rdb_last_load_keys_loaded') == '0' and recoveryDelay or longDelay)
    cause = 'has just started with appendonly no (with appendonly yes there is no wait)'
  end
  if find(getField(replication, 'master_replid2') or '', '[^0]') then
    local promotionEndTime = getPromotionTime(replicationID) + longDelay
    if promotionEndTime > endTime then endTime, cause = promotionEndTime, 'was promoted from a replica' end
  end
  return {canLoseLeases and 1 or 0, math.max(endTime - now, 0), cause, replicationID}
end

local function isRecovering(recovery) return recovery ~= nil and recovery[2] > 0 end
