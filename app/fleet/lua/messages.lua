-- Put a key on a Celery queue: a task message of protocol 2, in the envelope of
-- kombu's Redis transport. Sending from here makes it one step with the mark.

local EXPRESS, URGENT, BULK, ROUTINE = -1, 0, 3, 9
local messages_sent = 0

-- Where kombu keeps a queue's messages of one priority.
local function broker_list(queue, priority)
  return priority == URGENT and queue or queue .. '\006\022' .. priority
end

local function send(key, queue, priority, to_front)
  messages_sent = messages_sent + 1
  local id = redis.sha1hex(table.concat({key, clock[1], clock[2], messages_sent}, ' ')):sub(1, 32)
  local kind, path = string.match(key, '^[^/]*/([^/]*)//?(.*)')
  redis.call(to_front and 'RPUSH' or 'LPUSH', broker_list(queue, priority), cjson.encode({
    body = '[[' .. cjson.encode(key) .. '],{},{}]',
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    -- Flower shows `shadow` as the task's name.
    headers = {task = 'reconcile', id = id, shadow = kind .. ' ' .. path,
      argsrepr = "['" .. key .. "']", kwargsrepr = '{}'},
    properties = {delivery_tag = id, priority = priority,
      delivery_info = {exchange = '', routing_key = queue}},
  }))
end

