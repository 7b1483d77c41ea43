-- The ledger: which version of which image still needs what, who holds it until when, and how
-- often it was tried. Every change is one call of one script, so it happens whole or not at all.
-- That script is this file, which moves single entries, followed by operations.lua.
--
-- KEYS[1] is the namespace, ARGV[1] the operation, and the rest its arguments. In the namespace:
--
--   images                 hash   image key -> entry (FIELDS, joined by spaces)
--   waiting:<stage>:<lane> zset   image key, by when it arrived. A claim takes the lanes in order
--   later                  zset   waiting image keys that storage refused, by when to try again
--   leases                 zset   batch id, by when its lease ends
--   batch:<id>             set    the image keys that the batch still holds
--   counts                 hash   <state>:<stage> -> how many entries
--   outcomes               hash   <stage>:<outcome> -> how many so far, for Prometheus
--   tallies                hash   the same for events, missed (by events), and failed:<code>;
--                                 and unheard: listings that found some missed since the last event
--   failures               hash   image key -> the failure as JSON, for failed entries
--   unindexed:<lane>       zset   image keys whose records the index may lack (index/backlog.py)
--   control                hash   a copy of the stored config: revision, config, plan, since,
--                                 paused, rate. Also allowance:<stage> (the rate limit's clock),
--                                 what the last whole listing found: listed, unscanned; and for
--                                 the last cancel: sweep (set until it is through), cancelled
--   listing                string the token of the listing under way or just done. Absent: one is due
--
-- Times are milliseconds by Redis's clock.

local ns = KEYS[1]
local FIELDS =
  {'state', 'stage', 'lane', 'mode', 'tries', 'stalls', 'again', 'plan', 'time', 'record', 'etag'}
local LANES = {'suspect', 'live', 'backfill'}
local UNKNOWN = '-'

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local plan, since, paused, rate, sweep =
  unpack(redis.call('HMGET', ns .. 'control', 'plan', 'since', 'paused', 'rate', 'sweep'))
local is_halted = not plan or paused == '1' or sweep

local function waiting(stage, lane) return ns .. 'waiting:' .. stage .. ':' .. lane end

-- Takes an entry out of the counts and the lanes. `put` must follow, unless the image is gone.
local function take(key, entry)
  redis.call('HINCRBY', ns .. 'counts', entry.state .. ':' .. entry.stage, -1)
  if entry.state == 'waiting' then
    redis.call('ZREM', waiting(entry.stage, entry.lane), key)
    redis.call('ZREM', ns .. 'later', key)
  elseif entry.state == 'failed' then
    redis.call('HDEL', ns .. 'failures', key)
  end
  return entry
end

local function put(key, entry)
  local values = {}
  for i, field in ipairs(FIELDS) do values[i] = entry[field] end
  local text = table.concat(values, ' ')
  redis.call('HSET', ns .. 'images', key, text)
  redis.call('HINCRBY', ns .. 'counts', entry.state .. ':' .. entry.stage, 1)
  if entry.state == 'waiting' then
    redis.call('ZADD', waiting(entry.stage, entry.lane), entry.time, key)
  end
  return text
end

local PATTERN = '^' .. string.rep('(%S+) ', #FIELDS - 1) .. '(.*)$'

local function get(key)
  local text = redis.call('HGET', ns .. 'images', key)
  if not text then return nil end
  local entry = {}
  for i, value in ipairs({string.match(text, PATTERN)}) do entry[FIELDS[i]] = value end
  return entry
end

-- Every image starts at the first stage, which passes it on at once if its record has that part.
local function start(key, lane, mode, time, etag)
  put(key, {state = 'waiting', stage = 'analyze', lane = lane, mode = mode, tries = 0, stalls = 0,
            again = 0, plan = plan or UNKNOWN, time = time, record = UNKNOWN, etag = etag})
end

-- One worker at a time has an image: a held one starts again only when its holder is through.
local function restart(key, entry, lane, mode, time, etag)
  local pending = entry.state == 'waiting' or entry.state == 'held'
  if pending then
    if mode == 'look' or (mode == 'work' and entry.mode ~= 'look') then
      mode = entry.mode
    elseif entry.mode ~= 'work' and entry.mode ~= 'look' and entry.mode ~= mode then
      mode = 'redo' -- which covers both orders
    end
    if lane == 'backfill' then lane, time = entry.lane, entry.time end
  end
  take(key, entry)
  if entry.state == 'held' then
    entry.again, entry.lane, entry.mode, entry.etag = 1, lane, mode, etag
    put(key, entry)
  else
    start(key, lane, mode, time, etag)
  end
end

-- Whether the entry was worked on, or passed on, under other models than those in use.
local function is_stale(entry)
  local unstarted = entry.state == 'waiting' and entry.stage == 'analyze'
  return entry.plan ~= plan and not unstarted and entry.state ~= 'skipped'
end

local function is_taken_in(entry)
  return entry and entry.state ~= 'cancelled' and entry.mode ~= 'look'
end

local function tell_index(key, lane)
  redis.call('ZADD', ns .. 'unindexed:' .. (lane == 'live' and lane or 'backfill'), 'NX', now, key)
  redis.call('HDEL', ns .. 'index:taken', key)
end

-- Returns a held entry to the waiting, in `lane`. Its holder may have written, and never said so.
local function give_back(key, entry, lane)
  tell_index(key, entry.lane)
  take(key, entry)
  if entry.again == '1' then
    start(key, lane, entry.mode, entry.time, entry.etag)
  else
    entry.state, entry.lane = 'waiting', lane
    put(key, entry)
  end
end

local function end_batch(batch, blamed)
  for _, key in ipairs(redis.call('SMEMBERS', ns .. 'batch:' .. batch)) do
    local entry = get(key)
    give_back(key, entry, blamed and 'suspect' or entry.lane)
  end
  redis.call('DEL', ns .. 'batch:' .. batch)
  redis.call('ZREM', ns .. 'leases', batch)
end

-- The entry, if `batch` holds it. The batch then lets go of it.
local function let_go(batch, key)
  if redis.call('SREM', ns .. 'batch:' .. batch, key) == 1 then return get(key) end
end

-- How many of `wanted` images the rate limit allows now. Up to a second's worth may be saved up.
local function allowed(stage, wanted)
  if rate == '' then return wanted, function() end end
  local field, each = 'allowance:' .. stage, 1000 / rate
  local spent = math.max(redis.call('HGET', ns .. 'control', field) or 0, now - math.max(1000, each))
  local function spend(count) redis.call('HSET', ns .. 'control', field, spent + count * each) end
  return math.min(wanted, math.floor((now - spent) / each + 1e-3)), spend
end
