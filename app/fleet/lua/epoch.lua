-- Report the epoch. A first install, which can have no holders, opens it at once.

local id, opens = epoch()
local waits_for = redis.call('HGET', 'rf3:epoch', 'waits_for')
if args.open == id and opens > now and not waits_for then
  opens = now
  redis.call('HSET', 'rf3:epoch', 'opens', now)
  remember('open', {epoch = id})
end
return cjson.encode({id = id, closed_ms = math.max(0, opens - now),
  waits_for = opens > now and waits_for or ''})
