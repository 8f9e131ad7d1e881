-- Ask for a run of each key, to start after now.

for _, entry in ipairs(args.entries) do
  local key, shard, priority, verify, version, snapshot = unpack(entry)
  remember('add', {key = key, priority = priority, version = version})
  add(key, shard, priority, verify, version, snapshot)
end
return '{}'
