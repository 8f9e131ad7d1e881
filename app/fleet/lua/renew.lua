-- Extend a lease, or reassert one that a new epoch has lost.
-- Callers ask only while their lease is still good on their own clock.

local key = args.key
local record, placement = current(key), placement_of(key)

if record.token ~= args.token then
  -- A lease from an older epoch may be a ghost out of a dump, and gives way.
  if now >= opens or args.epoch == epoch_id or record.epoch == epoch_id then
    return '{}'
  end
  stop_waiting(key, record)
  -- Whether an add came during the run is lost too.
  record = {shard = args.shard, priority = ROUTINE, dirty = ROUTINE, verify = 1,
    token = args.token, holder = args.replica, started = now}
  redis.call('SADD', 'rf3:running', key)
  redis.call('SREM', 'rf3:failing', key)
end

record.epoch, record.expires = epoch_id, now + args.lease_ms
save(key, record, record.expires)
hold_off_other_formats()
remember('renew', {key = key, token = args.token, epoch = epoch_id, expires = record.expires})

-- A run without its permit keeps its lease, and with it the key, but must not
-- write. A permit that a new epoch has lost says nothing until the pause ends.
local answer = {epoch = epoch_id}
if placement and is_permitted(placement) then
  answer.permitted = true
elseif placement and (now >= opens or redis.call('HEXISTS', 'rf:refusals', placement.permit) == 1) then
  answer.permitted = false
end
return cjson.encode(answer)
