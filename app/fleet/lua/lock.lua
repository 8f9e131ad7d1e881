-- Reader-writer locks. Holders are members of a lock's `read` or `write` set,
-- scored by when their hold expires.
--
-- The lock with no name covers every name. A named hold also enters its keys,
-- under a marked token, which other named holds ignore. The first release
-- knows only those keys, and takes a marked token for an ordinary holder.

local INTENT_MS = 500  -- a writer that stops asking stops blocking readers
local REST_MS = 250    -- after a write, so that waiting readers get in
local MIXED_MS = 10000 -- how long named writers make room for unnamed readers
local ALL, MARK = 'rf:lock:', 'named:'

local epoch_id, opens = epoch()
local lock = args.name and ALL .. args.name .. ':' or ALL
local side, token = lock .. args.side, args.token
local marked = MARK .. (args.run or '') .. ':' .. token
for _, prefix in ipairs(args.name and {lock, ALL} or {ALL}) do
  redis.call('ZREMRANGEBYSCORE', prefix .. 'read', '-inf', now)
  redis.call('ZREMRANGEBYSCORE', prefix .. 'write', '-inf', now)
end

local function exists(key)
  return redis.call('EXISTS', key) == 1
end

local function is_unnamed(member)
  return member and string.sub(member, 1, #MARK) ~= MARK
end

local function has_unnamed(which)
  for _, member in ipairs(redis.call('ZRANGE', ALL .. which, 0, -1)) do
    if is_unnamed(member) then
      return true
    end
  end
  return false
end

-- Whether one side has a holder that this lock must respect.
local function is_held(which)
  return exists(lock .. which) or (args.name and has_unnamed(which))
end

local function grant(op)
  redis.call('ZADD', side, now + args.lease_ms, token)
  if args.name then
    redis.call('ZADD', ALL .. args.side, now + args.lease_ms, marked)
    -- Nobody may ask for this name again, so a dead holder's set must go by itself.
    redis.call('PEXPIREAT', side, redis.call('ZRANGE', side, -1, -1, 'WITHSCORES')[2] + 1)
  end
  remember(op, {name = args.name, side = args.side, token = token, run = args.run, epoch = epoch_id,
    expires = now + args.lease_ms, nested = args.nested})
  return cjson.encode({epoch = epoch_id})
end

-- Take back this writer's intent, and return whether it had one.
local function withdraw()
  if redis.call('GET', ALL .. 'intent') == marked then
    redis.call('DEL', ALL .. 'intent')
  end
  return redis.call('GET', lock .. 'intent') == token and redis.call('DEL', lock .. 'intent')
end

local function rest()
  redis.call('SET', lock .. 'rest', 1, 'PX', REST_MS)
  if exists(ALL .. 'mixed') then
    redis.call('SET', ALL .. 'rest', 1, 'PX', REST_MS)
  end
end

if args.op == 'release' then
  if withdraw() then
    remember('withdraw', {name = args.name, token = token})
    rest()
  end
  redis.call('ZREM', ALL .. args.side, marked)
  if redis.call('ZREM', side, token) == 1 then
    remember('unlock', {name = args.name, side = args.side, token = token})
    if args.side == 'write' then
      rest()
    end
  end
  return '{}'
end

if redis.call('ZSCORE', side, token) then
  return grant('relock')
elseif args.op == 'renew' then
  return (now < opens and args.epoch ~= epoch_id) and grant('relock') or '{}'
elseif now < opens or is_held('write') then
  return '{}'
end

-- A run that holds another lock (`nested`) passes a writer that waits for the
-- lock with no name. That writer waits for the run, so each would wait for the other.
local intent, intent_on_all = redis.call('GET', lock .. 'intent'), redis.call('GET', ALL .. 'intent')
if args.name and is_unnamed(intent_on_all) and not args.nested then
  return '{}'
elseif args.side == 'read' then
  return (intent and (args.name or not args.nested)) and '{}' or grant('lock')
elseif exists(lock .. 'rest') or exists(ALL .. 'rest') or (intent and intent ~= token) then
  return '{}'
elseif is_held('read') then
  redis.call('SET', lock .. 'intent', token, 'PX', INTENT_MS)
  if args.name and not is_unnamed(intent_on_all) then
    redis.call('SET', ALL .. 'intent', marked, 'PX', INTENT_MS)
  end
  if args.name and has_unnamed('read') then
    redis.call('SET', ALL .. 'mixed', 1, 'PX', MIXED_MS)
  end
  remember('intend', {name = args.name, token = token})
  return '{}'
end
withdraw()
return grant('lock')
