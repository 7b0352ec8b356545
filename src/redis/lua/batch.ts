// The parts of the script that run a batch of calls, as protocol.ts describes them.
import { Op } from '../protocol.js';

export const OPEN: string = `
local request = cjson.decode(ARGV[1])
local id, policies = request[1], request[5]
local values = redis.call('MGET', unpack(KEYS))

-- A client that lost the reply may send the batch again. It gets the same answers, and no second charge.
local marker = values[#KEYS]
if marker and struct.unpack('>d', marker) == id then return cmsgpack.unpack(marker:sub(9)) end

local clock = redis.call('TIME')
local time = clock[1] * 1000000 + clock[2]
if time > request[2] then return { time, 0 } end

-- Expiry runs on the server's clock, while an injected one may stand still.
local INJECTED_GRACE_MS = 60000
-- The next call starts at request[cursor], and its keys after KEYS[k].
local cursor, k = 6, 0
local reply, length = { time, 1, nil, nil, nil }, 2
local written, changed = {}, false
`;

/**
 * A full server refuses a script's write only if it is the first. Logs and leases start by dropping old entries, and
 * would then grow past `maxmemory`. This write changes nothing, and is refused in their place.
 */
export const NEEDS_ROOM: string = `
redis.call('SET', KEYS[#KEYS], '', marker and 'NX' or 'XX')
`;

/** Runs the calls from `cursor` on. `kinds` holds the algorithms, by letter. */
export const CALLS: string = `
local members = #policies
for i = 1, members do
  local given = policies[i]
  local injected, last = given[3], #given
  local shift = injected and 0 or request[3]
  policies[i] = {
    kind = kinds[given[1]], firstHit = given[1] == 'h', capacity = given[2], now = injected or time,
    changes = given, shift = shift, changedAt = given[last - 2] + shift, limit = given[last - 1], window = given[last],
    step = given[4], stepEarly = given[5], fill = given[6], fillEarly = given[7],
    grace = injected and INJECTED_GRACE_MS or 0,
  }
end

local states, loaded, count = {}, {}, 0
local inCall, fitting = {}, {}
for call = cursor, #request, members + 1 do
  local op = request[call]
  local allowed = op ~= ${Op.Look}
  for i = 1, members do
    local p, arg, key = policies[i], request[call + i], KEYS[k + i]
    local s = arg and states[key]
    if s == nil then
      s = p.kind.load(key, written[key] or values[k + i], p)
      count = count + 1
      states[key], loaded[count] = s, s
    end
    local fits = not s or op > ${Op.Hold} or p.kind.fits(s, p, arg)
    inCall[i], fitting[i], allowed = s, fits, allowed and fits
  end
  k = k + members

  for i = 1, members do
    local p, arg, s = policies[i], request[call + i], inCall[i]
    if allowed and s and arg ~= 0 then
      s.dirty = p
      if op == ${Op.Reset} then
        blank(s, p)
      elseif op == ${Op.Release} then
        p.kind.release(s, arg)
      elseif op == ${Op.Amend} and type(arg) == 'table' then
        if arg.serial == s.serial then p.kind.refund(s, p, arg.amount, arg) end
        if s.ends <= s.now then blank(s, p) end
      else
        p.kind.charge(s, p, arg)
        if s.serial == 0 then s.serial = id + call end
      end
    end
    if op <= ${Op.Hold} then
      s = s or { now = 0, ends = 0, a = 0, b = 0, serial = 0 }
      local fits, ahead = fitting[i], s.ends == 0 and 0 or s.ends - s.now
      reply[length + 1] = fits and ahead or -1 - ahead
      reply[length + 2] = s.a
      reply[length + 3] = not fits and p.kind.retryIn and p.kind.retryIn(s, p, arg) or s.b
      length = length + 3
      if op == ${Op.Hold} then
        reply[length + 1] = s.now
        reply[length + 2] = s.serial
        length = length + 2
      end
    end
  end
end

for i = 1, count do
  local s = loaded[i]
  if s.dirty then
    s.dirty.kind.save(s, s.dirty)
    changed = true
  end
end
`;

export const CLOSE: string = `
if changed then redis.call('PSETEX', KEYS[#KEYS], request[4], struct.pack('>d', id) .. cmsgpack.pack(reply)) end
return reply
`;
