-- Change fields of a plug-in's records, if the expected ones are as expected.
for _, record in ipairs(args.expect) do
  for _, field in ipairs(record[2]) do
    if redis.call('HGET', record[1], field[1]) ~= field[2] then
      return '{}'
    end
  end
end

local old = {}
for place, record in ipairs(args.changes) do
  local name, fields = record[1], record[2]
  old[place] = {}
  if not fields then
    redis.call('DEL', name)
  end
  for _, field in ipairs(fields or {}) do
    old[place][field[1]] = redis.call('HGET', name, field[1]) or nil
    if field[2] then
      redis.call('HSET', name, field[1], field[2])
    else
      redis.call('HDEL', name, field[1])
    end
  end
  if args.keep_ms then
    redis.call('PEXPIRE', name, args.keep_ms)
  end
end
return cjson.encode({old = old})
