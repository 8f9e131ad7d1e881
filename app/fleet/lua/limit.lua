-- Pace the fleet's calls to one API, and learn the rate that it allows.
--
-- Each throttled call takes a step off the rate, so the rate falls as fast as
-- it is too high, and stops falling at the limit. Each call that had to wait
-- adds a small part of a step, which sets the share that ends up throttled.
-- That part grows while nothing is throttled, to find a raised limit soon.
-- Until the first refusal the rate climbs faster still, as in TCP's slow start.
--
-- An express call may go a little before its turn, so it does not wait for the turns
-- that other replicas have booked. While express calls keep coming, others are
-- deferred, but for one in eight.
-- While nothing is throttled, a caller books a few turns at once for its replica.

local FIRST_RATE, LEAST_RATE = 100, 2 -- calls a second
local THROTTLED_SHARE = 0.01
local MOST_STEP, MOST_GAIN, FIRST_GAIN = 8, 0.4, 1 -- calls a second, per call
local DEEPEST_CUT = 0.75
local BURST_MS = 100
local EXPRESS_IN_A_ROW = 7
local MOST_TURNS, CALM_MS = 4, 60000
local FORGET_MS = 3600000

local name = 'rf3:limit:' .. args.api
local state = redis.call('HMGET', name, 'rate', 'free_at', 'throttled_at', 'kept_until', 'in_a_row')
local rate = math.min(tonumber(state[1]) or FIRST_RATE, args.most or math.huge)
local free_at = math.max(tonumber(state[2]) or 0, now - BURST_MS)
local throttled_at = tonumber(state[3]) or 0
local kept_until, in_a_row = tonumber(state[4]) or 0, tonumber(state[5]) or 0
local step = math.min(MOST_STEP, rate / 10)
local wait_ms, turns = 0, 1

if args.throttled then
  -- Refusals come late, and in crowds. Each speaks only of the rate at which its
  -- call was granted, or a slow API would be left with a fraction of its limit.
  local floor = math.max(LEAST_RATE, DEEPEST_CUT * (args.granted_rate or rate))
  rate, throttled_at = math.min(rate, math.max(floor, rate - step)), now
elseif not args.express and now < kept_until and in_a_row < EXPRESS_IN_A_ROW then
  return cjson.encode({deferred = true, wait_ms = math.min(kept_until - now, 1000 / rate)})
else
  wait_ms = math.max(0, free_at - now)
  if not args.most and now - throttled_at > CALM_MS then
    turns = math.max(1, math.min(MOST_TURNS, math.floor(rate * BURST_MS / 2000)))
  end
  if wait_ms > 0 and throttled_at == 0 then
    rate = rate + turns * FIRST_GAIN
  elseif wait_ms > 0 then
    local calm = (now - throttled_at) / 8000
    rate = rate + turns * math.min(MOST_GAIN, step * THROTTLED_SHARE * (1 + calm ^ 4))
  end
  rate = math.min(rate, args.most or rate)
  free_at = free_at + turns * 1000 / rate
  in_a_row = args.express and in_a_row + 1 or 0
  if args.express and wait_ms > 0 then
    kept_until = math.ceil(free_at) -- The next turn is kept for its next call.
    wait_ms = args.most and wait_ms or math.max(0, wait_ms - BURST_MS)
  end
  remember('grant', {api = args.api, token = args.token, turns = turns,
    expires = now + wait_ms + BURST_MS})
end

redis.call('HSET', name, 'rate', rate, 'free_at', string.format('%.3f', free_at),
  'throttled_at', throttled_at, 'kept_until', kept_until, 'in_a_row', in_a_row)
redis.call('PEXPIRE', name, FORGET_MS)
return cjson.encode({wait_ms = wait_ms, rate = rate, turns = turns})
