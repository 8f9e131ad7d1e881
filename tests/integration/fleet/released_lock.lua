-- The reader-writer lock. Holders are members of rf:lock:read or
-- rf:lock:write, scored by when their hold expires.

local INTENT_MS = 500 -- a writer that stops asking stops blocking readers
local REST_MS = 250   -- after a write, so that waiting readers get in

local epoch_id, opens = epoch()
local side, token = 'rf:lock:' .. args.side, args.token
redis.call('ZREMRANGEBYSCORE', 'rf:lock:read', '-inf', now)
redis.call('ZREMRANGEBYSCORE', 'rf:lock:write', '-inf', now)

local function grant(op)
  redis.call('ZADD', side, now + args.lease_ms, token)
  remember(op, {side = args.side, token = token, run = args.run, epoch = epoch_id,
    expires = now + args.lease_ms})
  return cjson.encode({epoch = epoch_id})
end

if args.op == 'release' then
  if redis.call('GET', 'rf:lock:intent') == token then
    redis.call('DEL', 'rf:lock:intent')
    remember('withdraw', {token = token})
    redis.call('SET', 'rf:lock:rest', 1, 'PX', REST_MS)
  end
  if redis.call('ZREM', side, token) == 1 then
    remember('unlock', {side = args.side, token = token})
    if args.side == 'write' then
      redis.call('SET', 'rf:lock:rest', 1, 'PX', REST_MS)
    end
  end
  return '{}'
end

if redis.call('ZSCORE', side, token) then
  return grant('relock')
elseif args.op == 'renew' then
  return (now < opens and args.epoch ~= epoch_id) and grant('relock') or '{}'
elseif now < opens or redis.call('EXISTS', 'rf:lock:write') == 1 then
  return '{}'
end

local intent = redis.call('GET', 'rf:lock:intent')
if args.side == 'read' then
  return intent and '{}' or grant('lock')
elseif redis.call('EXISTS', 'rf:lock:rest') == 1 or (intent and intent ~= token) then
  return '{}'
elseif redis.call('EXISTS', 'rf:lock:read') == 1 then
  redis.call('SET', 'rf:lock:intent', token, 'PX', INTENT_MS)
  remember('intend', {token = token})
  return '{}'
end
redis.call('DEL', 'rf:lock:intent')
return grant('lock')
