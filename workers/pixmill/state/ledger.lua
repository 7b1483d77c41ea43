-- The ledger: which version of which image still needs what, who holds it until when, and how
-- often it was tried. This file loads, changes and saves entries. operations.lua uses it.
--
--   images                      hash    image key -> entry (the fields in `save`, joined by spaces)
--   waiting:<stage>:<priority>  zset    image keys, by when they arrived
--   later                       zset    waiting keys that storage failed for, by when to try again
--   leases                      zset    batch names, by when their leases end
--   batch:<name>                set     the image keys that the batch holds
--   counts                      hash    <state>:<stage> -> how many entries
--   outcomes                    hash    <stage>:<outcome> -> how many so far, for Prometheus
--   tallies                     hash    the same for events, missed (by events) and failed:<code>;
--                                       unheard: listings that found some since the last event
--   failures                    hash    image key -> the failure as JSON, for failed entries
--   listing                     string  the token of the running or last listing. Absent: one is due
--   control                     hash    a copy of the stored config: revision, config, since, paused,
--                                       rate, scope, coverage, and plan (the models' digest);
--                                       allowance:<stage>: the rate limit's clock;
--                                       listed, unscanned: the result of the last whole listing;
--                                       adopted: set while every record is known to have an entry;
--                                       sweep (set until it is done), cancelled: the last cancel

local PRIORITIES = {'suspect', 'live', 'backfill'}
-- As in entries.py.
local UNKNOWN, NO_RECORD, VERIFY, DELETED = '-', 'none', 'look', '-deleted'
local PATTERN = '^' .. string.rep('(%S+) ', 10) .. '(.*)$'

local digest, since, paused, rate, sweep, adopted = unpack(
  redis.call('HMGET', ns .. 'control', 'plan', 'since', 'paused', 'rate', 'sweep', 'adopted'))
local is_halted = not digest or paused == '1' or sweep

local function waiting(stage, priority) return ns .. 'waiting:' .. stage .. ':' .. priority end

-- An entry for each key, the same one for a key that is repeated. An absent one has no state.
local function load(keys)
  local entries, by_key = {}, {}
  for i, text in ipairs(hmget(ns .. 'images', keys)) do
    local state, stage, priority, mode, tries, stalls, again, models, time, record, etag =
      string.match(text or '', PATTERN)
    entries[i] = by_key[keys[i]] or {
      key = keys[i], state = state, stage = stage, priority = priority, mode = mode, tries = tries,
      stalls = stalls, again = again, digest = models, time = time, record = record, etag = etag,
      old_state = state, old_stage = stage, old_priority = priority, is_changed = false}
    by_key[keys[i]] = entries[i]
  end
  return entries
end

-- A table that makes an empty list for a name on first use.
local function lists()
  return setmetatable({}, {__index = function(all, name) all[name] = {} return all[name] end})
end

local function add_counts(hash, counts)
  for field, count in pairs(counts) do redis.call('HINCRBY', ns .. hash, field, count) end
end

local function count(counts, field, change) counts[field] = (counts[field] or 0) + change end

-- Stores the entries that are changed, and moves them among the counts and the queues.
-- One with no state is deleted. One with `due` is postponed until then.
local function save(entries)
  local counts, texts, gone, failures, cleared = {}, {}, {}, {}, {}
  local dequeued, queued = lists(), lists()
  for _, e in ipairs(entries) do
    if e.is_changed then
      e.is_changed = false
      if e.old_state then count(counts, e.old_state .. ':' .. e.old_stage, -1) end
      if e.old_state == 'failed' then append(cleared, e.key) end
      if e.old_state == 'waiting' then
        append(dequeued[waiting(e.old_stage, e.old_priority)], e.key)
        if e.state ~= 'held' then append(dequeued[ns .. 'later'], e.key) end
      end
      if e.state then
        e.text = table.concat({e.state, e.stage, e.priority, e.mode, e.tries, e.stalls, e.again,
                               e.digest, e.time, e.record, e.etag}, ' ')
        append(texts, e.key, e.text)
        count(counts, e.state .. ':' .. e.stage, 1)
      else
        append(gone, e.key)
      end
      if e.state == 'failed' then append(failures, e.key, e.failure) end
      if e.state == 'waiting' then
        append(queued[e.due and ns .. 'later' or waiting(e.stage, e.priority)], e.due or e.time, e.key)
      end
    end
  end
  for queue, keys in pairs(dequeued) do bulk(keys, 'ZREM', queue) end
  for queue, scored in pairs(queued) do bulk(scored, 'ZADD', queue) end
  bulk(texts, 'HSET', ns .. 'images')
  bulk(gone, 'HDEL', ns .. 'images')
  bulk(cleared, 'HDEL', ns .. 'failures')
  bulk(failures, 'HSET', ns .. 'failures')
  add_counts('counts', counts)
end

-- Every image starts at the first stage, which passes it on at once if its record has that part.
local function start(entry, priority, mode, time, etag)
  entry.state, entry.stage, entry.priority, entry.mode = 'waiting', 'analyze', priority, mode
  entry.tries, entry.stalls, entry.again, entry.digest = '0', '0', '0', digest or UNKNOWN
  entry.time, entry.record, entry.etag, entry.is_changed = time, UNKNOWN, etag, true
end

local function is_pending(entry) return entry.state == 'waiting' or entry.state == 'held' end

-- One worker at a time holds an image, so a held one starts again only when its holder is done.
local function restart(entry, priority, mode, time, etag)
  if is_pending(entry) then
    -- News of the image may be older than that of its deletion. The worker asks storage.
    if entry.etag == DELETED then etag = DELETED end
    if mode == VERIFY or (mode == 'work' and entry.mode ~= VERIFY) then
      mode = entry.mode
    elseif entry.mode ~= 'work' and entry.mode ~= VERIFY and entry.mode ~= mode then
      mode = 'redo' -- which covers both requests
    end
    if priority == 'backfill' then priority, time = entry.priority, entry.time end
  end
  if entry.state == 'held' then
    entry.again, entry.priority, entry.mode, entry.etag = '1', priority, mode, etag
    entry.is_changed = true
  else
    start(entry, priority, mode, time, etag)
  end
end

-- Whether the entry was worked on, or passed on, under other models than those in use.
local function is_stale(entry)
  local unstarted = entry.state == 'waiting' and entry.stage == 'analyze'
  return entry.digest ~= digest and not unstarted and entry.state ~= 'skipped'
    and entry.state ~= 'missing'
end

local function is_taken_in(entry)
  return entry.state and entry.state ~= 'cancelled' and entry.mode ~= VERIFY
end

-- A request to verify lets a model run only for an image that was taken in and is not cancelled.
local function revisit(entry, mode)
  if mode == VERIFY and is_taken_in(entry) then mode = 'work' end
  restart(entry, 'backfill', mode, NOW, entry.etag or UNKNOWN)
end

-- Returns a held entry to the waiting. Its holder may have written a record without reporting it.
local function hand_back(entry, priority)
  if entry.again == '1' then return start(entry, priority, entry.mode, entry.time, entry.etag) end
  entry.state, entry.priority, entry.record, entry.is_changed = 'waiting', priority, UNKNOWN, true
end

-- How many of `wanted` images the rate limit allows now. Up to a second's worth may be saved up.
local function allowed(stage, wanted)
  if rate == '' then return wanted, function() end end
  local field, each = 'allowance:' .. stage, 1000 / rate
  local spent = math.max(redis.call('HGET', ns .. 'control', field) or 0, now - math.max(1000, each))
  local function spend(count) redis.call('HSET', ns .. 'control', field, spent + count * each) end
  return math.min(wanted, math.floor((now - spent) / each + 1e-3)), spend
end

-- How many images are in a queue, and how long the oldest has waited.
local function queue_size(queue)
  local oldest = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2]
  if not oldest then return 0, 0 end
  return redis.call('ZCARD', queue), math.max(0, now - oldest)
end

