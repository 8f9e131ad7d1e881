-- Return the time, and a plug-in's records at that time.
local records = {}
for place, name in ipairs(args.names) do
  local fields = redis.call('HGETALL', name)
  records[place] = {}
  for i = 1, #fields, 2 do
    records[place][fields[i]] = fields[i + 1]
  end
end
return cjson.encode({seconds = clock[1], microseconds = clock[2], records = records})
