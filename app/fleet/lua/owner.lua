-- Keep the database to one fleet, which the uid of its watchers' Lease names.
--
-- rf:owner holds the owner's uid and namespace, when any of its processes was
-- last seen, and when its leader was. rf:refused holds the fleets that wait.
-- Every Redis format shares these keys.

local FORGET_MS = 10000 -- a refused watcher asks every second or two

local owner = cjson.decode(redis.call('GET', 'rf:owner') or '{}')
local refused = {}
for _, entry in ipairs(redis.call('HVALS', 'rf:refused')) do
  local fleet = cjson.decode(entry)
  if now - fleet.seen > FORGET_MS then
    redis.call('HDEL', 'rf:refused', fleet.uid)
  else
    refused[fleet.uid] = fleet
  end
end

local function is_ours()
  for _, uid in ipairs(args.uids) do
    if uid == owner.uid then
      return true
    end
  end
  return false
end

-- A flush or an outage silences the owner too. So a fleet that was refused
-- must itself have been asking for the whole wait, which gives the owner time.
local function take()
  local uid = args.uids[#args.uids]
  local since = refused[uid] and refused[uid].since or now
  local is_free = not (owner.uid or args.was_refused)
  if is_ours() or is_free or now - math.max(since, owner.seen or 0) > args.silence_ms then
    owner = {uid = uid, namespace = args.namespace, seen = now, led = now}
    redis.call('SET', 'rf:owner', cjson.encode(owner))
    redis.call('HDEL', 'rf:refused', uid)
    refused[uid] = nil
  else
    refused[uid] = {uid = uid, namespace = args.namespace, seen = now, since = since}
    redis.call('HSET', 'rf:refused', uid, cjson.encode(refused[uid]))
  end
end

if args.op == 'take' then
  take()
elseif args.op == 'renew' and is_ours() then
  owner.seen = now
  redis.call('SET', 'rf:owner', cjson.encode(owner))
end
return cjson.encode({owner = owner, refused = refused, now = now})
