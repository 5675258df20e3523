"""What must be atomic in Redis, or take one round trip.

All but ADMIT run even when Redis is full. New work is then refused, while accepted work can still drain away.
"""

_ALWAYS = "#!lua flags=allow-oom\n"

# `present` renews one member of a sorted set that is scored by when its members lapse. It gives 1 for a newcomer.
_ROLL_CALL = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function present(key, member, seconds)
  local new = redis.call('ZADD', key, now + seconds, member)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  redis.call('EXPIRE', key, seconds)
  return new
end
"""

# Follows an XADD in one transaction, and takes that entry back if the stream is then over its bound. MAXLEN would drop
# work that was already accepted, and passing the image through Lua would triple what it costs Redis.
# Keys: the stream. Arguments: its bound. Gives 1 if the entry stays.
ADMIT = """
if redis.call('XLEN', KEYS[1]) <= tonumber(ARGV[1]) then return 1 end
redis.call('XDEL', KEYS[1], redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1][1])
return 0
"""

# Keys: a counter. Arguments: its window in seconds. Gives the count, and the milliseconds that the window has left.
COUNT = f"""{_ALWAYS}
local count = redis.call('INCR', KEYS[1])
redis.call('EXPIRE', KEYS[1], ARGV[1], 'NX')
return {{count, redis.call('PTTL', KEYS[1])}}
"""

# Keys: the guard's log. Arguments: an entry, the last id that the gateway has had, the log's length and lifetime.
# Gives the entries after that id, the new one last.
SHARE = f"""{_ALWAYS}
local id = redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[3], '*', 'entry', ARGV[1])
redis.call('XTRIM', KEYS[1], 'MINID', string.format('%d', id:match('%d+') - ARGV[4] * 1000))
redis.call('EXPIRE', KEYS[1], ARGV[4])
return redis.call('XRANGE', KEYS[1], '(' .. ARGV[2], '+')
"""

# A gateway's heartbeat. Keys: gateways, workers, the secret, the held-back counts, then streams.
# Arguments: itself, its lapse, its secret, its held-back counts.
SURVEY = f"""{_ALWAYS}{_ROLL_CALL}
local new = present(KEYS[1], ARGV[1], ARGV[2])
local secret = ARGV[3] ~= '' and redis.call('SET', KEYS[3], ARGV[3], 'NX', 'GET') or ''
redis.call('HSET', KEYS[4], ARGV[1], ARGV[4])
redis.call('EXPIRE', KEYS[4], ARGV[2])
for _, gateway in ipairs(redis.call('HKEYS', KEYS[4])) do
  if not redis.call('ZSCORE', KEYS[1], gateway) then redis.call('HDEL', KEYS[4], gateway) end
end
local lengths = {{}}
for i = 5, #KEYS do lengths[i - 4] = redis.call('XLEN', KEYS[i]) end
local gateways, workers = redis.call('ZRANGE', KEYS[1], 0, -1), redis.call('ZRANGEBYSCORE', KEYS[2], now, '+inf')
return {{new, secret, gateways, workers, lengths, redis.call('HVALS', KEYS[4])}}
"""

# A worker's heartbeat. Keys: workers, then streams. Arguments: itself, its lapse, the group, the streams' expiry.
# Gives the time, and the entries that dead workers hold or that it holds itself: stream, id, idle time, deliveries.
BEAT = f"""{_ALWAYS}{_ROLL_CALL}
present(KEYS[1], ARGV[1], ARGV[2])
local group, live, held = ARGV[3], {{}}, {{}}
for _, member in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do live[member:match('%S+')] = true end
for i = 2, #KEYS do
  local stream = KEYS[i]
  if redis.call('EXISTS', stream) == 0 or #redis.call('XINFO', 'GROUPS', stream) == 0 then
    redis.call('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
  end
  redis.call('EXPIRE', stream, ARGV[4])
  for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
    local name, pending = consumer[2], consumer[4]
    if pending == 0 and not live[name] then
      redis.call('XGROUP', 'DELCONSUMER', stream, group, name)
    elseif pending > 0 and (not live[name] or name == ARGV[1]:match('%S+')) then
      for _, entry in ipairs(redis.call('XPENDING', stream, group, 'IDLE', 1000, '-', '+', pending, name)) do
        held[#held + 1] = {{stream, entry[1], entry[3], entry[4]}}
      end
    end
  end
end
return {{string.format('%.6f', now), held}}
"""

# Keys: each reply's stream and list. Arguments: each one's entry and contents, then the group and the lists' expiry.
ANSWER = f"""{_ALWAYS}
for i = 1, #KEYS, 2 do
  redis.call('RPUSH', KEYS[i + 1], ARGV[i + 1])
  redis.call('EXPIRE', KEYS[i + 1], ARGV[#ARGV])
  redis.call('XACK', KEYS[i], ARGV[#ARGV - 1], ARGV[i])
  redis.call('XDEL', KEYS[i], ARGV[i])
end
"""

# Keys: the dead letters. Arguments: one more, how many to keep, and for how long.
DEAD_LETTER = f"""{_ALWAYS}
redis.call('LPUSH', KEYS[1], ARGV[1])
redis.call('LTRIM', KEYS[1], 0, ARGV[2] - 1)
redis.call('EXPIRE', KEYS[1], ARGV[3])
"""
