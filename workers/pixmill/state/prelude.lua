-- The start of the one script that makes every change to the ledger and the index queue, so that a
-- change happens whole or not at all. script.py joins its files. Each uses the locals of the last.
--
-- KEYS[1] is the namespace, ARGV[1] the operation, and the rest its arguments. A list is passed as
-- one JSON argument. Times are milliseconds by Redis's clock.

local ns = KEYS[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local NOW = tostring(now)
local ops = {}

-- Lua's stack holds only a few thousand arguments. Even, so that no pair is split.
local CHUNK = 2000

local function append(list, one, other)
  list[#list + 1] = one
  list[#list + 1] = other
end

-- One command for many members costs a fraction of a command for each.
local function bulk(values, ...)
  for first = 1, #values, CHUNK do
    local arguments = {...}
    for i = first, math.min(first + CHUNK - 1, #values) do arguments[#arguments + 1] = values[i] end
    redis.call(unpack(arguments))
  end
end

local function hmget(hash, fields)
  local values = {}
  for first = 1, #fields, CHUNK do
    local some = redis.call('HMGET', hash, unpack(fields, first, math.min(first + CHUNK - 1, #fields)))
    for i, value in ipairs(some) do values[first + i - 1] = value end
  end
  return values
end

