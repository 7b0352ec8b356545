// How the script reads and writes a key's record, and what it needs of each algorithm. The record is a stored format,
// which docs/internals/formats.md specifies. Times are microseconds.
//
// A `rate` is a member's limit and window, with the `capacity` that a key may use, the time `since` which this process
// has had them, and the clock's `now`. A view's also has its `limiterLimit`.
// A `state` is a decoded record:
//
//   resetAt, a, b   The cells. From `resetAt` on the key is like a new one. Each algorithm names its own `a` and `b`.
//   now             The key's own time, which never goes back.
//   permits         While any is open: see permits.ts. The record's fourth double is then negative.
//   limit, byView   For a bucket: the limit by which it refills, and whether that is a view's, which `update` leaves.
//   block           If the key is blocked or remembers a step: `endsAt`, `memoryMs` after that, and its `steps`.
//   reservation     If a waiter has reserved the key: `expiresAt`, `owner` and `seniority`. See gate/store.ts.
//   saveWith        Set to the rate by whatever changes the state, which is then saved at the end of the batch.
//
// Two processes may use one key at different rates. Converting a window to and fro would forget usage each way, or
// make it new again, so the key keeps the longer window and its limit for as long as that rate's process uses it.
// The other process then decides by `otherRate`, and notes in `takeoverAt` when it may convert the key.
import { Time } from '../../../algorithms/calendar-window.js';

/**
 * An algorithm's admission rule, as Lua that is spliced into both of the script's loops. It can read the locals `now`,
 * `cost`, `lead`, `limit`, `window`, `capacity` and `policy`, which is the member's array in the request.
 */
export interface Step {
  /** The names of the locals that hold `resetAt`, `a` and `b`. All are 0 for a new key. */
  readonly cells: readonly [string, string, string];
  /** Declares `fits`, and leaves the cells alone. */
  readonly test: string;
  /** Adds `cost` to the cells, whether or not it fits. It follows `test`, and may use its locals. */
  readonly charge: string;
  /** After `charge`: until when the record must live, if that is not its first cell. */
  readonly expiresAt?: string;
}

export interface Algorithm {
  readonly redisType: 'string' | 'list' | 'zset';
  readonly isBucket?: boolean;
  /** Without one, there is no fast loop. */
  readonly step?: Step;
  /** Lua functions that both loops call. */
  readonly helpers?: string;
  /**
   * Lua that returns the general loop's table of functions. Every algorithm has `load`, `save` and `step`. A rate has:
   *
   * - `giveBack`, which gives the level that it leaves, as in table/refunds.ts: `low`, and for a bucket then `high`.
   * - `refund`, which takes the level that caps it, and gives what it took. For a window or log, the cap's `high` is
   *   counted from the charge's slot, and is followed by how far that slot is before the key's newest. A sliding
   *   window, which `hasTicks`, takes what `spill` of permits.ts has worked out instead.
   * - `convert`, which moves a state to another rate, if its cells depend on that.
   * - `usage`, the units in use, if a charge past the limit would still count after the window.
   * - `retryAfter`, for a refusal's wait where the caller cannot work it out.
   * - `eachOlderHit`, if it is a log.
   * - `fromCells`, `toCells` and `measure`, if its state is not simply its record's cells.
   */
  readonly methods: string;
}

/** The general loop's `step`, which tells whether a cost fits, or else charges it and then runs `afterCharge`. */
export const stepFunction = ({ cells, test, charge }: Step, afterCharge: string = ''): string => `
local function step(state, rate, cost, charging)
  local ${cells.join(', ')}, now = state.resetAt, state.a, state.b, state.now
  local limit, window, capacity, policy = rate.limit, rate.window, rate.capacity, rate.policy
  ${test}
  if not charging then return fits end
  ${charge}
  state.resetAt, state.a, state.b = ${cells.join(', ')}
  ${afterCharge}
end`;

/**
 * Redis's numbers are the same doubles as JavaScript's, so this gives the same results as the limiter in memory. From
 * Lua 5.3 on, a whole number may be an integer that wraps at 2^63, so a product that large needs a float in it.
 */
export const ARITHMETIC: string = `
local floor, ceil = math.floor, math.ceil
-- Debts stop growing here, short of 2^53, so that they stay exact.
local MAX_COUNT, MAX_TIME = 4e15, 9e15

-- The quotient and remainder of a * b / divisor, exactly.
local function mulDiv(a, b, divisor)
  a, divisor = a + 0.0, divisor + 0.0
  local product = a * b
  local quotient = floor(product / divisor)
  if product <= 9007199254740991 then return quotient, product - quotient * divisor end
  -- What rounding took from x * y, by Dekker's method.
  local function roundingError(x, y)
    local xHigh = x * 134217729.0 - (x * 134217729.0 - x)
    local yHigh = y * 134217729.0 - (y * 134217729.0 - y)
    local xLow, yLow = x - xHigh, y - yHigh
    return xHigh * yHigh - x * y + xHigh * yLow + xLow * yHigh + xLow * yLow
  end
  local difference = product - quotient * divisor + (roundingError(a, b) - roundingError(quotient, divisor))
  local carry = floor(difference / divisor)
  return quotient + carry, difference - carry * divisor
end`;

/** From this index on, a policy lists (since, limit, window) for each of the process's recent rates, oldest first. */
const FIRST_RATE = 9;

/** The last byte of a bucket's record, if a view charged it last. */
export const VIEW_MARK: string = 'v';

/** A call made just before `update()` may reach Redis this long after it. */
const MAX_TRANSIT = 1e6;

/** The least time that a longer window must go unused before a shorter one takes its key over. */
const MIN_TAKEOVER_WAIT = 60e6;

export const RECORD: string = `
local function reset(state, rate)
  state.resetAt, state.a, state.b, state.permits = 0, 0, 0, nil
  if state.takeoverAt then state.otherRate, state.takeoverAt = nil, nil end
  if rate.algorithm.clear then rate.algorithm.clear(state) end
end

local function convert(state, algorithm, from, to)
  if not algorithm.convert then return end
  local permits = from.window ~= to.window and state.permits
  if permits then getPermits().changeWindow(state, algorithm, from.window) end
  algorithm.convert(state, from, to)
  if permits then permits.endMinute = math.max(0, ceil(state.resetAt / ${Time.Minute})) end
end

-- Takes a state that was written under the rate 'from' through the changes of rate that this process has made since.
local function replayRateChanges(state, rate, writtenAt, from)
  local policy, now = rate.policy, state.now
  -- The changes start from the rate that it was written under, or else from the one in force here at the time.
  local first, isOwnRate = ${FIRST_RATE}, false
  -- Only a bucket's cells depend on the limit, and a view's limit outlives the limiter's.
  local fixedLimit = (state.byView or not rate.algorithm.isBucket) and from.limit
  for i = first, #policy, 3 do
    local wasInForce = policy[i] + rate.clockOffset <= writtenAt
    local same = (fixedLimit or policy[i + 1]) == from.limit and policy[i + 2] == from.window
    if wasInForce and (same or not isOwnRate) or same and not isOwnRate then first, isOwnRate = i, same end
  end
  for i = first, #policy, 3 do
    local to = { limit = fixedLimit or policy[i + 1], window = policy[i + 2], capacity = policy[i + 1] }
    state.now = math.min(math.max(policy[i] + rate.clockOffset, writtenAt), now)
    if state.resetAt > state.now and (from.limit ~= to.limit or from.window ~= to.window) then
      convert(state, rate.algorithm, from, to)
      state.saveWith = rate
    end
    from = to
  end
  state.now, state.limit = now, state.limit and from.limit
end

-- Whether a record at another rate was written after this process took its own, and so by a process still running.
local function isOtherRateLive(rate, writtenAt, other)
  if writtenAt <= rate.since then return false end
  local policy = rate.policy
  local injectedTime = policy[3]
  local slack = injectedTime and 0 or rate.clockOffset + ${MAX_TRANSIT}
  for i = ${FIRST_RATE}, #policy - 3, 3 do
    local same, replacedAt = policy[i + 1] == other.limit and policy[i + 2] == other.window, policy[i + 3]
    if same and writtenAt <= replacedAt + slack then return false end
  end
  return true
end

-- Reads a state that a running process keeps at the rate 'other'. A look or a refusal leaves it stored at that rate.
local function readAtOtherRate(state, rate, writtenAt, other, takeoverAt)
  local algorithm, now = rate.algorithm, state.now
  if state.resetAt <= now then return end
  if algorithm.isBucket then
    -- A bucket refills at the rate that last charged it, unless that has another window and may take days a token.
    if other.window == rate.window then return end
    state.now, state.limit = writtenAt, state.byView and other.limit or rate.limiterLimit or rate.limit
    rate = { limit = state.limit, window = rate.window }
  elseif other.window == rate.window then
    return
  elseif other.window > rate.window then
    state.takeoverAt = takeoverAt or now + math.min(other.window, math.max(rate.window, ${MIN_TAKEOVER_WAIT}))
    if now < state.takeoverAt then
      -- The stored limit may be another plan's, so a view takes only the window.
      other.capacity = rate.limiterLimit and rate.capacity or other.limit
      other.algorithm, other.now, other.ttlMarginMs = algorithm, rate.now, rate.ttlMarginMs
      state.otherRate, state.saveWith = other, state.saveWith or not takeoverAt and rate
      return
    end
    state.now, state.takeoverAt, state.saveWith = math.max(takeoverAt, writtenAt), nil, rate
  end
  convert(state, algorithm, other, rate)
  state.now = now
  if algorithm.convertWrites then state.saveWith = rate end
end

local function decodeReservation(bytes, position, now)
  local expiresAt, holder, seniority = struct.unpack('>dI2I6', bytes, position)
  return expiresAt > now and { expiresAt = expiresAt, owner = holder, seniority = seniority } or nil
end

local function encodeReservation(reservation)
  return pack('>dI2I6', reservation.expiresAt, reservation.owner, reservation.seniority)
end

-- Gives a record's state at the present time and rate. A sliding log has taken its 'position' and 'permits' off.
local function decode(key, record, rate, _, position, permits)
  local now = rate.now
  local state = {
    key = key, now = now, resetAt = 0, a = 0, b = 0, saveWith = false, position = position, permits = permits,
  }
  if not record or #record < 56 then return state end
  local generation, writtenAt, limit, window
  state.resetAt, state.a, state.b, generation, writtenAt, limit, window = struct.unpack('>ddddddd', record)
  if generation < 0 and not permits then state.permits, record = getPermits().decode(record) end
  if rate.algorithm.isBucket then state.limit, state.byView = limit, #record % 8 == 1 end
  if now < writtenAt or #record >= 72 then
    -- The clock has jumped back. The key's time runs on from where it was, and ignores a jump that undoes this one.
    local lastReading, beforeJump = writtenAt, 0
    if #record >= 72 then lastReading, beforeJump = struct.unpack('>dd', record, 57) end
    if now < lastReading then
      state.now, state.clockBeforeJump, state.saveWith = writtenAt, lastReading, rate
    else
      local caughtUp = lastReading < beforeJump and now >= beforeJump
      state.now = writtenAt + now - (caughtUp and beforeJump or lastReading)
      state.clockBeforeJump = beforeJump > 0 and beforeJump or nil
    end
  end
  if #record >= 88 then
    local endsAt, memoryMs, steps = struct.unpack('>dI7B', record, 73)
    if endsAt + memoryMs * 1000 > state.now then state.block = { endsAt = endsAt, memoryMs = memoryMs, steps = steps } end
  end
  if #record >= 104 then state.reservation = decodeReservation(record, 89, state.now) end
  if rate.algorithm.fromCells then rate.algorithm.fromCells(state, rate, writtenAt) end
  local hadUsage = state.resetAt > 0
  local takeoverAt = #record % 8 == 7 and struct.unpack('>d', record:sub(-7) .. '\\0')
  local differs = not state.byView and limit ~= (rate.limiterLimit or rate.limit) or window ~= rate.window
  if differs or writtenAt < rate.since then
    local stored = { limit = limit, window = window }
    local read = differs and isOtherRateLive(rate, writtenAt, stored) and readAtOtherRate or replayRateChanges
    read(state, rate, writtenAt, stored, takeoverAt)
  end
  -- The longer window is still in use. Saving drops 'takeoverAt', so the other process starts its wait again.
  if takeoverAt and window == rate.window then state.saveWith = rate end
  if state.permits and rate.algorithm.isSliding and state.permits.endMinute * ${Time.Minute} <= state.now then
    state.permits = nil
  end
  if state.resetAt > state.now then return state end
  if not state.block and not state.reservation then
    state.now, state.clockBeforeJump = now, nil
    reset(state, rate)
  elseif hadUsage then
    -- Resetting may delete the key, which must stay for its block or reservation.
    state.saveWith = rate
    reset(state, rate)
  end
  return state
end

-- Gives the record, and the milliseconds that it must live.
local function encode(state, rate)
  local block, reservation = state.block, state.reservation
  local limit, expiresAt = state.limit or rate.limit, state.resetAt
  if reservation and not block then block = { endsAt = 0, memoryMs = 0, steps = 0 } end
  local resetAt, a, b, permits = state.resetAt, state.a, state.b, state.permits
  if resetAt > 0 and rate.algorithm.toCells then resetAt, a, b = rate.algorithm.toCells(state) end
  local record = pack('>ddddddd', resetAt, a, b, permits and -permits.generation or 0, state.now, limit, rate.window)
  -- Only the record's length tells which fields it has, so each brings those before it.
  if state.clockBeforeJump or block then record = record .. pack('>dd', rate.now, state.clockBeforeJump or 0) end
  if block then
    record = record .. pack('>dI7B', block.endsAt, block.memoryMs, block.steps)
    expiresAt = math.max(expiresAt, block.endsAt + block.memoryMs * 1000)
  end
  if reservation then
    record, expiresAt = record .. encodeReservation(reservation), math.max(expiresAt, reservation.expiresAt)
  end
  if state.byView then record = record .. '${VIEW_MARK}' end
  if state.takeoverAt then record = record .. pack('>d', state.takeoverAt):sub(1, 7) end
  return record, string.format('%d', ceil((expiresAt - state.now) / 1000) + rate.ttlMarginMs)
end

local function saveString(state, rate)
  if state.resetAt == 0 and not (state.block or state.reservation) then return call('DEL', state.key) end
  local record, ttl = encode(state, rate)
  call('PSETEX', state.key, ttl, state.permits and getPermits().append(record, state.permits) or record)
end`;
