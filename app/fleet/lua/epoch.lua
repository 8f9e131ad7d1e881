-- Report the epoch. A first install, which can have no holders, opens it at once.

local id, opens = epoch()
if args.open == id and opens > now then
  opens = now
  redis.call('HSET', 'rf:epoch', 'opens', now)
  remember('open', {epoch = id})
end
return cjson.encode({id = id, closed_ms = math.max(0, opens - now)})
