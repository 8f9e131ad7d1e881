-- Keep workers of different Redis formats from working at the same time.
--
-- Each format has a prefix for its keys, listed in rf:formats. Under it, every
-- format keeps `beats`, `running`, `key:<key>` and `epoch` as we do.
-- Format 2 has the prefix `rf:`, and is not listed.

local STALE_MS = 5000

local function other_prefixes()
  local prefixes = {'rf:'}
  for _, prefix in ipairs(redis.call('SMEMBERS', 'rf:formats')) do
    prefixes[#prefixes + 1] = prefix ~= 'rf3:' and prefix or nil
  end
  return prefixes
end

-- A stopping worker has no heartbeat, but keeps its leases until its runs end.
local function workers_of_other_formats()
  local alive, names = {}, {}
  for _, prefix in ipairs(other_prefixes()) do
    for _, name in ipairs(redis.call('ZRANGE', prefix .. 'beats', now - STALE_MS, '+inf', 'BYSCORE')) do
      alive[name] = true
    end
    for _, key in ipairs(redis.call('SMEMBERS', prefix .. 'running')) do
      local lease = redis.call('HMGET', prefix .. 'key:' .. key, 'holder', 'expires')
      if lease[1] and tonumber(lease[2]) > now then
        alive[lease[1]] = true
      end
    end
  end
  for name in pairs(alive) do
    names[#names + 1] = name
  end
  table.sort(names)
  return table.concat(names, ', ')
end

-- Keep their epochs closed while we work, so that a rollback waits for us too.
local function hold_off_other_formats()
  local ours = redis.call('HMGET', 'rf3:epoch', 'run_id', 'id')
  redis.call('SADD', 'rf:formats', 'rf3:')
  for _, prefix in ipairs(other_prefixes()) do
    redis.call('HSET', prefix .. 'epoch', 'run_id', ours[1], 'id', ours[2], 'opens', now + args.pause_ms)
  end
end

