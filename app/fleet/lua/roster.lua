-- Note a replica's heartbeat, if one is given, and return the live replicas.
--
-- rf3:share:<replica> holds its shards in each lane, and each of its kinds' timeout.

local RECHECK_MS = 2000
local share = 'rf3:share:' .. args.replica

local function remove(name)
  redis.call('ZREM', 'rf3:beats', name)
  redis.call('HDEL', 'rf3:roster', name)
  redis.call('DEL', 'rf3:share:' .. name)
end

-- What those workers do outdates our caches, so the wait begins a new epoch.
local function wait_for(others)
  local id, opens = epoch()
  opens = math.max(opens, now + RECHECK_MS)
  if redis.call('HSET', 'rf3:epoch', 'waits_for', others, 'opens', opens) > 0 then
    id = string.sub(id, 1, 9) .. now .. 'w'
    redis.call('HSET', 'rf3:epoch', 'id', id)
    remember('epoch', {epoch = id, opens = opens})
  end
end

local function beat()
  epoch()
  redis.call('HDEL', 'rf3:epoch', 'waits_for')
  hold_off_other_formats()
  redis.call('ZADD', 'rf3:beats', now, args.replica)
  redis.call('HSET', 'rf3:roster', args.replica, args.beat)
  redis.call('DEL', share)
  for name, value in pairs(args.share) do
    redis.call('HSET', share, name, value)
  end
  redis.call('PEXPIRE', share, STALE_MS)
end

for _, name in ipairs(redis.call('ZRANGE', 'rf3:beats', '-inf', now - STALE_MS, 'BYSCORE')) do
  remove(name)
end
local others = args.beat and workers_of_other_formats() or ''
if others ~= '' then
  wait_for(others)
  remove(args.replica)
elseif args.beat then
  beat()
elseif args.leave then
  remove(args.replica)
end
return '{"waits_for":' .. cjson.encode(others) .. ',"replicas":['
  .. table.concat(redis.call('HVALS', 'rf3:roster'), ',') .. ']}'
