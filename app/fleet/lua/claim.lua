-- One step of a drainer: finish its run, if it has one, and lease the next key
-- of its lane under the caller's token. A caller may name a key in place of a lane.

local MOST_SET_ASIDE = 200
local MOST_LINGERING = 4 -- of one replica in one lane, since each takes a connection
local LINGER_SLACK_MS = 500

local function lease(key, record, timeout_ms)
  local granted = {key = key, epoch = epoch_id, priority = record.priority,
    waited_ms = now - record.due, failures = record.failures or 0, absences = record.absences,
    verify = record.verify ~= nil or record.failures ~= nil}
  local version = record.snapshot
  if version then
    local snapshot = redis.call('GETDEL', 'rf3:snapshot:' .. key)
    local seen = tonumber(redis.call('GET', 'rf3:seen:' .. key) or 0)
    granted.snapshot = not granted.verify and seen and tonumber(version) >= seen and snapshot or nil
  end
  remember('claim', {key = key, token = args.token, lane = placement_of(key).lane, epoch = epoch_id,
    sharded = placement_of(key).sharded, due = record.due,
    expires = now + args.lease_ms, version = granted.snapshot and version})
  stop_waiting(key, record)
  -- The marks go now, not at finish: an add during the run must earn another run.
  record.due, record.verify, record.snapshot = nil, nil, nil
  record.token, record.epoch, record.holder = args.token, epoch_id, args.replica
  record.started, record.expires = now, now + args.lease_ms
  record.deadline = timeout_ms and timeout_ms > 0 and now + timeout_ms or nil
  save(key, record, record.expires)
  redis.call('SADD', 'rf3:running', key)
  redis.call('INCR', 'rf3:runs')
  return granted
end

local function claim_key(key)
  local record, placement = current(key), placement_of(key)
  if placement and record.due and record.due <= now and is_permitted(placement) then
    return lease(key, record)
  end
end

local function claim_next(lane, shards)
  for _ = 1, MOST_SET_ASIDE do
    local shard = next_shard(lane, shards)
    if not shard then
      return
    end
    local key, score = first_of(order_of(lane, shard))
    local record, placement = load(key), placement_of(key)
    local timeout_ms = tonumber(redis.call('HGET', 'rf3:share:' .. args.replica, kind_of(key)))
    if not record.order then
      take_from_order(lane, shard, key)
    elseif not (placement and is_permitted(placement)) then
      offer(key, record)
    elseif timeout_ms then
      redis.call('HSET', 'rf3:flows:' .. lane, 'served', score)
      return lease(key, record, timeout_ms)
    elseif owns(shards, shard) then
      set_aside(key, record) -- This replica has no controller for it.
    else
      return
    end
  end
end

-- The lease that a first attempt granted, if its answer was lost. Assume the worst of it.
local function lease_granted_before()
  for _, key in ipairs(redis.call('SMEMBERS', 'rf3:running')) do
    local record = load(key)
    if record.token == args.token then
      return {key = key, epoch = record.epoch, priority = record.priority, waited_ms = 0,
        failures = record.failures or 0, verify = true}
    end
  end
end

local function linger(lingering, drainer)
  redis.call('ZREMRANGEBYSCORE', lingering, '-inf', now)
  local ours = 0
  for _, other in ipairs(redis.call('ZRANGE', lingering, 0, -1)) do
    ours = ours + (string.match(other, '^(.*) ') == args.replica and 1 or 0)
  end
  if ours < MOST_LINGERING then
    redis.call('ZADD', lingering, now + args.linger_ms + LINGER_SLACK_MS, drainer)
    redis.call('PEXPIRE', lingering, args.linger_ms + LINGER_SLACK_MS)
    return true
  end
end

local answer = {lease = ARGV[2] == 'again' and args.token and lease_granted_before() or nil}
if answer.lease then
  return cjson.encode(answer)
end
answer.stale = args.finish and not finish(args.finish) or nil
if args.key and now >= opens then
  answer.lease = claim_key(args.key)
elseif args.lane then
  local lingering, drainer = 'rf3:lingering:' .. args.lane, args.replica .. ' ' .. args.drainer
  -- A nudge takes a drainer off the list. One that is still on it waited in vain, and ends.
  local waited_in_vain = redis.call('ZREM', lingering, drainer) == 1
  local shards = shards_of(args.replica, args.lane)
  if now >= opens and shards ~= '' then
    answer.lease = claim_next(args.lane, shards)
    if answer.lease then
      wake_next(args.lane, shards)
    elseif args.linger_ms > 0 and not waited_in_vain then
      answer.linger = linger(lingering, drainer)
    end
  end
end
return cjson.encode(answer)
