-- Removes the first ARGV[1] messages of the list KEYS[1], if their SHA-1 is still ARGV[2].
-- Otherwise a second dispatcher has removed some, and the rest will be read again.
local messages = redis.call('LRANGE', KEYS[1], 0, ARGV[1] - 1)
if redis.sha1hex(table.concat(messages)) == ARGV[2] then
  redis.call('LTRIM', KEYS[1], ARGV[1], -1)
end
