if not allowDataLoss then
  local persistence = readInfo('persistence')
  if not find(persistence, 'aof_enabled:1', 1, true) then
    local cause = getField(persistence, 'aof_enabled') and 'appendonly is no, so a crash would lose this write; run CONFIG SET appendonly yes and CONFIG REWRITE'
      or 'INFO does not report whether appendonly is yes; grant the user +info'
    return redis.error_reply('NOAOF ' .. cause .. ', or accept the risk with Options.AllowDataLoss')
  end
end
