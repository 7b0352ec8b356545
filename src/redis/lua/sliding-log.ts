/**
 * algorithms/sliding-log.ts, as one Redis list, so that eviction takes all of it or none: the older hits, and then the
 * record. `a` is the cost of all hits, and `b` that of the newest, which expires at `ends`. Older hits hold the time
 * at which they were made, so a change of window rewrites none of them.
 */
export const SLIDING_LOG: string = `
-- Calls visit(time, cost) on the older hits, from the oldest or the newest, until it returns true.
local function scan(s, backward, visit)
  local seen, size = 0, 2
  while true do
    local first = backward and -1 - seen - size or seen
    local hits = redis.call('LRANGE', s.key, first, first + size - 1)
    for i = 1, #hits do
      local hit = hits[backward and #hits + 1 - i or i]
      if #hit ~= 16 or visit(struct.unpack('>dd', hit)) then return end
    end
    if #hits < size then return end
    seen, size = seen + size, math.min(size * 4, 2048)
  end
end

local function expire(s, window)
  if s.a == s.b then return false end
  local count = 0
  scan(s, false, function(time, cost)
    if time + window > s.now then return true end
    count, s.a = count + 1, s.a - cost
  end)
  return count > 0 and redis.call('LTRIM', s.key, count, -1)
end

-- Takes the hit before the record out of the list, to be the newest.
local function dropNewest(s, p)
  local hit = s.listed and redis.call('LINDEX', s.key, -2)
  s.ends = 0
  if not hit then return end
  local time, cost = struct.unpack('>dd', hit)
  s.ends, s.b = time + p.window, cost
  redis.call('LREM', s.key, -1, hit)
end

return {
  load = function(key, _, p)
    local value = redis.call('LINDEX', key, -1)
    local s = decode(key, value, p)
    s.listed = s.ends > 0
    if expire(s, p.window) then s.dirty = p end
    return s
  end,

  save = function(s, p)
    if s.ends == 0 then return end
    local value, ttl = encode(s, p)
    if s.listed then redis.call('LSET', s.key, -1, value) else redis.call('RPUSH', s.key, value) end
    redis.call('PEXPIRE', s.key, ttl)
  end,

  clear = function(s)
    s.listed = false
    redis.call('UNLINK', s.key)
  end,

  fits = function(s, p, cost)
    return s.a + cost <= p.capacity
  end,

  -- How long until a refused cost fits.
  retryIn = function(s, p, cost)
    local retryAt, excess = s.ends, s.a + cost - p.capacity
    if s.b + cost <= p.capacity then
      scan(s, false, function(time, hitCost)
        retryAt, excess = time + p.window, excess - hitCost
        return excess <= 0
      end)
    end
    return retryAt - s.now
  end,

  charge = function(s, p, cost)
    local expires = s.now + p.window
    local grain = p.limit > 1000 and 1000 or 1
    if s.a > 0 and s.ends < floor(expires / grain) * grain then
      redis.call('LSET', s.key, -1, struct.pack('>dd', s.ends - p.window, s.b))
      -- This keeps the record's place until it is saved.
      redis.call('RPUSH', s.key, '')
      s.b = 0
    end
    local charged = math.min(cost, MAX_COUNT - s.a)
    s.ends, s.a, s.b = expires, s.a + charged, s.b + charged
  end,

  convert = function(s, from, to)
    if from.window == to.window then return end
    expire(s, from.window)
    s.ends = s.ends + to.window - from.window
  end,

  refund = function(s, p, amount, receipt)
    if receipt.ends <= s.now then return end
    local index, ownTime, ownCost = -1, nil, nil
    scan(s, true, function(time, cost)
      if time + p.window < receipt.ends then return true end
      index, ownTime, ownCost = index - 1, time, cost
    end)
    s.a = s.a - amount
    if not ownTime then
      s.b = s.b - amount
      if s.b <= 0 then dropNewest(s, p) end
    elseif ownCost > amount then
      redis.call('LSET', s.key, index, struct.pack('>dd', ownTime, ownCost - amount))
    else
      redis.call('LREM', s.key, -1, struct.pack('>dd', ownTime, ownCost))
    end
  end,
}
`;
