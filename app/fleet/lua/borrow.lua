-- Give a replica's free slots the changes that wait for a busy one.
--
-- A message moves to one of the borrower's queues, so each queue keeps its one
-- consumer. Resyncs and polls stay with their shard, where caches are warm,
-- unless they have waited so long that they were promoted.

local PATIENCE_MS = 1000
local LOOK_AHEAD = 16

local function has_changes_of_its_own(vacancy)
  local lists = {}
  for _, shard in ipairs(vacancy.shards) do
    for _, priority in ipairs({EXPRESS, URGENT, BULK}) do
      lists[#lists + 1] = broker_list(vacancy.lane .. '.' .. shard, priority)
    end
  end
  return redis.call('EXISTS', unpack(lists)) > 0
end

local function overdue(vacancy)
  local keys = {}
  for _, priority in ipairs({EXPRESS, URGENT, BULK}) do
    for _, name in ipairs(vacancy.names) do
      local found = redis.call('ZRANGE', 'rf:ready:' .. name, priority * RANK,
        priority * RANK + now - PATIENCE_MS, 'BYSCORE', 'LIMIT', 0, vacancy.slots + LOOK_AHEAD)
      for _, key in ipairs(found) do
        keys[#keys + 1] = key
      end
    end
  end
  return keys
end

local function borrow(vacancy)
  local keys, moved = overdue(vacancy), 0
  if #keys == 0 or has_changes_of_its_own(vacancy) then
    return 0
  end
  local own = vacancy.lane .. '.' .. vacancy.shards[1]
  for _, key in ipairs(keys) do
    local route = route_of(key)
    local record = route and route.sharded and route.lane == vacancy.lane and load(key) or {}
    -- This takes the oldest message on the key's list, which will do as well as its own.
    if record.sent and redis.call('LMOVE', broker_list(queue_of(record, route), record.sent),
        broker_list(own, record.sent), 'RIGHT', 'RIGHT') then
      moved = moved + 1
    end
    if moved == vacancy.slots then
      break
    end
  end
  return moved
end

local moved = 0
for _, vacancy in ipairs(args.vacancies) do
  moved = moved + borrow(vacancy)
end
return cjson.encode({moved = moved})
