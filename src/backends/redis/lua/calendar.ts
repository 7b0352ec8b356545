// A calendar's periods, by the rules of algorithms/calendar-window.ts. The record's `resetAt` is the period's end, cell
// `a` its usage, and `b` the schedule. In a state these are `periodEnd`, `a`, `due` and `lastCharge`, and `resetAt` is
// when the schedule is forgotten.
//
// Periods go by the clock as it reads, and not by the key's own time. So a date that was wrong shifts none of them.
import { LATEST_END, REACH, Time } from '../../../algorithms/calendar-window.js';
import { type CalendarUnit, meanMicroseconds } from '../../../core/calendar.js';
import { REFUND_WINDOW } from './fixed-window.js';
import type { Algorithm, Step } from './record.js';

/**
 * The schedule is `due` times this, plus the minutes from `due` to the last charge, which may be negative.
 * While a key has no `due`, it is -1 less the minute of the last charge.
 */
const DUE_SCALE = 2 ** 25;
const dueOf = (schedule: string): string => `floor(${schedule} / ${DUE_SCALE} + 0.5)`;
const scheduleOf = (due: string, lastCharge: string): string => `${due} * ${DUE_SCALE - 1} + ${lastCharge}`;

/** The fast loop's part: a new key, or one whose period is the caller's present one. */
const stepFor = (mean: number): Step => ({
  cells: ['resetAt', 'used', 'schedule'],
  test: `
  local period = extras.periods
  if now < period[1] or now >= period[2] or value and (resetAt ~= period[2] or schedule <= 0) then break end
  local fits = used + cost <= capacity`,
  charge: `
  local due = value and ${dueOf('schedule')} or ceil(period[2] / ${Time.Minute})
  resetAt, used, schedule = period[2], used + cost, ${scheduleOf('due', `floor(now / ${Time.Minute})`)}`,
  expiresAt: `math.max(resetAt, due * ${Time.Minute}) + ${mean}`,
});

const methodsFor = (mean: number): string => `
-- The boundaries of the caller's calendar on either side of a time. Past those sent, periods are of mean length.
local function periodAt(rate, time)
  local periods = rate.policy[8].periods
  if time >= periods[1] and time < periods[2] then return periods[1], periods[2] end
  local lengths = cjson.decode(periods[3])
  local direction, boundary, at = 1, periods[2], #lengths / 2 + 1
  if time < periods[1] then direction, boundary, at = -1, periods[1], #lengths / 2 end
  while true do
    local length = lengths[at] and floor(lengths[at] * ${Time.Minute} + 0.5) or ${mean}
    local start = direction > 0 and boundary or boundary - length
    if not lengths[at] then start = start + floor((time - start) / length) * length end
    if time >= start and time < start + length then return start, start + length end
    boundary, at = boundary + direction * length, at + direction
  end
end

local function setPeriod(state, rate, periodEnd, due)
  state.periodEnd, state.due = periodEnd, due
  state.resetAt = math.max(periodEnd, due * ${Time.Minute}) + ${mean} + state.now - rate.now
end

-- The boundary of the caller's calendar at which the key's period ends.
local function alignedEnd(state, rate)
  local periodEnd = state.periodEnd
  if periodEnd == rate.policy[8].periods[2] or periodAt(rate, periodEnd) == periodEnd then return periodEnd end
  local due = (state.due > 0 and state.due or state.lastCharge + ${(mean / Time.Minute) >> 1}) * ${Time.Minute}
  if periodEnd >= due + ${LATEST_END * mean} then return periodEnd end
  local before, after = periodAt(rate, due)
  local isAfterCharge = before >= (state.lastCharge + 1) * ${Time.Minute}
  return after - due < (isAfterCharge and due - before or ${REACH * mean}) and after or before
end

-- The time left of the key's period as the caller reads it, and its usage. Both are 0 once it is over.
local function measure(state, rate)
  if state.resetAt == 0 or state.a == 0 then return 0, 0 end
  local left = (rate.policy[8].namesCalendar and alignedEnd(state, rate) or state.periodEnd) - rate.now
  if left > 0 then return left, state.a end
  return 0, 0
end

return {
  load = decode, save = saveString, measure = measure,

  fromCells = function(state, rate, writtenAt)
    if not state.block and not state.reservation then state.now, state.clockBeforeJump = rate.now, nil end
    local periodEnd, due = state.resetAt, ${dueOf('state.b')}
    if periodEnd == 0 then return end
    state.lastCharge = state.b - due * ${DUE_SCALE - 1}
    -- A record without a schedule is due at its end.
    if state.b == 0 then due, state.lastCharge = ceil(periodEnd / ${Time.Minute}), floor(writtenAt / ${Time.Minute}) end
    if state.b < 0 then due, state.lastCharge = 0, -1 - state.b end
    if state.lastCharge * ${Time.Minute} > rate.now + ${mean} then
      -- The clock has been set back by over a period, for all of which the key would get no allowance.
      periodEnd = select(2, periodAt(rate, rate.now))
      due, state.lastCharge, state.saveWith = ceil(periodEnd / ${Time.Minute}), floor(rate.now / ${Time.Minute}), rate
    end
    setPeriod(state, rate, periodEnd, due)
  end,

  toCells = function(state)
    return state.periodEnd, state.a, state.due == 0 and -1 - state.lastCharge or ${scheduleOf('state.due', 'state.lastCharge')}
  end,

  step = function(state, rate, cost, charging, forced)
    if not charging then return select(2, measure(state, rate)) + cost <= rate.capacity end
    local now, minute, due, used = rate.now, floor(rate.now / ${Time.Minute}), state.due, 0
    local start, periodEnd = periodAt(rate, now)
    local lastEnd = state.resetAt > 0 and (rate.policy[8].namesCalendar and alignedEnd(state, rate) or state.periodEnd)
    if not lastEnd then
      due = 0
    elseif lastEnd > now then
      state.periodEnd, state.lastCharge, periodEnd, used = lastEnd, minute, lastEnd, state.a
      -- An adjustment is no sign that the key has moved to the limiter's own calendar.
      local moved = forced and now or alignedEnd(state, rate)
      if moved > now then periodEnd = moved end
    else
      local storedEnd = state.periodEnd
      state.periodEnd, state.permits = lastEnd, nil
      lastEnd = alignedEnd(state, rate)
      local dueAt = (due > 0 and due or ceil(lastEnd / ${Time.Minute})) * ${Time.Minute}
      dueAt = dueAt + (start > math.max(storedEnd, dueAt + ${REACH * mean}) and 2 or 1) * ${mean}
      periodEnd = select(2, periodAt(rate, math.max(now, lastEnd, dueAt - ${REACH * mean})))
      periodEnd, due = math.min(periodEnd, dueAt + ${LATEST_END * mean}), dueAt / ${Time.Minute}
    end
    if due == 0 and (not forced or rate.policy[8].namesCalendar) then due = ceil(periodEnd / ${Time.Minute}) end
    state.a, state.lastCharge = math.min(used + cost, MAX_COUNT), minute
    setPeriod(state, rate, periodEnd, due)
  end,

  giveBack = function(state, rate, amount)
    state.a = state.a - math.min(amount, (select(2, measure(state, rate))))
    if state.periodEnd <= rate.now then state.permits = nil end
    return state.a
  end,

  refund = function(state, rate, receipt, high, low, age)
    ${REFUND_WINDOW}
    return taken
  end,
}`;

export function calendar(unit: CalendarUnit): Algorithm {
  const mean = meanMicroseconds(unit);
  return { redisType: 'string', step: stepFor(mean), methods: methodsFor(mean) };
}
