-- End a run, and decide when its key runs next.

local SOON_MS = 10000
local SEEN_MS = 300000 -- longer than a watch can lag, and its snapshot then wait
local EXPRESS_RETRIES = 3

-- A stale run may have undone part of a newer one, so the key runs again. But it
-- is not an edit, and skips no backoff: it may be what froze its replica.
local function finish_stale(run, record)
  remember('stale', {key = run.key, token = run.token})
  record.verify = 1
  if record.token then
    record.redo = 1
    save(run.key, record, record.expires)
  elseif record.lapses then
    offer(run.key, record)
  else
    add(run.key, run.shard, ROUTINE, true)
  end
end

local function priority_after(run, record)
  if run.error then
    return record.priority == EXPRESS and record.failures <= EXPRESS_RETRIES and EXPRESS or RETRY
  end
  -- A short wait is part of the same change. A long one is a poll.
  return run.after_ms <= SOON_MS and record.priority ~= ROUTINE and BULK or ROUTINE
end

-- Return false if the run had lost its lease.
local function finish(run)
  local key, record = run.key, current(run.key)
  if record.token ~= run.token then
    finish_stale(run, record)
    return false
  end

  local again = record.dirty or (record.redo and ROUTINE)
  remember('finish', {key = key, token = run.token, again = run.after_ms ~= nil,
    dirty = record.dirty ~= nil, failed = run.error ~= nil})
  end_lease(key, record)
  record.lapses, record.absences = nil, run.gone and (record.absences or 0) + 1 or nil
  if run.seen then
    redis.call('SET', 'rf3:seen:' .. key, run.seen, 'PX', SEEN_MS)
  end
  if run.error then
    fail(key, record, run.error)
  elseif record.failures then
    record.failures, record.error = nil, nil
    redis.call('SREM', 'rf3:failing', key)
  end

  -- The mark is kept apart from the record, which goes when the key is idle.
  if run.stalled and run.stalled ~= '' then
    redis.call('HSET', 'rf3:stalled', key, run.stalled)
  elseif run.stalled or run.gone or not run.error then
    redis.call('HDEL', 'rf3:stalled', key)
  end

  if again then
    record.due = math.min(earliest(key, record, again), now + (run.after_ms or math.huge))
    record.priority, record.dirty = again, nil
    offer(key, record)
  elseif run.after_ms then
    record.due, record.priority = now + run.after_ms, priority_after(run, record)
    offer(key, record)
  else
    forget(key, record)
  end
  return true
end

