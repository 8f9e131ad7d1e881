-- Ask for a run of each key, to start after now.

for _, entry in ipairs(args.entries) do
  local key, shard, priority, verify, source = unpack(entry)
  remember('add', {key = key, priority = priority})
  add(key, shard, priority, verify, source)
end
return cjson.encode({})
