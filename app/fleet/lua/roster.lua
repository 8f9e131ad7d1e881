-- Note a replica's heartbeat, if one is given, and return the live replicas.

for _, name in ipairs(redis.call('ZRANGE', 'rf:beats', '-inf', now - args.stale_ms, 'BYSCORE')) do
  redis.call('ZREM', 'rf:beats', name)
  redis.call('HDEL', 'rf:roster', name)
end
if args.beat then
  redis.call('ZADD', 'rf:beats', now, args.replica)
  redis.call('HSET', 'rf:roster', args.replica, args.beat)
elseif args.leave then
  redis.call('ZREM', 'rf:beats', args.replica)
  redis.call('HDEL', 'rf:roster', args.replica)
end
return '[' .. table.concat(redis.call('HVALS', 'rf:roster'), ',') .. ']'
