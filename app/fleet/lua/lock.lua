-- A reader-writer lock. Holders are members of its `read` or `write` set,
-- scored by when their hold expires.

local INTENT_MS = 500 -- a writer that stops asking stops blocking readers
local REST_MS = 250   -- after a write, so that waiting readers get in

local epoch_id, opens = epoch()
local lock = args.name and 'rf:lock:' .. args.name .. ':' or 'rf:lock:'
local side, token = lock .. args.side, args.token
redis.call('ZREMRANGEBYSCORE', lock .. 'read', '-inf', now)
redis.call('ZREMRANGEBYSCORE', lock .. 'write', '-inf', now)

local function grant(op)
  redis.call('ZADD', side, now + args.lease_ms, token)
  remember(op, {name = args.name, side = args.side, token = token, run = args.run, epoch = epoch_id,
    expires = now + args.lease_ms})
  return cjson.encode({epoch = epoch_id})
end

if args.op == 'release' then
  if redis.call('GET', lock .. 'intent') == token then
    redis.call('DEL', lock .. 'intent')
    remember('withdraw', {token = token})
    redis.call('SET', lock .. 'rest', 1, 'PX', REST_MS)
  end
  if redis.call('ZREM', side, token) == 1 then
    remember('unlock', {side = args.side, token = token})
    if args.side == 'write' then
      redis.call('SET', lock .. 'rest', 1, 'PX', REST_MS)
    end
  end
  return '{}'
end

if redis.call('ZSCORE', side, token) then
  return grant('relock')
elseif args.op == 'renew' then
  return (now < opens and args.epoch ~= epoch_id) and grant('relock') or '{}'
elseif now < opens or redis.call('EXISTS', lock .. 'write') == 1 then
  return '{}'
end

local intent = redis.call('GET', lock .. 'intent')
if args.side == 'read' then
  return intent and '{}' or grant('lock')
elseif redis.call('EXISTS', lock .. 'rest') == 1 or (intent and intent ~= token) then
  return '{}'
elseif redis.call('EXISTS', lock .. 'read') == 1 then
  redis.call('SET', lock .. 'intent', token, 'PX', INTENT_MS)
  remember('intend', {token = token})
  return '{}'
end
redis.call('DEL', lock .. 'intent')
return grant('lock')
