-- Shared by the work queue's scripts. A key has one record:
--
--   shard, priority     where its message goes
--   due                 when it may next run; absent while it runs
--   source              whose share of urgent places it uses while it waits
--   verify              the next run must trust no cache
--   snapshot            "v" and the version in rf:snapshot:<key>. The first release
--                       drops a field that is no number, and so the snapshot too.
--   sent, sent_at, resend_at   the priority and times of its message
--   token, epoch, holder, started, expires   its lease
--   dirty               the priority of an add that came during the run
--   failures, error     of its runs in a row
--
-- rf:wake says when the timer must next look at each record. rf:ready:<name>
-- orders a controller's due keys. rf:running and rf:failing are indexes.

local URGENT_PER_SOURCE = 4
local RANK = 1e13 -- above any time, so that a score sorts by priority first
local FIRST_RESEND_MS = 30000
local SNAPSHOT_MS = 60000
local SEEN_MS = 300000 -- longer than a watch can lag, and its snapshot then wait

local epoch_id, opens = epoch()
local routes = {}

-- The watcher's entry for the key's kind, or false if it has none.
local function route_of(key)
  local kind = string.match(key, '^[^/]*/[^/]*')
  if routes[kind] == nil then
    local found = redis.call('HGET', 'rf:routes', kind)
    routes[kind] = found and cjson.decode(found)
  end
  return routes[kind]
end

local TEXT = {token = true, epoch = true, holder = true, error = true, source = true,
  snapshot = true}

-- The first release shares these records during an upgrade, and fails on a
-- priority that it does not know. So EXPRESS is stored as URGENT and a flag.
local EXPRESS_FLAGS = {priority = 'express_priority', dirty = 'express_dirty', sent = 'express_sent'}

local function load(key)
  local fields, record = redis.call('HGETALL', 'rf:key:' .. key), {}
  for i = 1, #fields, 2 do
    record[fields[i]] = TEXT[fields[i]] and fields[i + 1] or tonumber(fields[i + 1])
  end
  for name, flag in pairs(EXPRESS_FLAGS) do
    if record[flag] and record[name] == URGENT then
      record[name] = EXPRESS
    end
    record[flag] = nil
  end
  return record
end

local function save(key, record, wake)
  local fields = {}
  for name, value in pairs(record) do
    if value == EXPRESS and EXPRESS_FLAGS[name] then
      fields[#fields + 1], fields[#fields + 2] = EXPRESS_FLAGS[name], 1
      value = URGENT
    end
    fields[#fields + 1], fields[#fields + 2] = name, value
  end
  redis.call('DEL', 'rf:key:' .. key)
  redis.call('HSET', 'rf:key:' .. key, unpack(fields))
  redis.call('ZADD', 'rf:wake', wake, key)
end

local function give_up_place(key, record)
  if record.source then
    redis.call('SREM', 'rf:urgent:' .. record.source, key)
    record.source = nil
  end
end

local function forget(key, record)
  give_up_place(key, record)
  redis.call('DEL', 'rf:key:' .. key)
  redis.call('ZREM', 'rf:wake', key)
  redis.call('SREM', 'rf:failing', key)
end

local function queue_of(record, route)
  return route.lane .. '.' .. (route.sharded and record.shard or 0)
end

local function is_permitted(route)
  return route.permit == '' or redis.call('EXISTS', 'rf:permit:' .. route.permit) == 1
end

-- When to ask again, if no lease may be granted on this route now.
local function closed_until(route)
  if now < opens then
    return math.min(opens, now + 1000)
  elseif not is_permitted(route) then
    return now + 1000
  end
end

-- Save a record that is not running, and see that it has a message if it is
-- due. A worker may die holding the message, and the timer makes up for that.
local function offer(key, record)
  local route = route_of(key)
  if not route then
    return forget(key, record) -- The watcher relists whenever it writes the routes.
  elseif record.due > now then
    return save(key, record, record.due)
  end
  redis.call('ZADD', 'rf:ready:' .. route.name, record.priority * RANK + record.due, key)
  local later = closed_until(route)
  if later then
    record.sent = nil
    return save(key, record, later)
  end
  if record.sent ~= record.priority then
    record.sent, record.sent_at = record.priority, now
    record.resend_at = now + math.max(FIRST_RESEND_MS, now - record.due)
    send(key, queue_of(record, route), record.priority, record.priority == EXPRESS and record.source)
  end
  save(key, record, now + math.max(2000, math.min((now - record.sent_at) / 2, 15000)))
end

local function end_lease(key, record)
  record.token, record.epoch, record.holder = nil, nil, nil
  record.started, record.expires = nil, nil
  redis.call('SREM', 'rf:running', key)
end

local function fail(key, record, message)
  record.failures, record.error = (record.failures or 0) + 1, message
  redis.call('SADD', 'rf:failing', key)
end

-- Load a record, ending its lease if that has run out. Expiry counts as a
-- failure, so a key that crashes its workers backs off: 0, 5, 15, 35 s...
local function current(key)
  local record = load(key)
  if record.token and record.expires <= now then
    remember('expire', {key = key, token = record.token})
    fail(key, record, 'The lease of ' .. record.holder .. ' expired during the run.')
    end_lease(key, record)
    local backoff = math.min(5000 * (2 ^ math.min(record.failures - 1, 10) - 1), 300000)
    record.due = record.dirty and now or now + backoff
    record.priority, record.dirty = record.dirty or record.priority, nil
    offer(key, record)
  end
  return record
end

-- A source gets a few urgent places, and the rest of its backlog is bulk. So
-- 500 new routes delay neither an endpoint change nor another namespace.
-- An express key stays express, and a place puts it at the front of its list.
local function admit(key, record, source)
  local places = 'rf:urgent:' .. source
  if not record.source then
    if redis.call('SCARD', places) >= URGENT_PER_SOURCE then
      return BULK
    end
    record.source = source
    redis.call('SADD', places, key)
    redis.call('EXPIRE', places, 3600)
  end
  return URGENT
end

-- Keep a snapshot only if it is newer than every other cause of the next run.
local function attach(key, record, version, snapshot)
  local is_waiting = record.due and record.due <= now
  local earlier = record.snapshot and tonumber(record.snapshot:sub(2))
  local is_newest = version and (not is_waiting or (earlier and earlier <= tonumber(version)))
  if is_newest and not record.token then
    record.snapshot = 'v' .. version
    redis.call('SET', 'rf:snapshot:' .. key, snapshot, 'PX', SNAPSHOT_MS)
  elseif earlier then
    record.snapshot = nil
    redis.call('DEL', 'rf:snapshot:' .. key)
  end
end

local function add(key, shard, priority, verify, source, version, snapshot)
  local record = current(key)
  attach(key, record, version, snapshot)
  if priority <= URGENT and source ~= '' and not record.token then
    local admitted = admit(key, record, source)
    priority = priority == EXPRESS and EXPRESS or admitted
  end
  record.shard = shard
  record.verify = verify and 1 or record.verify
  if record.token then
    record.dirty = math.min(record.dirty or priority, priority)
    save(key, record, record.expires)
  elseif record.due and record.due <= now then
    record.priority = math.min(record.priority, priority)
    offer(key, record)
  else
    record.due, record.priority = now, priority
    offer(key, record)
  end
end

