-- The ledger's other operations: taking images in, cancelling, the config and listings.

-- Notes versions of images. One that is known already changes nothing. With `known_only`, neither
-- does one that is new or cancelled. Returns how many now need work and how many were new but left
-- out; or nil, and does nothing, if the caller's config is from before the last cancel.
function ops.admit(their_since, priority, known_only, keys, etags, times)
  if their_since ~= since then return nil end
  local entries, admitted, left_out = load(cjson.decode(keys)), 0, 0
  etags, times = cjson.decode(etags), cjson.decode(times)
  for i, entry in ipairs(entries) do
    local etag, time = etags[i], times[i] ~= '' and tonumber(times[i]) < now and times[i] or NOW
    -- Neither a listing of older images nor a deletion (of an old version, say) takes an image in.
    local takes_in = known_only ~= '1' and etag ~= DELETED
    local mode = (takes_in or is_taken_in(entry)) and 'work' or VERIFY
    if known_only == '1' and (not entry.state or entry.state == 'cancelled') then
      left_out = left_out + (entry.state and 0 or 1)
    elseif not entry.state then
      start(entry, priority, mode, time, etag)
      if takes_in then entry.record = NO_RECORD end
      admitted = admitted + 1
    elseif etag == DELETED or etag ~= entry.etag or is_stale(entry)
        or (takes_in and not is_taken_in(entry)) then
      restart(entry, priority, mode, time, etag)
      admitted = admitted + 1
    elseif entry.state == 'waiting' and entry.priority == 'backfill' and priority == 'live' then
      entry.priority, entry.time, entry.is_changed = priority, time, true
    end
  end
  save(entries)
  return {admitted, left_out}
end

-- Has a worker check these images again, in `mode`.
function ops.revisit(mode, keys)
  local entries = load(cjson.decode(keys))
  for _, entry in ipairs(entries) do revisit(entry, mode) end
  save(entries)
end

-- Has a worker check, ahead of any backfill, that these images are gone. `absence` says what then
-- becomes of their records.
function ops.report_absent(absence, keys)
  local entries = load(cjson.decode(keys))
  for _, entry in ipairs(entries) do
    restart(entry, 'live', is_taken_in(entry) and 'work' or VERIFY, NOW, absence)
  end
  save(entries)
end

-- Drops the entries of excluded keys, but for those that a worker holds or is to delete.
function ops.forget(keys)
  local entries = load(cjson.decode(keys))
  for _, entry in ipairs(entries) do
    if entry.state and entry.state ~= 'held' and not (is_pending(entry) and entry.etag == DELETED) then
      entry.state, entry.is_changed = nil, true
    end
  end
  save(entries)
end

-- Drops the work that these images still need, as a part of the sweep `token`.
function ops.cancel(token, keys)
  if token ~= sweep then return end
  local entries, held, cancelled = load(cjson.decode(keys)), {}, 0
  for _, entry in ipairs(entries) do
    local is_unfinished = entry.state and entry.state ~= 'cancelled' and (is_pending(entry) or is_stale(entry))
    if is_unfinished and entry.etag == DELETED then
      -- A deletion is not cancelled. If the image is there after all, no model runs.
      entry.mode, entry.is_changed = VERIFY, true
      if entry.state == 'held' then entry.again = '1' end
    elseif is_unfinished then
      if entry.state == 'held' then append(held, entry.key) end
      if entry.record == NO_RECORD then entry.record = UNKNOWN end
      entry.state, entry.mode, entry.again, entry.time = 'cancelled', 'work', '0', NOW
      entry.is_changed, cancelled = true, cancelled + 1
    end
  end
  for _, batch in ipairs(redis.call('ZRANGE', ns .. 'leases', 0, -1)) do
    bulk(held, 'SREM', ns .. 'batch:' .. batch)
  end
  save(entries)
  redis.call('HINCRBY', ns .. 'control', 'cancelled', cancelled)
end

-- Lets work go on. The sweep took any upload of the last moments too: a listing brings those back.
function ops.end_sweep(token)
  if token ~= sweep then return end
  redis.call('HDEL', ns .. 'control', 'sweep')
  ops.call_for_listing()
end

-- Moves up to 1,000 of a stage's live images behind whatever arrives next. Returns how many.
function ops.demote(stage)
  local entries = load(redis.call('ZRANGE', waiting(stage, 'live'), 0, 999))
  for _, entry in ipairs(entries) do entry.priority, entry.is_changed = 'backfill', true end
  save(entries)
  return #entries
end

-- Copies the stored config, unless this copy is newer. A change of `scope` calls for a listing, and
-- one of `coverage` changes which records count, in the index too.
-- A new `since` means a cancel, which halts all work until a sweep has met every entry.
function ops.mirror(revision, config, new_digest, new_since, new_paused, new_rate, scope, coverage)
  local old_revision, old_scope, old_coverage =
    unpack(redis.call('HMGET', ns .. 'control', 'revision', 'scope', 'coverage'))
  if old_revision and tonumber(old_revision) >= tonumber(revision) then return end
  redis.call('HSET', ns .. 'control', 'revision', revision, 'config', config, 'plan', new_digest,
             'since', new_since, 'paused', new_paused, 'rate', new_rate, 'scope', scope,
             'coverage', coverage)
  if coverage ~= old_coverage then ops.index_unverified() end
  if scope ~= old_scope or coverage ~= old_coverage then
    ops.call_for_listing(coverage ~= old_coverage and '1')
  end
  if since and since ~= new_since then
    redis.call('HSET', ns .. 'control', 'sweep', new_since, 'cancelled', 0)
  end
end

-- Calls for a listing, and stops the one under way. Until it ends, the counts may be short.
function ops.call_for_listing(may_lack_entries)
  redis.call('DEL', ns .. 'listing')
  redis.call('HDEL', ns .. 'control', 'listed')
  if may_lack_entries == '1' then redis.call('HDEL', ns .. 'control', 'adopted') end
end

-- Extends the lease of the listing `token` by `duration`, and sets any fields of `control` that
-- follow. Returns 0 if the lease is lost: the listing was called off, or Redis was wiped.
function ops.keep_listing(token, duration, ...)
  if redis.call('GET', ns .. 'listing') ~= token then return 0 end
  redis.call('PEXPIRE', ns .. 'listing', duration)
  bulk({...}, 'HSET', ns .. 'control')
  return 1
end

return ops[ARGV[1]](unpack(ARGV, 2))
