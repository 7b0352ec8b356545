// Most batches are plain charges to one limiter. The general code spends more on making its functions and tables
// than on the calls, so a loop on local variables comes first. It stops at the first call that is out of the ordinary,
// and the general code goes on from there.
import { type KindLetter, Op } from '../protocol.js';

const fixedStep = (start: string): string => `
    fits = a + cost <= capacity
    if fits then
      if ends == 0 then ends = ${start} + window end
      a = a + cost
    end`;

/** Each sets `fits`, and if so moves `ends`, `a` and `b` on by `cost`, as its kind's `fits` and `charge` would. */
const STEPS: Partial<Record<KindLetter, string>> = {
  b: `
    local whole, early = given[4], given[5]
    if cost ~= 1 then
      whole, early = divide(cost, window, limit)
      if early > 0 then whole, early = whole + 1, limit - early end
    end
    whole, early = whole + (ends == 0 and 0 or ends - now), early + a
    if early >= limit then whole, early = whole - 1, early - limit end
    fits = whole < given[6] or whole == given[6] and early >= given[7]
    if fits then ends, a = now + whole, early end`,
  f: fixedStep('floor(now / window) * window'),
  h: fixedStep('now'),
  w: `
    local inLast = ends - now > window
    fits = a + b + cost <= capacity
    if not fits then
      local weighted, rest = divide(inLast and b or a, ends - now - (inLast and window or 0), window)
      fits = (inLast and a or 0) + weighted + (rest > 0 and 1 or 0) + cost <= capacity
    end
    if fits then
      if not inLast then ends, a, b = (floor(now / window) + 2) * window, 0, a end
      a = a + cost
    end`,
};

/** The quick loop for a limiter of this kind on its own, or nothing if it has none. */
export function quickLoop(letter: KindLetter): string {
  if (STEPS[letter] === undefined) return '';
  return `
do
  local given = policies[1]
  local last, capacity, injected = #given, given[2], given[3]
  local now, limit, window = injected or time, given[last - 1], given[last]
  local changedAt = given[last - 2] + (injected and 0 or request[3])
  local grace = injected and INJECTED_GRACE_MS or 0
  local call, pack, unpack, format = redis.call, struct.pack, struct.unpack, string.format
  local lives = {}
  while request[cursor] == ${Op.Take} do
    local key, cost = KEYS[k + 1], request[cursor + 1]
    local value = written[key] or values[k + 1]
    local ends, a, b, serial = 0, 0, 0, id + cursor
    if cost == 0 then break end
    if value then
      if #value ~= 56 then break end
      local oldEnds, oldA, oldB, oldSerial, stamp, oldLimit, oldWindow = unpack('>ddddddd', value)
      if now < stamp or stamp < changedAt or oldLimit ~= limit or oldWindow ~= window then break end
      if oldEnds > now then ends, a, b, serial = oldEnds, oldA, oldB, oldSerial end
    end
    local endsBefore, fits = ends, false
    ${STEPS[letter]}
    local ahead = ends - now
    if fits then
      written[key] = pack('>ddddddd', ends, a, b, serial, now, limit, window)
      if ends ~= endsBefore or injected then lives[key] = ahead end
    end
    reply[length + 1] = fits and ahead or -1 - ahead
    reply[length + 2] = a
    reply[length + 3] = b
    length, cursor, k = length + 3, cursor + 2, k + 1
  end
  -- A hot key is written once, and an expiry that has not moved is left alone.
  for key, value in pairs(written) do
    local life = lives[key]
    if life then
      call('PSETEX', key, format('%d', ceil(life / 1000) + grace), value)
    else
      call('SET', key, value, 'KEEPTTL')
    end
    changed = true
  end
end`;
}
