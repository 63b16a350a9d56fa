-- Commits one transaction. The caller prepends the shebang, which says whether a full server runs it.
--
-- KEYS     the guarded keys, the keys to set, the keys to delete, then the indexes
-- ARGV[1]  this commit's token; every value to set begins with it
-- ARGV[2]  one 8-byte token for each guard; eight zero bytes stand for absence
-- ARGV[3]  how many keys to set
-- ARGV[4]  how many keys to delete
-- ARGV[5]  "1" if the last key to set is a fence, which is written even on a repeat
-- then     the values; and for each index, how many members to add and to remove, and those members
-- Returns  1 if the transaction has landed, now or before; 0 if a guard failed and nothing was written
--
-- A script is not rolled back. The order of the writes leaves, after an error, at worst an index
-- entry without its record, which workers remove.
local ABSENT, CHUNK = '\0\0\0\0\0\0\0\0', 1000
local token, expected = ARGV[1], ARGV[2]
local guards, sets, deletes = #expected / 8, tonumber(ARGV[3]), tonumber(ARGV[4])

local holds = true
for from = 1, guards, CHUNK do
  local found = redis.call('MGET', unpack(KEYS, from, math.min(from + CHUNK - 1, guards)))
  for i = 1, #found do
    local current = found[i] and string.sub(found[i], 1, 8) or ABSENT
    if current == token then
      if ARGV[5] == '1' then redis.call('SET', KEYS[guards + sets], token) end
      return 1
    end
    local last = (from + i - 1) * 8
    holds = holds and current == string.sub(expected, last - 7, last)
  end
end
if not holds then return 0 end

local function each_index(action)
  local at = 6 + sets
  for k = guards + sets + deletes + 1, #KEYS do
    local adds, removes = tonumber(ARGV[at]), tonumber(ARGV[at + 1])
    action(KEYS[k], at + 2, at + 2 + adds, at + 2 + adds + removes)
    at = at + 2 + adds + removes
  end
end

each_index(function(index, first, stop)
  for from = first, stop - 1, CHUNK do
    local args, n = {}, 0
    for i = from, math.min(from + CHUNK, stop) - 1 do
      args[n + 1], args[n + 2], n = '0', ARGV[i], n + 2
    end
    redis.call('ZADD', index, unpack(args))
  end
end)

for from = 1, sets, CHUNK do
  local args, n = {}, 0
  for i = from, math.min(from + CHUNK - 1, sets) do
    args[n + 1], args[n + 2], n = KEYS[guards + i], ARGV[5 + i], n + 2
  end
  redis.call('MSET', unpack(args))
end

local stop = guards + sets + deletes
for from = guards + sets + 1, stop, CHUNK do
  redis.call('DEL', unpack(KEYS, from, math.min(from + CHUNK - 1, stop)))
end

each_index(function(index, _, first, after)
  for from = first, after - 1, CHUNK do
    redis.call('ZREM', index, unpack(ARGV, from, math.min(from + CHUNK, after) - 1))
  end
end)
return 1
