-- Lease a key under the caller's token, if it is due and nobody holds it.

local PROMOTE_EVERY = 8

-- The due key that has waited longest at these priorities, and its record.
local function oldest(route, highest, lowest)
  local ready, found, due = 'rf:ready:' .. route.name, nil, math.huge
  for priority = highest, lowest do
    local first = redis.call('ZRANGE', ready, priority * RANK, '(' .. (priority + 1) * RANK,
      'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    if first[1] and first[2] % RANK < due then
      found, due = first[1], first[2] % RANK
    end
  end
  local record = found and load(found) or {}
  return record.due and found, record
end

-- The broker's priorities are strict. So every few claims, the key that has
-- waited longest at a lower priority goes to the front. Among express keys,
-- every other such turn is kept for an urgent key, which may be the youngest.
local function promote_one(route, served, turn)
  local key, record = oldest(route, math.max(served, URGENT) + 1, ROUTINE)
  if served == EXPRESS then
    local urgent, its_record = oldest(route, URGENT, URGENT)
    if urgent and (turn % 2 == 1 or not key) then
      key, record = urgent, its_record
    end
  end
  if key then
    record.priority = URGENT
    offer(key, record)
    if served == EXPRESS and record.sent then
      send(key, queue_of(record, route_of(key)), EXPRESS, true)
    end
  end
end

local key = args.key
local record, route = current(key), route_of(key)

if record.token == args.token then
  -- A repeat. What the first answer said is lost, so assume the worst.
  return cjson.encode({epoch = record.epoch, priority = record.priority, waited_ms = 0,
    failures = record.failures or 0, verify = true})
elseif not route or not record.due or record.due > now then
  return cjson.encode({})
elseif closed_until(route) then
  offer(key, record)
  return cjson.encode({})
end

local granted = {epoch = epoch_id, priority = record.priority, waited_ms = now - record.due,
  failures = record.failures or 0, verify = record.verify ~= nil or record.failures ~= nil}
local version = record.snapshot and record.snapshot:sub(2)
if version then
  local snapshot = redis.call('GETDEL', 'rf:snapshot:' .. key)
  local seen = tonumber(redis.call('GET', 'rf:seen:' .. key) or 0)
  granted.snapshot = not granted.verify and seen and tonumber(version) >= seen and snapshot or nil
  record.snapshot = nil
end
granted.debounced = redis.call('GET', 'rf:debounce:' .. key) or nil
granted.debounce_ms = granted.debounced and redis.call('PTTL', 'rf:debounce:' .. key)
give_up_place(key, record)
-- The marks go now, not at finish: an add during the run must earn another run.
record.due, record.verify, record.sent, record.sent_at, record.resend_at = nil, nil, nil, nil, nil
record.token, record.epoch, record.holder = args.token, epoch_id, args.replica
record.started, record.expires = now, now + args.lease_ms
save(key, record, record.expires)
redis.call('ZREM', 'rf:ready:' .. route.name, key)
redis.call('SADD', 'rf:running', key)
remember('claim', {key = key, token = args.token, lane = route.lane, epoch = epoch_id,
  expires = record.expires, version = granted.snapshot and version})

local claims = redis.call('HINCRBY', 'rf:claims', route.name, 1)
if claims % PROMOTE_EVERY == 0 then
  promote_one(route, record.priority, claims / PROMOTE_EVERY)
end
return cjson.encode(granted)
