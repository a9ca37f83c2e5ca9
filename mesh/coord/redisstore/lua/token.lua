-- The clock keeps tokens increasing if the server loses its data, and the last token does
-- if the clock steps back. Returns the token as text.
local function nextToken(key)
  local token = time[1] .. string.sub('00000' .. time[2], -6)
  local last = call('SET', key, token, 'GET')
  if last and tonumber(last) >= now then
    token = format('%.0f', last + 1)
    call('SET', key, token)
  end
  return token
end
