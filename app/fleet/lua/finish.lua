-- End a run, and decide when the key runs next.

local SOON_MS = 10000

local key = args.key
local record = current(key)

if record.token ~= args.token then
  -- The stale run may have undone part of a newer one, so the key runs again.
  remember('stale', {key = key, token = args.token})
  add(key, args.shard, ROUTINE, true, '')
  return cjson.encode({stale = true})
end

remember('finish', {key = key, token = args.token, again = args.after_ms ~= nil,
  dirty = record.dirty ~= nil, failed = args.error ~= nil})
end_lease(key, record)
if args.seen then
  redis.call('SET', 'rf:seen:' .. key, args.seen, 'PX', SEEN_MS)
end
if args.error then
  fail(key, record, args.error)
elseif record.failures then
  record.failures, record.error = nil, nil
  redis.call('SREM', 'rf:failing', key)
end

-- The mark is kept apart from the record, which goes when the key is idle.
if args.stalled then
  redis.call('HSET', 'rf:stalled', key, args.stalled)
elseif args.gone or not args.error then
  redis.call('HDEL', 'rf:stalled', key)
end

if record.dirty then
  record.due, record.priority, record.dirty = now, record.dirty, nil
  offer(key, record)
elseif args.after_ms then
  -- A short wait is part of the same change. A long one is a poll.
  record.priority = args.after_ms <= SOON_MS and record.priority or ROUTINE
  if not args.error then
    record.priority = math.max(record.priority, URGENT) -- The express work is done.
  end
  record.due = now + args.after_ms
  offer(key, record)
else
  forget(key, record)
end
return cjson.encode({})
