-- Returns the time with all records, expired or not, and the recovery state.
return {{now, call('HGETALL', KEYS[1])}, (getRecovery(false))}
