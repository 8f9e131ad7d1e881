-- Pace the fleet's calls to one API, and learn the rate that it allows.
--
-- Each throttled call takes a step off the rate, so the rate falls as fast as
-- it is too high, and stops falling at the limit. Each call that had to wait
-- adds a small part of a step, which sets the share that ends up throttled.
-- That part grows while nothing is throttled, to find a raised limit soon.

local FIRST_RATE, LEAST_RATE = 100, 2 -- calls a second
local THROTTLED_SHARE = 0.01
local BURST_MS = 100
local FORGET_MS = 3600000

local name = 'rf:limit:' .. args.api
local state = redis.call('HMGET', name, 'rate', 'free_at', 'throttled_at')
local rate = tonumber(state[1]) or FIRST_RATE
local free_at = math.max(tonumber(state[2]) or 0, now - BURST_MS)
local throttled_at = tonumber(state[3]) or 0
local step = math.min(4, rate / 10)
local wait_ms = 0

if args.throttled then
  rate, throttled_at = math.max(LEAST_RATE, rate - step), now
else
  wait_ms = math.max(0, free_at - now)
  if wait_ms > 0 then
    local calm = (now - throttled_at) / 8000
    rate = rate + math.min(1, step * THROTTLED_SHARE * (1 + calm ^ 4))
  end
  free_at = free_at + 1000 / rate
  remember('grant', {api = args.api, token = args.token})
end

redis.call('HSET', name, 'rate', rate, 'free_at', string.format('%.3f', free_at),
  'throttled_at', throttled_at)
redis.call('PEXPIRE', name, FORGET_MS)
return cjson.encode({wait_ms = wait_ms, rate = rate})
