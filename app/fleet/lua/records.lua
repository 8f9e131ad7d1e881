-- Shared by the work queue's scripts. A key has one record, rf3:key:<key>:
--
--   shard, priority     of the key
--   due                 when it may next run; absent while it runs
--   waiting             it is due, and counted in rf3:depth
--   lane, order         the order that it stands in
--   verify              the next run must trust no cache
--   snapshot            the version of the object in rf3:snapshot:<key>
--   token, epoch, holder, started, expires, deadline   its lease
--   dirty               the priority of an add that came during the run
--   redo                a run that had lost its lease ended during this one
--   failures, error     of its runs in a row
--   absences            of its runs in a row that failed with the object gone
--   lapses              of its leases in a row
--
-- rf3:timers says when the timer must look at each record that is in no order.
-- rf3:running and rf3:failing are indexes.

local SNAPSHOT_MS = 60000
local SET_ASIDE_MS = 1000
local TEXT = {token = true, epoch = true, holder = true, error = true, lane = true, snapshot = true}

local placements = {}

local function kind_of(key)
  return string.match(key, '^[^/]*/[^/]*')
end

-- The watcher's entry for the key's kind, or false if it has none.
local function placement_of(key)
  local kind = kind_of(key)
  if placements[kind] == nil then
    local found = redis.call('HGET', 'rf3:placements', kind)
    placements[kind] = found and cjson.decode(found)
  end
  return placements[kind]
end

local function is_permitted(placement)
  return placement.permit == '' or redis.call('EXISTS', 'rf:permit:' .. placement.permit) == 1
end

local function load(key)
  local fields, record = redis.call('HGETALL', 'rf3:key:' .. key), {}
  for i = 1, #fields, 2 do
    record[fields[i]] = TEXT[fields[i]] and fields[i + 1] or tonumber(fields[i + 1])
  end
  return record
end

local function save(key, record, timer)
  local fields = {}
  for name, value in pairs(record) do
    fields[#fields + 1], fields[#fields + 2] = name, value
  end
  redis.call('DEL', 'rf3:key:' .. key)
  redis.call('HSET', 'rf3:key:' .. key, unpack(fields))
  if timer then
    redis.call('ZADD', 'rf3:timers', timer, key)
  else
    redis.call('ZREM', 'rf3:timers', key)
  end
end

local function set_waiting(key, record, waiting)
  if record.waiting ~= waiting then
    redis.call('HINCRBY', 'rf3:depth', string.match(key, '/([^/]*)'):lower(), waiting or -1)
    record.waiting = waiting
  end
end

local function leave_order(key, record)
  if record.order then
    take_from_order(record.lane, record.order, key)
    record.lane, record.order = nil, nil
  end
end

local function stop_waiting(key, record)
  leave_order(key, record)
  set_waiting(key, record, nil)
end

local function forget(key, record)
  stop_waiting(key, record)
  redis.call('DEL', 'rf3:key:' .. key)
  redis.call('ZREM', 'rf3:timers', key)
  redis.call('SREM', 'rf3:failing', key)
end

-- Keep a due key that may not run out of the others' way.
local function set_aside(key, record)
  leave_order(key, record)
  save(key, record, now + SET_ASIDE_MS)
end

-- Save a record that is not running, and put its key in order if it is due.
local function offer(key, record)
  local placement = placement_of(key)
  if not placement then
    return forget(key, record) -- The watcher adds every key whenever it writes the placements.
  elseif record.due > now then
    return save(key, record, record.due)
  end
  set_waiting(key, record, 1)
  if not is_permitted(placement) then
    return set_aside(key, record)
  end
  local lane, order = placement.lane, placement.sharded and record.shard or UNSHARDED
  if record.lane ~= lane or record.order ~= order then
    leave_order(key, record)
  end
  record.lane, record.order = lane, order
  save(key, record)
  put_in_order(lane, order, key, record.priority)
end

local function end_lease(key, record)
  record.token, record.epoch, record.holder = nil, nil, nil
  record.started, record.expires, record.deadline, record.redo = nil, nil, nil, nil
  redis.call('SREM', 'rf3:running', key)
end

local function fail(key, record, message)
  record.failures, record.error = (record.failures or 0) + 1, message
  redis.call('SADD', 'rf3:failing', key)
end

-- Load a record, ending its lease if that has run out. Expiry counts as a
-- failure, so a key that crashes or freezes its workers backs off: 0, 5, 15, 35 s...
local function current(key)
  local record = load(key)
  if record.token and record.expires <= now then
    remember('expire', {key = key, token = record.token})
    fail(key, record, 'The lease of ' .. record.holder .. ' expired during the run. That replica '
      .. 'died, lost Redis or froze, as it does while a run holds the GIL.')
    end_lease(key, record)
    record.lapses = (record.lapses or 0) + 1
    local backoff = math.min(5000 * (2 ^ math.min(record.lapses - 1, 10) - 1), 300000)
    record.due = record.dirty and now or now + backoff
    record.priority, record.dirty = record.dirty or record.priority, nil
    offer(key, record)
  end
  return record
end

-- Keep a snapshot only if it is newer than every other cause of the next run.
local function attach(key, record, version, snapshot)
  local is_due = record.due and record.due <= now
  local earlier = tonumber(record.snapshot)
  local is_newest = version and (not is_due or (earlier and earlier <= tonumber(version)))
  if is_newest and not record.token then
    record.snapshot = version
    redis.call('SET', 'rf3:snapshot:' .. key, snapshot, 'PX', SNAPSHOT_MS)
  elseif earlier then
    record.snapshot = nil
    redis.call('DEL', 'rf3:snapshot:' .. key)
  end
end

-- When a key is due that is asked for now. A debounce puts off all but its own
-- edits, an express change and a verification.
local function earliest(key, record, priority)
  local may_wait = priority >= BULK and not record.verify
  return now + (may_wait and math.max(0, redis.call('PTTL', 'rf3:debounce:' .. key)) or 0)
end

local function add(key, shard, priority, verify, version, snapshot)
  local record = current(key)
  attach(key, record, version, snapshot)
  record.shard = shard
  record.verify = verify and 1 or record.verify
  if record.token then
    record.dirty = math.min(record.dirty or priority, priority)
    save(key, record, record.expires)
  elseif record.due and record.due <= now then
    record.priority = math.min(record.priority, priority)
    offer(key, record)
  else
    record.due = math.min(record.due or math.huge, earliest(key, record, priority))
    record.priority = priority
    offer(key, record)
  end
end

