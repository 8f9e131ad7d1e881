-- Take, extend or give up a plug-in's claim on a name.
local holder = redis.call('GET', args.name)
if holder and holder ~= args.holder then
  return 'false'
elseif args.ms > 0 then
  redis.call('SET', args.name, args.holder, 'PX', args.ms)
else
  redis.call('DEL', args.name)
end
return 'true'
