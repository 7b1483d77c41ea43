-- The changes to the index's backlog that take more than one command. backlog.py maps the keys.
-- KEYS is the two lanes, `index:taken` and `index`. ARGV is the operation, a token, and the rest.

local live, backfill, taken, state = unpack(KEYS)
local token = ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function add(key)
  redis.call('ZADD', backfill, 'NX', now, key)
  redis.call('HDEL', taken, key)
end

local ops = {}

function ops.add()
  for i = 3, #ARGV do add(ARGV[i]) end
end

-- Returns the ARGV[3] most urgent keys, which stay in their lanes until they are done.
function ops.take()
  redis.call('DEL', taken)
  local keys = {}
  for _, lane in ipairs({live, backfill}) do
    local room = ARGV[3] - #keys
    for _, key in ipairs(room > 0 and redis.call('ZRANGE', lane, 0, room - 1) or {}) do
      if redis.call('HSETNX', taken, key, token) == 1 then table.insert(keys, key) end
    end
  end
  return keys
end

-- A key that is no longer the token's goes round again: its record has changed since, or its
-- writer was frozen, and may have put an older row over the next writer's.
function ops.done()
  for i = 3, #ARGV do
    if redis.call('HGET', taken, ARGV[i]) == token then
      redis.call('ZREM', live, ARGV[i])
      redis.call('ZREM', backfill, ARGV[i])
    else
      add(ARGV[i])
    end
  end
  redis.call('HINCRBY', state, 'updates', #ARGV - 2)
end

-- Unless the index has been doubted, or Redis wiped, since the comparison began.
function ops.compared()
  if redis.call('HGET', state, 'epoch') == token then redis.call('HSET', state, 'compared', now) end
end

return ops[ARGV[1]]()
