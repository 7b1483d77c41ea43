-- The index queue: the images whose records may differ from their rows in the index.
--
--   unindexed:<priority>  zset    image keys, by when they first changed. Live or backfill
--   index:changes         hash    image key -> the id of the change that it was last part of
--   index:rows:<id>       string  that change's rows as an Arrow table, if a worker handed them over
--   index:rows            hash    uses:<id> -> how many keys still point to those rows;
--                                 bytes:<id> -> their size; bytes -> the size of them all
--   index                 hash    changes: the last id. writer: the token of the last to take keys
--                                 updates: how many keys have been written
--                                 compared: when the index was last compared with the records
--                                 epoch: a token that is dropped when the index is marked unverified
--                                 needs_purge: 1 while its files may hold deleted or replaced rows
--                                 erasure: a token that changes when an image's row is to be erased
--
-- Handed rows only save a read of the records, so they may expire, or be left out for lack of room.

local INDEX, CHANGES, ROWS = ns .. 'index', ns .. 'index:changes', ns .. 'index:rows'
local MOST_ROW_BYTES, ROWS_TTL = 64 * 2 ^ 20, 300 * 1000

-- Deletes the rows that no key points to any more. `ids` has one for each key that has left.
local function release_rows(ids)
  local counts = {}
  for _, id in ipairs(ids) do
    if id then counts[id] = (counts[id] or 0) + 1 end
  end
  for id, count in pairs(counts) do
    local bytes = redis.call('HGET', ROWS, 'bytes:' .. id)
    if bytes and redis.call('HINCRBY', ROWS, 'uses:' .. id, -count) <= 0 then
      redis.call('DEL', ROWS .. ':' .. id)
      redis.call('HDEL', ROWS, 'uses:' .. id, 'bytes:' .. id)
      redis.call('HINCRBY', ROWS, 'bytes', -bytes)
    end
  end
end

-- Queues distinct keys as one change, with `rows` if those are given and there is room.
local function tell_index(keys, priority, rows)
  if #keys == 0 then return end
  release_rows(hmget(CHANGES, keys))
  local id, scored, changes = tostring(redis.call('HINCRBY', INDEX, 'changes', 1)), {}, {}
  for _, key in ipairs(keys) do
    append(scored, NOW, key)
    append(changes, key, id)
  end
  bulk(scored, 'ZADD', ns .. 'unindexed:' .. (priority == 'live' and 'live' or 'backfill'), 'NX')
  bulk(changes, 'HSET', CHANGES)
  if rows and #rows > 0 and (redis.call('HGET', ROWS, 'bytes') or 0) + #rows <= MOST_ROW_BYTES then
    redis.call('SET', ROWS .. ':' .. id, rows, 'PX', ROWS_TTL)
    redis.call('HSET', ROWS, 'uses:' .. id, #keys, 'bytes:' .. id, #rows)
    redis.call('HINCRBY', ROWS, 'bytes', #rows)
  end
end

function ops.index_add(keys)
  tell_index(cjson.decode(keys), 'backfill')
end

-- Returns the `most` urgent keys, each with the id of its last change. They stay until they are done.
function ops.index_take(token, most)
  redis.call('HSET', INDEX, 'writer', token)
  local taken, room = {}, tonumber(most)
  for _, priority in ipairs({'live', 'backfill'}) do
    local keys = room > 0 and redis.call('ZRANGE', ns .. 'unindexed:' .. priority, 0, room - 1) or {}
    for i, id in ipairs(hmget(CHANGES, keys)) do taken[keys[i]] = id or '' end
    room = room - #keys
  end
  return cjson.encode(taken)
end

-- A key that has changed since it was taken stays. So do all the keys of a writer that lost its
-- lock: it may have put older rows over those of the next writer.
function ops.index_done(token, keys, ids)
  keys, ids = cjson.decode(keys), cjson.decode(ids)
  redis.call('HINCRBY', INDEX, 'updates', #keys)
  if redis.call('HGET', INDEX, 'writer') ~= token then return tell_index(keys, 'backfill') end
  local done, done_ids = {}, {}
  for i, id in ipairs(hmget(CHANGES, keys)) do
    if (id or '') == ids[i] then
      append(done, keys[i])
      append(done_ids, id)
    end
  end
  bulk(done, 'ZREM', ns .. 'unindexed:live')
  bulk(done, 'ZREM', ns .. 'unindexed:backfill')
  bulk(done, 'HDEL', CHANGES)
  release_rows(done_ids)
end

-- Handed rows go too. If Redis has gone back to older data, they may be older than the records.
function ops.index_unverified()
  redis.call('HDEL', INDEX, 'compared', 'epoch')
  for _, field in ipairs(redis.call('HKEYS', ROWS)) do
    local id = string.match(field, '^uses:(.*)')
    if id then redis.call('UNLINK', ROWS .. ':' .. id) end
  end
  redis.call('UNLINK', ROWS, CHANGES)
end

-- Unless the index was marked unverified, or Redis wiped, since the comparison began.
function ops.index_compared(epoch)
  if redis.call('HGET', INDEX, 'epoch') == epoch then redis.call('HSET', INDEX, 'compared', now) end
end

