-- The steps that must be atomic, on Redis's own clock. No pacing decision is made here.
-- ARGV: the step, the instance that takes it, and the step's own arguments.
-- Returns how many unreadable keys were replaced, a number, and a list of texts.

local me = ARGV[2]
local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local replaced = 0

local function key(position, kind)
  local found = redis.call("TYPE", KEYS[position]).ok
  if found ~= kind and found ~= "none" then
    replaced = replaced + redis.call("DEL", KEYS[position])
  end
  return KEYS[position]
end

local function whole(number)
  return string.format("%.0f", number)
end

-- An origin's state in format 1, its story, how long ago they were saved, and its document in format 2.
local function stored(origin)
  local fields = redis.call("HMGET", origin, "state", "story", "saved_at", "document")
  return { fields[1] or "", fields[2] or "", whole(math.max(0, now - (tonumber(fields[3]) or now))), fields[4] or "" }
end

local function time_left(flag, at_most)
  return math.min(math.max(0, redis.call("PTTL", flag)), tonumber(at_most))
end

local steps = {}

-- Gives the time left in which a newcomer stays apart (-1 if this instance was taken for dead), the roster's
-- version, the time left in which everyone stays apart, and the members if that version is new to the caller.
function steps.beat(lapse, known_version, joining, previous, quiet_for, is_slow)
  local members, version, quiet, slow = key(1, "zset"), key(2, "string"), key(3, "string"), key(4, "string")
  local changes = redis.call("ZREMRANGEBYSCORE", members, "-inf", now - lapse)
  if joining == "0" and not redis.call("ZSCORE", members, me) then
    return -1, {}
  end
  changes = changes + redis.call("ZADD", members, now, me)
  if joining == "1" and previous ~= "" then
    redis.call("ZREM", members, previous)
    redis.call("SET", quiet, "", "NX", "PX", quiet_for)
  end
  if is_slow == "1" then
    redis.call("SET", slow, "", "PX", quiet_for)
  end
  local current = changes == 0 and redis.call("GET", version) or me .. "@" .. clock[1] .. "." .. clock[2]
  redis.call("SET", version, current, "PX", lapse * 10)
  redis.call("PEXPIRE", members, lapse * 10)
  local texts = current == known_version and {} or redis.call("ZRANGE", members, 0, -1)
  table.insert(texts, 1, current)
  table.insert(texts, 2, whole(time_left(slow, quiet_for)))
  return time_left(quiet, quiet_for), texts
end

function steps.expel(member)
  if redis.call("ZREM", key(1, "zset"), member) == 1 then
    redis.call("DEL", KEYS[2])
  end
  return 0, {}
end

-- Makes the caller the origin's leader unless a living one is.
function steps.claim(lapse, keep_for)
  local members, origin = key(1, "zset"), key(2, "hash")
  local leader = redis.call("HGET", origin, "leader")
  local last_beat = leader and string.match(leader, "^%d+$") and tonumber(redis.call("ZSCORE", members, leader))
  if not last_beat or last_beat <= now - lapse then
    leader = me
    redis.call("HSET", origin, "leader", me)
  end
  if redis.call("PTTL", origin) < tonumber(keep_for) then
    redis.call("PEXPIRE", origin, keep_for)
  end
  local texts = stored(origin)
  table.insert(texts, leader)
  return 0, texts
end

function steps.resign()
  local origin = key(1, "hash")
  if redis.call("HGET", origin, "leader") == me then
    redis.call("HDEL", origin, "leader")
  end
  return 0, {}
end

-- Only the leader may. Gives 0 to anyone else.
function steps.save(name, state, document, story, keep_for, max_listed)
  local origin, recent = key(1, "hash"), key(2, "zset")
  if redis.call("HGET", origin, "leader") ~= me then
    return 0, {}
  end
  redis.call("HSET", origin, "state", state, "document", document, "saved_at", whole(now))
  if story ~= "" then
    redis.call("HSET", origin, "story", story)
  end
  redis.call("PEXPIRE", origin, keep_for)
  redis.call("ZADD", recent, now, name)
  redis.call("ZREMRANGEBYRANK", recent, 0, -max_listed - 1)
  if redis.call("PTTL", recent) < tonumber(keep_for) then
    redis.call("PEXPIRE", recent, keep_for)
  end
  return 1, {}
end

function steps.load()
  return 0, stored(key(1, "hash"))
end

function steps.recent(count)
  return 0, redis.call("ZRANGE", key(1, "zset"), 0, count - 1, "REV")
end

-- After `keep_for` come pairs of a name and a record. An empty record drops the name.
function steps.servers(known_version, keep_for, ...)
  local servers, version, changes = key(1, "hash"), key(2, "string"), { ... }
  for position = 1, #changes, 2 do
    if changes[position + 1] == "" then
      redis.call("HDEL", servers, changes[position])
    else
      redis.call("HSET", servers, changes[position], changes[position + 1])
    end
  end
  if #changes > 0 then
    redis.call("SET", version, me .. "@" .. clock[1] .. "." .. clock[2], "PX", keep_for)
    redis.call("PEXPIRE", servers, keep_for)
  end
  local current = redis.call("GET", version) or "none"
  local texts = current == known_version and {} or redis.call("HGETALL", servers)
  table.insert(texts, 1, current)
  return 0, texts
end

-- `known` is what the caller knows to be spent already, which restores a count that Redis has lost.
function steps.spend(amount, known, keep_for)
  local account = key(1, "string")
  local text = redis.call("GET", account) or "0"
  local counted = #text < 19 and tonumber(string.match(text, "^%d+$"))
  replaced = replaced + (counted and 0 or 1)
  local total = math.max(counted or 0, tonumber(known)) + amount
  redis.call("SET", account, whole(total), "PX", keep_for)
  return total, {}
end

-- Gives a file if it is there. If not, 1 to the one caller who should fetch it.
function steps.borrow(fetch_within)
  local file = key(1, "string")
  if redis.call("SET", file, "?", "NX", "PX", fetch_within) then
    return 1, {}
  end
  local text = redis.call("GET", file)
  if string.sub(text, 1, 1) == "=" then
    return 0, { string.sub(text, 2) }
  elseif text ~= "?" then
    replaced = replaced + redis.call("DEL", file)
  end
  return 0, {}
end

local number, texts = steps[ARGV[1]](unpack(ARGV, 3))
return { replaced, number, texts }
