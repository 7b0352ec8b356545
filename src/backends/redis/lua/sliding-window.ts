// A sliding window counter: the cost of this window, plus that of the one before, weighted by how much of it is still
// in view. Cell `a` is the cost of the latest window that had any, which began two windows before `resetAt`, and `b`
// is the cost of the window before that.
import { type Algorithm, type Step, stepFunction } from './record.js';

const helpers = `
local function weightedCount(untilReset, latest, previous, window)
  if untilReset > window then untilReset = untilReset - window else latest, previous = 0, latest end
  local weighted, rest = mulDiv(previous, untilReset, window)
  return latest + weighted + (rest > 0 and 1 or 0)
end`;

const step: Step = {
  cells: ['resetAt', 'latest', 'previous'],
  // Most calls fit even at full weight, which spares them the division.
  test: `
  local fits = latest + previous + cost <= capacity
    or weightedCount(resetAt - now, latest, previous, window) + cost <= capacity`,
  charge: `
  if resetAt - window <= now then resetAt, latest, previous = (floor(now / window) + 2) * window, 0, latest end
  latest = latest + cost
  if latest > MAX_COUNT then latest = MAX_COUNT end`,
};

const methods = `${stepFunction(step)}

local function usage(state, rate)
  return weightedCount(state.resetAt - state.now, state.a, state.b, rate.window)
end

return {
  load = decode, save = saveString, step = step, usage = usage, isSliding = true, isAligned = true, hasTicks = true,

  -- The caller cannot work out the wait under another process's rate.
  retryAfter = function(state, rate, cost)
    if not state.otherRate then return 0 end
    local untilReset, latest, previous, room = state.resetAt - state.now, state.a, state.b, rate.capacity - cost
    if room < 0 then return untilReset end
    if latest <= room then return untilReset - rate.window - mulDiv(room - latest, rate.window, previous) end
    return untilReset - mulDiv(room, rate.window, latest)
  end,

  convert = function(state, from, to)
    if from.window == to.window then return end
    local cost = usage(state, from)
    state.resetAt, state.a = 0, 0
    step(state, to, cost, true)
  end,

  -- It takes from the latest window first. The fading count is then lowered until its weighted part is right.
  giveBack = function(state, rate, amount)
    local left, latest = usage(state, rate) - amount, state.a - amount
    local inLatest = state.resetAt - state.now > rate.window
    if left <= 0 then
      state.resetAt = 0
    elseif inLatest and latest > 0 then
      state.a = latest
    else
      if inLatest then state.resetAt, state.a, state.b = state.resetAt - rate.window, state.b, 0 end
      if not inLatest or latest < 0 then state.a = mulDiv(left, rate.window, state.resetAt - state.now) end
    end
    return state.resetAt - state.now > rate.window and state.a or 0
  end,

  -- Takes 'amount' from the window that is 'age' before the latest, and 'spilled' from the one before that.
  refund = function(state, rate, age, amount, spilled)
    local own, older = age == 0 and 'a' or age == 1 and 'b', age == 0 and 'b' or age == -1 and 'a'
    if own then state[own] = math.max(0, state[own] - amount) end
    if older then state[older] = math.max(0, state[older] - spilled) end
    if state.a > 0 then return end
    state.resetAt, state.a, state.b = state.b > 0 and state.resetAt - rate.window or 0, state.b, 0
  end,
}`;

export const SLIDING_WINDOW: Algorithm = { redisType: 'string', step, helpers, methods };
