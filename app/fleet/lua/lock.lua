-- Reader-writer locks. Holders are members of a lock's `read` or `write` set,
-- scored by when their hold expires. A caller gets all the names it asks for, or none.
--
-- For `status` and `explain`, rf3:holds:<side> lists the holds of every name,
-- and rf3:blocked:<run> says which lock a run waits for.

local INTENT_MS = 500 -- a writer that stops asking stops blocking readers
local REST_MS = 250   -- after a write, so that waiting readers get in

local epoch_id, opens = epoch()
local side, token = args.side, args.token
local holds, hold = 'rf3:holds:' .. side, args.run .. ':' .. token

local function part(name, which)
  return 'rf3:lock:' .. name .. ':' .. which
end

local function is_held(name, which)
  return redis.call('ZCOUNT', part(name, which), now + 1, '+inf') > 0
end

local function is_ours()
  return tonumber(redis.call('ZSCORE', part(args.names[1], side), token) or 0) > now
end

local function enter(holders, member)
  redis.call('ZREMRANGEBYSCORE', holders, '-inf', now)
  redis.call('ZADD', holders, now + args.lease_ms, member)
  -- Nobody may ask for this name again, so a dead holder's set must go by itself.
  redis.call('PEXPIRE', holders, args.pause_ms)
end

-- Take back this writer's intent, and return whether it had one.
local function withdraw(name)
  if side == 'write' and redis.call('GET', part(name, 'intent')) == token then
    return redis.call('DEL', part(name, 'intent'), 'rf3:writer-waits')
  end
end

local function grant(op)
  for _, name in ipairs(args.names) do
    withdraw(name)
    enter(part(name, side), token)
    remember(op, {name = name, side = side, token = token, run = args.run, epoch = epoch_id,
      expires = now + args.lease_ms})
  end
  enter(holds, hold)
  return cjson.encode({epoch = epoch_id})
end

local function release(name)
  local withdrew, left = withdraw(name), redis.call('ZREM', part(name, side), token) == 1
  if withdrew then
    remember('withdraw', {name = name, token = token})
  end
  if left then
    remember('unlock', {name = name, side = side, token = token})
  end
  if side == 'write' and (withdrew or left) then
    redis.call('SET', part(name, 'rest'), 1, 'PX', REST_MS)
  end
end

local function refuse(name)
  redis.call('SET', 'rf3:blocked:' .. args.run, name, 'PX', INTENT_MS)
  return '{}'
end

if args.op == 'release' then
  for _, name in ipairs(args.names) do
    release(name)
  end
  redis.call('ZREM', holds, hold)
  return '{}'
end

if is_ours() then
  return grant('relock')
elseif args.op == 'renew' then
  return (now < opens and args.epoch ~= epoch_id) and grant('relock') or '{}'
elseif now < opens then
  return '{}'
end

local being_read
for _, name in ipairs(args.names) do
  local intent = redis.call('GET', part(name, 'intent'))
  local is_resting = side == 'write' and redis.call('EXISTS', part(name, 'rest')) == 1
  if is_resting or (intent and intent ~= token) or is_held(name, 'write') then
    return refuse(name)
  elseif side == 'write' and is_held(name, 'read') then
    being_read = name
  end
end
if not being_read then
  return grant('lock')
end
for _, name in ipairs(args.names) do
  redis.call('SET', part(name, 'intent'), token, 'PX', INTENT_MS)
  remember('intend', {name = name, token = token})
end
redis.call('SET', 'rf3:writer-waits', 1, 'PX', INTENT_MS)
return refuse(being_read)
