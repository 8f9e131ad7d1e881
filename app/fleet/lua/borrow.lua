-- Give a replica's free slots the changes that wait for a busy one.
--
-- A message moves to one of the borrower's queues, so each queue keeps its one
-- consumer. Resyncs and polls stay with their shard, where caches are warm,
-- unless they have waited so long that they were promoted.

local OVERDUE_MS = 1000
local LOOK_AHEAD = 16

local function has_changes_of_its_own(free)
  local lists = {}
  for _, shard in ipairs(free.shards) do
    for _, priority in ipairs({EXPRESS, URGENT, BULK}) do
      lists[#lists + 1] = broker_list(free.lane .. '.' .. shard, priority)
    end
  end
  return redis.call('EXISTS', unpack(lists)) > 0
end

local function overdue(free)
  local keys = {}
  for _, priority in ipairs({EXPRESS, URGENT, BULK}) do
    for _, name in ipairs(free.names) do
      local found = redis.call('ZRANGE', 'rf:ready:' .. name, priority * RANK,
        priority * RANK + now - OVERDUE_MS, 'BYSCORE', 'LIMIT', 0, free.slots + LOOK_AHEAD)
      for _, key in ipairs(found) do
        keys[#keys + 1] = key
      end
    end
  end
  return keys
end

local function borrow(free)
  local keys, moved = overdue(free), 0
  if #keys == 0 or has_changes_of_its_own(free) then
    return 0
  end
  local own = free.lane .. '.' .. free.shards[1]
  for _, key in ipairs(keys) do
    local route = route_of(key)
    local record = route and route.sharded and route.lane == free.lane and load(key) or {}
    -- This takes the oldest message on the key's list, which will do as well as its own.
    if record.sent and redis.call('LMOVE', broker_list(queue_of(record, route), record.sent),
        broker_list(own, record.sent), 'RIGHT', 'RIGHT') then
      moved = moved + 1
    end
    if moved == free.slots then
      break
    end
  end
  return moved
end

local moved = 0
for _, free in ipairs(args.free_slots) do
  moved = moved + borrow(free)
end
return cjson.encode({moved = moved})
