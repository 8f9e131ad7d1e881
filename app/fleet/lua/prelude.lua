-- Put before every script. Times are milliseconds on Redis's own clock.
-- Every script is safe to run twice, because a client cannot tell a lost
-- request from a lost answer.

local args = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function remember(op, fields)
  if args.history then
    fields.op, fields.at, fields.replica = op, now, args.replica
    redis.call('XADD', 'rf:history', 'MAXLEN', '~', 1000000, '*', 'event', cjson.encode(fields))
  end
end

-- Return the epoch's id, and when it starts to grant holds.
-- A flush loses the stored epoch. A restart from a dump or a failover keeps it
-- but may lose holds, and shows only in the server's run_id, which each new
-- connection and the timer ask us to check.
-- Either way, live holders get the longest lease time to reassert theirs.
local function epoch()
  local known = redis.call('HMGET', 'rf3:epoch', 'run_id', 'id', 'opens')
  local run_id = known[1]
  if args.check_server or not run_id then
    run_id = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  end
  if known[1] == run_id then
    return known[2], tonumber(known[3])
  end
  local id, opens = string.sub(run_id, 1, 8) .. '-' .. now, now + args.pause_ms
  redis.call('HSET', 'rf3:epoch', 'run_id', run_id, 'id', id, 'opens', opens)
  remember('epoch', {epoch = id, opens = opens})
  return id, opens
end

