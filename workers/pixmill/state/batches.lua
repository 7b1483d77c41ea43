-- The ledger's operations on batches: from a claim to its completion, or to the end of its lease.

-- Gives `batch` waiting images of one priority, the most urgent that has any due. `limits` has the
-- fields of ClaimLimits in ledger.py. Returns the entries as JSON: key, entry, key, entry...
function ops.claim(batch, stage, their_digest, lease, limits)
  if their_digest ~= digest or is_halted then return end
  limits = cjson.decode(limits)
  for _, priority in ipairs(PRIORITIES) do
    local size, age = queue_size(waiting(stage, priority))
    local share = math.max(limits.fewest, math.ceil(size / limits.processes))
    if priority == 'suspect' and size > 0 then
      -- It needs a process to itself, so a busy one gets nothing until its batches are done.
      if not limits.is_idle then return end
      share = 1
    elseif size < limits.most and age < limits.wait * 1000 then
      size = 0
    elseif priority == 'backfill' and limits.live_only then
      return
    end
    local room, spend = allowed(stage, math.min(size, share, limits.most))
    if room > 0 then
      local keys = redis.call('ZRANGE', waiting(stage, priority), 0, room - 1)
      local entries, claimed = load(keys), {}
      for _, entry in ipairs(entries) do
        -- If the first stage ran under other models, no digest matches, so it will start again.
        entry.digest = (stage == 'analyze' or entry.digest == digest) and digest or UNKNOWN
        entry.state, entry.is_changed = 'held', true
        if not adopted then entry.record = UNKNOWN end
      end
      save(entries)
      for _, entry in ipairs(entries) do append(claimed, entry.key, entry.text) end
      bulk(keys, 'SADD', ns .. 'batch:' .. batch)
      redis.call('ZADD', ns .. 'leases', now + lease, batch)
      spend(#keys)
      return cjson.encode(claimed)
    end
  end
end

-- Returns 0 if the lease is lost.
function ops.renew(batch, lease)
  if not redis.call('ZSCORE', ns .. 'leases', batch) then return 0 end
  redis.call('ZADD', ns .. 'leases', now + lease, batch)
  return 1
end

-- Counts a try for the batch's image, before any step that may crash or hang.
function ops.attempt(batch)
  local entries = load(redis.call('SMEMBERS', ns .. 'batch:' .. batch))
  for _, entry in ipairs(entries) do entry.tries, entry.is_changed = entry.tries + 1, true end
  save(entries)
end

-- Ends the lease, and returns the entries that the batch held.
local function end_batch(batch)
  local entries = load(redis.call('SMEMBERS', ns .. 'batch:' .. batch))
  redis.call('DEL', ns .. 'batch:' .. batch)
  redis.call('ZREM', ns .. 'leases', batch)
  return entries
end

-- Moves an entry to where its holder's completion says, unless it must start again.
local function advance(entry, state, stage, etag, record, failure)
  local priority = entry.priority == 'suspect' and 'live' or entry.priority
  if entry.again == '1' then return start(entry, priority, entry.mode, entry.time, entry.etag) end
  if state ~= 'gone' and entry.digest ~= digest then
    return start(entry, priority, entry.mode, entry.time, etag)
  end
  if state ~= 'waiting' then entry.mode, entry.time = 'work', NOW end
  entry.state, entry.stage, entry.priority = state ~= 'gone' and state, stage, priority
  entry.tries, entry.stalls, entry.etag, entry.record = '0', '0', etag, record
  entry.failure, entry.is_changed = failure, true
end

-- Sets an image aside for `delay`, because storage failed. That uses none of its tries. From the
-- second time it goes to the back, so that objects which keep failing hold up no others.
local function postpone(entry, delay)
  local is_repeated = entry.stalls ~= '0'
  entry.tries, entry.stalls = '0', entry.stalls + 1
  if is_repeated then entry.time = now + delay end
  hand_back(entry, is_repeated and 'backfill' or entry.priority)
  entry.due = now + delay
end

-- Ends a batch. `completed` maps keys to {state, stage, outcome, etag, record, failure, code},
-- `postponed` to a delay, and `suspects` to true. The rest are handed back with no blame. Only the
-- holder's report counts, so an outcome is counted once. Returns the time, and the keys not held.
function ops.complete(batch, completed, postponed, suspects, rows)
  completed, postponed, suspects = cjson.decode(completed), cjson.decode(postponed), cjson.decode(suspects)
  local entries, outcomes, tallies, written, unsure = end_batch(batch), {}, {}, lists(), lists()
  for _, entry in ipairs(entries) do
    local key, report = entry.key, completed[entry.key]
    if report then
      local state, stage, outcome, etag, record, failure, code = unpack(report)
      completed[key] = nil
      count(outcomes, entry.stage .. ':' .. outcome, 1)
      if outcome == 'failed' then count(tallies, 'failed:' .. code, 1) end
      if outcome ~= 'unchanged' then append(written[entry.priority], key) end
      advance(entry, state, stage, etag, record, failure)
    else
      append(unsure[entry.priority], key)
      if postponed[key] then
        postpone(entry, postponed[key])
      else
        if not suspects[key] then entry.tries = '0' end
        hand_back(entry, suspects[key] and 'suspect' or entry.priority)
      end
    end
  end
  save(entries)
  add_counts('outcomes', outcomes)
  add_counts('tallies', tallies)
  for priority, keys in pairs(written) do tell_index(keys, priority, rows) end
  for priority, keys in pairs(unsure) do tell_index(keys, priority) end

  -- A write or deletion that came too late may have crossed the next holder's work.
  local late, crossed = {}, {}
  for key, report in pairs(completed) do
    append(late, key)
    if report[3] ~= 'unchanged' then append(crossed, key) end
  end
  entries = load(crossed)
  for _, entry in ipairs(entries) do revisit(entry, VERIFY) end
  save(entries)
  tell_index(crossed, 'backfill')
  return {now, late}
end

-- Brings back postponed images that are due and, if asked, the images of lapsed leases: one of
-- those may have killed its worker. Returns the lapsed batches.
function ops.recover(take_lapsed)
  local due = load(redis.call('ZRANGEBYSCORE', ns .. 'later', 0, now, 'LIMIT', 0, 1000))
  for _, entry in ipairs(due) do entry.is_changed = true end
  save(due)
  if take_lapsed ~= '1' then return {} end
  local lapsed = redis.call('ZRANGEBYSCORE', ns .. 'leases', 0, now, 'LIMIT', 0, 20)
  for _, batch in ipairs(lapsed) do
    local entries, unsure = end_batch(batch), lists()
    for _, entry in ipairs(entries) do
      append(unsure[entry.priority], entry.key)
      hand_back(entry, 'suspect')
    end
    save(entries)
    for priority, keys in pairs(unsure) do tell_index(keys, priority) end
  end
  return lapsed
end

-- Returns how many images a claim could take now, and how long the oldest has waited.
function ops.claimable(stage)
  local total, oldest = 0, 0
  for _, priority in ipairs(PRIORITIES) do
    local size, age = queue_size(waiting(stage, priority))
    total, oldest = total + size, math.max(oldest, age)
  end
  return {is_halted and 0 or math.max(0, (allowed(stage, total))), oldest}
end

