-- Times are in microseconds. Lua would print only 14 digits, so they are printed with format.
local call, format = redis.call, string.format
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
