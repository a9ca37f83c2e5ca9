-- A replica would answer reads with stale data, and accept a PUBLISH that its primary never sees.
local replication = readInfo('replication')
if not find(replication, 'role:master', 1, true) and getField(replication, 'role') == 'slave' then
  return redis.error_reply('READONLY the server is a replica')
end
