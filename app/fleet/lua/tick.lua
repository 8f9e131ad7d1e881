-- Put in order the keys that have come due, and end lapsed leases. Then wake each
-- of the caller's lanes that has a free slot and a key for it.

local keys = redis.call('ZRANGE', 'rf3:timers', '-inf', now, 'BYSCORE', 'LIMIT', 0, args.limit)
for _, key in ipairs(keys) do
  local record = current(key)
  if record.due then
    offer(key, record)
  elseif not record.token then
    forget(key, record)
  end
end
for _, lane in ipairs(args.free_lanes) do
  wake_next(lane, shards_of(args.replica, lane))
end
return cjson.encode({seen = #keys})
