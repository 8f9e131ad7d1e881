-- Reserve a name for a plug-in, extend that, or give it up.
local holder = redis.call('GET', args.name)
if holder and holder ~= args.holder then
  return 'false'
elseif args.ms > 0 then
  redis.call('SET', args.name, args.holder, 'PX', args.ms)
else
  redis.call('DEL', args.name)
end
return 'true'
