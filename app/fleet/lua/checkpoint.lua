-- Save how far the leader has delivered, unless Redis has since lost what it was given.
local id = epoch()
if id == args.epoch then
  redis.call('SET', 'rf3:checkpoint', args.checkpoint, 'PX', args.keep_ms)
end
return '{}'
