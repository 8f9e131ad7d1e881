-- The order of a lane's due keys, by weighted fair queuing.
--
--   rf3:order:<lane>.<shard>   the shard's keys, by score
--   rf3:heads:<lane>           each shard that has keys, by its lowest score
--   rf3:since:<lane>           since when each of those shards has had keys
--   rf3:flows:<lane>           the last score given to each flow, and the last served
--
-- A flow is a priority, a kind and a namespace. Each of its keys scores one step
-- above the last, and the step is the priority's value. So a backlog delays only
-- its own flow, and no flow starves.

local EXPRESS, URGENT, BULK, ROUTINE, RETRY = 1, 8, 16, 64, 256
local UNSHARDED = SHARDS -- An order that goes with shard 0, and is never borrowed from.
local BORROW_AFTER_MS = 500

local function first_of(sorted_set)
  local first = redis.call('ZRANGE', sorted_set, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

local function order_of(lane, shard)
  return 'rf3:order:' .. lane .. '.' .. shard
end

-- A key that is in the order already moves only forward.
local function put_in_order(lane, shard, key, step)
  local flows, flow = 'rf3:flows:' .. lane, step .. ' ' .. string.match(key, '^[^/]*/[^/]*/[^/]*')
  local known = redis.call('HMGET', flows, 'served', flow, step)
  local _, lowest = first_of('rf3:heads:' .. lane)
  local front = math.min(tonumber(known[1]) or 0, lowest or math.huge)
  local last, newest = tonumber(known[2]) or 0, tonumber(known[3]) or 0
  local score = last + step
  if last <= front then
    -- Flows that start together line up. Or 500 namespaces would share one score,
    -- and an express key would wait for them all.
    score = math.max(front, newest) + step
    newest = score
  end
  if redis.call('ZADD', order_of(lane, shard), 'LT', 'CH', score, key) == 1 then
    redis.call('HSET', flows, flow, score, step, newest)
    redis.call('ZADD', 'rf3:heads:' .. lane, 'LT', score, shard)
    redis.call('HSETNX', 'rf3:since:' .. lane, shard, now)
    wake(lane, shard)
  end
end

local function take_from_order(lane, shard, key)
  local order, heads = order_of(lane, shard), 'rf3:heads:' .. lane
  redis.call('ZREM', order, key)
  local head, score = first_of(order)
  if head then
    return redis.call('ZADD', heads, score, shard)
  end
  redis.call('ZREM', heads, shard)
  redis.call('HDEL', 'rf3:since:' .. lane, shard)
  redis.call('DEL', queue_of(lane, shard))
  if redis.call('EXISTS', heads) == 0 then
    redis.call('DEL', 'rf3:flows:' .. lane)
  end
end

-- The best of a replica's own shards. With none, one whose owner is not keeping up.
local function next_shard(lane, shards)
  local heads = redis.call('ZRANGE', 'rf3:heads:' .. lane, 0, -1)
  for _, shard in ipairs(heads) do
    if owns(shards, shard) then
      return tonumber(shard)
    end
  end
  if heads[1] and string.find(shards, '1', 1, true) then
    for place, since in ipairs(redis.call('HMGET', 'rf3:since:' .. lane, unpack(heads))) do
      local shard = tonumber(heads[place])
      if shard ~= UNSHARDED and now - (since or 0) >= BORROW_AFTER_MS then
        return shard
      end
    end
  end
end

-- Wake one more of a replica's slots, if there is a key for it.
local function wake_next(lane, shards)
  local shard = next_shard(lane, shards)
  if shard then
    wake(lane, owns(shards, shard) and shard or string.find(shards, '1', 1, true) - 1)
  end
end

