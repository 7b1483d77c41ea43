-- The ledger's operations. This file follows ledger.lua in one script, and uses its locals.

local ops = {}

-- Notes versions of images, given from ARGV[5] on as key, etag, time. One that is known already
-- changes nothing. With `known_only`, neither does one that is new or cancelled.
-- Returns how many now need work and how many were new but left out; or nil, and does nothing,
-- if the caller's config is from before the last cancel.
function ops.admit(their_since, lane, known_only)
  if their_since ~= since then return nil end
  local admitted, left_out = 0, 0
  for i = 5, #ARGV, 3 do
    local key, etag, time = ARGV[i], ARGV[i + 1], math.min(tonumber(ARGV[i + 2]) or now, now)
    local entry = get(key)
    -- Neither a listing of older images nor a deletion (of an old version, say) takes an image in.
    local takes_in = known_only ~= '1' and etag ~= UNKNOWN
    local mode = (takes_in or is_taken_in(entry)) and 'work' or 'look'
    if known_only == '1' and (not entry or entry.state == 'cancelled') then
      left_out = left_out + (entry and 0 or 1)
    elseif not entry then
      start(key, lane, mode, time, etag)
      admitted = admitted + 1
    elseif etag == UNKNOWN or etag ~= entry.etag or is_stale(entry)
        or (takes_in and not is_taken_in(entry)) then
      restart(key, entry, lane, mode, time, etag)
      admitted = admitted + 1
    elseif entry.state == 'waiting' and entry.lane == 'backfill' and lane == 'live' then
      take(key, entry)
      entry.lane, entry.time = lane, time
      put(key, entry)
    end
  end
  return {admitted, left_out}
end

-- Has a worker look at the images from ARGV[3] on again, in `mode`. Mere doubt ('look') lets it
-- run a model only for an image that was taken in and is not cancelled.
function ops.revisit(mode)
  for i = 3, #ARGV do
    local key = ARGV[i]
    local entry = get(key)
    if entry then
      local wanted = mode == 'look' and is_taken_in(entry)
      restart(key, entry, 'backfill', wanted and 'work' or mode, now, entry.etag)
    else
      start(key, 'backfill', mode, now, UNKNOWN)
    end
  end
end

-- Gives `batch` up to `most` waiting images, but no more than its share among `slots` processes.
-- A suspect comes alone. Returns key, entry, key, entry...
function ops.claim(batch, stage, their_plan, most, slots, lease)
  if their_plan ~= plan or is_halted then return {} end
  local count = redis.call('HGET', ns .. 'counts', 'waiting:' .. stage) or 0
  local room, spend = allowed(stage, math.min(most, math.ceil(count / slots)))
  local claimed = {}
  for _, lane in ipairs(LANES) do
    local wanted = lane == 'suspect' and math.min(room, 1) or room - #claimed / 2
    if wanted <= 0 then break end
    for _, key in ipairs(redis.call('ZRANGE', waiting(stage, lane), 0, wanted - 1)) do
      local entry = take(key, get(key))
      -- A later stage under other models than the first: no plan, so that it starts again.
      entry.plan = (stage == 'analyze' or entry.plan == plan) and plan or UNKNOWN
      entry.state = 'held'
      redis.call('SADD', ns .. 'batch:' .. batch, key)
      table.insert(claimed, key)
      table.insert(claimed, put(key, entry))
    end
    if lane == 'suspect' and #claimed > 0 then break end
  end
  if #claimed > 0 then
    spend(#claimed / 2)
    redis.call('ZADD', ns .. 'leases', now + lease, batch)
  end
  return claimed
end

-- Returns 0 if the lease is lost.
function ops.renew(batch, lease)
  if not redis.call('ZSCORE', ns .. 'leases', batch) then return 0 end
  redis.call('ZADD', ns .. 'leases', now + lease, batch)
  return 1
end

-- Counts a try, before any step that may crash or hang.
function ops.attempt(batch, key)
  if redis.call('SISMEMBER', ns .. 'batch:' .. batch, key) == 0 then return end
  local entry = take(key, get(key))
  entry.tries = entry.tries + 1
  put(key, entry)
end

-- Ends the holder's work on an image, which goes to `state` at `stage`. Only the holder's word is
-- taken, so an outcome is counted once. Returns the milliseconds since it arrived, or nil.
function ops.settle(batch, key, state, stage, outcome, etag, record, failure, code)
  local entry = let_go(batch, key)
  if outcome ~= 'unchanged' then tell_index(key, entry and entry.lane) end
  if not entry then return nil end
  take(key, entry)
  redis.call('HINCRBY', ns .. 'outcomes', entry.stage .. ':' .. outcome, 1)
  if outcome == 'failed' then redis.call('HINCRBY', ns .. 'tallies', 'failed:' .. code, 1) end
  local age = now - entry.time
  local lane = entry.lane == 'suspect' and 'live' or entry.lane
  if entry.again == '1' then
    start(key, lane, entry.mode, entry.time, entry.etag)
  elseif state == 'gone' then
    redis.call('HDEL', ns .. 'images', key)
  elseif entry.plan ~= plan then
    start(key, lane, entry.mode, entry.time, etag)
  else
    if state ~= 'waiting' then entry.mode, entry.time = 'work', now end
    entry.state, entry.stage, entry.lane, entry.tries, entry.stalls = state, stage, lane, 0, 0
    entry.etag, entry.record = etag, record
    put(key, entry)
    if state == 'failed' then redis.call('HSET', ns .. 'failures', key, failure) end
  end
  return age
end

-- Sets an image aside for `delay`, because storage failed. That uses none of its tries. With
-- `to_back` it gives up its place, so that objects which keep failing hold up no others.
function ops.postpone(batch, key, delay, to_back)
  local entry = let_go(batch, key)
  if not entry then return end
  entry.tries, entry.stalls = 0, entry.stalls + 1
  if to_back == '1' then entry.time = now + delay end
  give_back(key, entry, to_back == '1' and 'backfill' or entry.lane)
  entry = get(key)
  redis.call('ZREM', waiting(entry.stage, entry.lane), key)
  redis.call('ZADD', ns .. 'later', now + delay, key)
end

-- Has an image tried alone from now on, because it raised an error that nothing expects.
function ops.suspect(batch, key)
  local entry = let_go(batch, key)
  if entry then give_back(key, entry, 'suspect') end
end

-- Hands back what a batch still holds, with no blame.
function ops.release(batch)
  for _, key in ipairs(redis.call('SMEMBERS', ns .. 'batch:' .. batch)) do
    local entry = take(key, get(key))
    entry.tries = 0
    put(key, entry)
  end
  end_batch(batch, false)
end

-- Brings back postponed images that are due and, if asked, the images of lapsed leases: one of
-- those may have killed its worker. Returns the lapsed batches.
function ops.recover(take_lapsed)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', ns .. 'later', 0, now, 'LIMIT', 0, 1000)) do
    put(key, take(key, get(key)))
  end
  if take_lapsed ~= '1' then return {} end
  local lapsed = redis.call('ZRANGEBYSCORE', ns .. 'leases', 0, now, 'LIMIT', 0, 20)
  for _, batch in ipairs(lapsed) do end_batch(batch, true) end
  return lapsed
end

-- Drops the work that the images from ARGV[3] on still need, as a part of the sweep `token`.
function ops.cancel(token)
  if token ~= sweep then return end
  local batches = redis.call('ZRANGE', ns .. 'leases', 0, -1)
  for i = 3, #ARGV do
    local key = ARGV[i]
    local entry = get(key)
    if entry and entry.state ~= 'cancelled'
        and (entry.state == 'waiting' or entry.state == 'held' or is_stale(entry)) then
      for _, batch in ipairs(entry.state == 'held' and batches or {}) do let_go(batch, key) end
      take(key, entry)
      entry.state, entry.mode, entry.again, entry.time = 'cancelled', 'work', 0, now
      put(key, entry)
      redis.call('HINCRBY', ns .. 'control', 'cancelled', 1)
    end
  end
end

-- Lets work go on. The sweep took any upload of the last moments too: a listing brings those back.
function ops.end_sweep(token)
  if token ~= sweep then return end
  redis.call('HDEL', ns .. 'control', 'sweep')
  ops.call_for_listing()
end

-- Moves up to 1,000 of a stage's live images behind whatever arrives next. Returns how many.
function ops.demote(stage)
  local keys = redis.call('ZRANGE', waiting(stage, 'live'), 0, 999)
  for _, key in ipairs(keys) do
    local entry = take(key, get(key))
    entry.lane = 'backfill'
    put(key, entry)
  end
  return #keys
end

-- Returns how many images a claim could take now, and how long the oldest has waited.
function ops.claimable(stage)
  local count, oldest = 0, now
  for _, lane in ipairs(LANES) do
    count = count + redis.call('ZCARD', waiting(stage, lane))
    oldest = math.min(oldest, redis.call('ZRANGE', waiting(stage, lane), 0, 0, 'WITHSCORES')[2] or now)
  end
  return {is_halted and 0 or math.max(0, (allowed(stage, count))), now - oldest}
end

-- Copies the stored config, unless this copy is newer. A change of `scope` calls for a listing.
-- A new `since` means a cancel, which halts all work until a sweep has met every entry.
function ops.mirror(revision, config, new_plan, new_since, new_paused, new_rate, scope)
  local old_revision, old_scope = unpack(redis.call('HMGET', ns .. 'control', 'revision', 'scope'))
  if old_revision and tonumber(old_revision) >= tonumber(revision) then return end
  redis.call('HSET', ns .. 'control', 'revision', revision, 'config', config, 'plan', new_plan,
             'since', new_since, 'paused', new_paused, 'rate', new_rate, 'scope', scope)
  if scope ~= old_scope then ops.call_for_listing() end
  if since and since ~= new_since then
    redis.call('HSET', ns .. 'control', 'sweep', new_since, 'cancelled', 0)
  end
end

-- Calls for a listing, and stops the one under way. Until it ends, the counts may be short.
function ops.call_for_listing()
  redis.call('DEL', ns .. 'listing')
  redis.call('HDEL', ns .. 'control', 'listed')
end

-- Keeps the turn of the listing `token` for `duration` more, and with `unscanned` records that it
-- is whole. Returns 0 if its turn is lost: it was called off, or Redis was wiped.
function ops.keep_listing(token, duration, unscanned)
  if redis.call('GET', ns .. 'listing') ~= token then return 0 end
  redis.call('PEXPIRE', ns .. 'listing', duration)
  if unscanned then redis.call('HSET', ns .. 'control', 'listed', now, 'unscanned', unscanned) end
  return 1
end

-- Lua's stack is too small to unpack thousands of keys, so those operations read ARGV themselves.
return ops[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 10)))
