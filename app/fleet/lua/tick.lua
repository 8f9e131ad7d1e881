-- Publish the keys that have come due, end lapsed leases, and resend lost messages.

local keys = redis.call('ZRANGE', 'rf:wake', '-inf', now, 'BYSCORE', 'LIMIT', 0, args.limit)
for _, key in ipairs(keys) do
  local record, route = current(key), route_of(key)
  if record.due then
    if route and record.sent and record.sent_at < now then
      local list = broker_list(queue_of(record, route), record.sent)
      if now >= record.resend_at or redis.call('LLEN', list) == 0 then
        record.sent = nil
      elseif record.sent == EXPRESS then
        -- The shard's owner may be of the first release, which reads no express list.
        send(key, queue_of(record, route), URGENT)
      end
    end
    offer(key, record)
  elseif not record.token then
    forget(key, record)
  end
end
return cjson.encode({seen = #keys})
