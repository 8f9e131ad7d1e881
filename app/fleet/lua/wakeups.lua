-- Wake a replica that has keys to claim. A wake-up names no key, so one that is
-- doubled is harmless, and the timer makes up for one that is lost.

local SHARDS = 64
local epoch_id, opens = epoch()

-- A 0 or a 1 for each shard, as of the replica's last heartbeat.
local function shards_of(replica, lane)
  return redis.call('HGET', 'rf3:share:' .. replica, lane) or ''
end

local function owns(shards, shard)
  return string.byte(shards, shard % SHARDS + 1) == 49
end

-- A Celery task message of protocol 2, in the envelope of kombu's Redis transport.
local function send_task(lane, queue)
  local id = redis.sha1hex(queue .. ' ' .. clock[1] .. ' ' .. clock[2]):sub(1, 32)
  redis.call('LPUSH', queue, cjson.encode({
    body = '[["' .. lane .. '"],{},{}]',
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    headers = {task = 'reconcile', id = id},
    properties = {delivery_tag = id, delivery_info = {exchange = '', routing_key = queue}},
  }))
end

local function queue_of(lane, shard)
  return lane .. '.' .. shard % SHARDS
end

-- rf3:lingering:<lane> has "<replica> <id>" for each idle drainer. Nudging one
-- costs far less than a new task.
local function wake(lane, shard)
  if now < opens then
    return
  end
  local lingering = 'rf3:lingering:' .. lane
  for _, drainer in ipairs(redis.call('ZRANGE', lingering, '+inf', now, 'BYSCORE', 'REV')) do
    local replica, id = string.match(drainer, '^(.*) (.*)$')
    if owns(shards_of(replica, lane), shard) then
      redis.call('ZREM', lingering, drainer)
      redis.call('LPUSH', 'rf3:nudge:' .. id, 1)
      redis.call('PEXPIRE', 'rf3:nudge:' .. id, 1000)
      return
    end
  end
  local queue = queue_of(lane, shard)
  if redis.call('EXISTS', queue) == 0 then
    send_task(lane, queue)
  end
end

