-- The server is checked inside each script, so that the check and the operation reach the same
-- process, whatever has reconnected. INFO is used because hosted servers forbid CONFIG.
-- The checks that run on every call search for a literal, which costs much less than getField.
local find = string.find

-- Returns '' if INFO is forbidden.
local function readInfo(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

-- Returns nil if the field is absent.
local function getField(info, name)
  local _, last = find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^[^\r]*', last + 1)
end
