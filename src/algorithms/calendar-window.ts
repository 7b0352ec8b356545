// A fixed window whose periods are those of a calendar.
//
// A key's zone or start may change at any time, and no sequence of changes may gain or lose it more than one allowance.
// So beside its period's end and its usage, a key holds `due`: when a fixed schedule would end the period. `due` moves
// on by a period's mean length for each allowance, whatever the calendar. When the calendar changes, the period ends at
// one of the new calendar's boundaries near `due`.
//
// That keeps the bound, for two reasons. A key that comes back when it was told to moves `due` on by exactly one period,
// so `due` strays from the fixed schedule only as real periods do from their mean: by under an eighth of one. And every
// end, stored or read, is within seven eighths of a period of `due`. So each allowance comes between the fixed schedule's
// one before and its one after. An idle key saves nothing up, since `due` passes over the periods that it skips.

import type { Calendar } from '../core/calendar.js';
import { type AlgorithmState, Cell, Debt, Mode, type Offset, result } from './cells.js';
import type { CompiledRate } from './rate.js';

export const CELLS = 3;

/** The third cell is two words, as offsets from word 2 × `at`. Both are whole minutes since the Unix epoch. */
export const enum Schedule {
  /** 0 while the key has only been adjusted through the limiter, which is no sign of the calendar that it is on. */
  Due = 4,
  /** The minute of the last charge, rounded down. */
  LastCharge = 5,
}

export const enum Time {
  Minute = 60_000_000,
}

/** No period is longer than this many of the mean length. */
const LONGEST_PERIOD = 1.05;
/** How far from `due` a new calendar's boundary may be, in mean periods. */
export const REACH: number = 3 / 4;
/** A period ends no later than this after `due`. Only a key that keeps changing its calendar strays so far beyond reach. */
export const LATEST_END: number = 7 / 8;

export function admit(state: AlgorithmState, at: Offset, rate: CompiledRate, cost: number, mode: Mode): boolean {
  const { cells, words, now } = state;
  findEnd(state, at, rate);
  const open = result.resetAt > now;
  const used = (open ? cells[at + Cell.Used] : 0) + cost;
  if (used > rate.capacity && mode !== Mode.Force) return false;
  if (mode === Mode.Test) return true;
  if (!open) openPeriod(state, at, rate);
  words[2 * at + Schedule.LastCharge] = now / Time.Minute;
  // An adjustment is no sign that the key has moved to the limiter's own calendar.
  if (open && mode === Mode.Charge && result.resetAt !== (rate.calendar as Calendar).end) moveEnd(state, at, rate);
  if (words[2 * at + Schedule.Due] === 0 && (mode === Mode.Charge || rate.namesCalendar)) {
    words[2 * at + Schedule.Due] = Math.ceil(result.resetAt / Time.Minute);
  }
  cells[at + Cell.Used] = Math.min(used, Debt.MaxCount);
  cells[at] = result.resetAt;
  return true;
}

export function measure(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  findEnd(state, at, rate);
  result.used = result.resetAt > state.now ? state.cells[at + Cell.Used] : 0;
  if (result.used === 0) result.resetAt = 0;
}

export function findRetry(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  findEnd(state, at, rate);
  result.retryAt = result.resetAt;
}

/** Gives a record that was copied from elsewhere a schedule that is due at its end. */
export function startSchedule({ cells, words, now }: AlgorithmState, at: Offset): void {
  words[2 * at + Schedule.Due] = Math.ceil(cells[at] / Time.Minute);
  words[2 * at + Schedule.LastCharge] = now / Time.Minute;
}

/** Where a period's end moves to, once the time of a limiter with this calendar has been set back to `now`. */
export function rewoundEnd(calendar: Calendar, now: number, end: number): number {
  const presentEnd = calendar.endOf(now);
  if (end <= presentEnd) return end;
  if (calendar.startOf(end) === end) return presentEnd;
  // The period is a view's, whose next call finds the exact boundary.
  return end - now > LONGEST_PERIOD * calendar.mean ? now + ((end - now) % calendar.mean) + 1 : end;
}

/** `due` for a period that has moved to `end`. It is a minute late, which tells it from the period that the jump ended. */
export function rewoundDue(end: number): number {
  return Math.ceil(end / Time.Minute) + 1;
}

/**
 * Sets `result.resetAt` to the end of the key's latest period. A view that names a calendar reads the period by that.
 * Any other call follows the stored end, so that the limiter itself can look at a key of any view.
 */
function findEnd(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  const calendar = rate.calendar as Calendar;
  result.resetAt = state.cells[at];
  // A server's reply has cells and no schedule.
  if (state.words.length === 0) return;
  calendar.seek(state);
  if (rate.namesCalendar && result.resetAt !== calendar.end && hasSchedule(state, at, calendar)) {
    alignEnd(state, at, calendar);
  }
}

/** `due`, in minutes. A key with no schedule of its own gets one that favours no calendar's period of its last charge. */
export function dueOf({ words }: AlgorithmState, at: Offset, { mean }: Calendar): number {
  return words[2 * at + Schedule.Due] || words[2 * at + Schedule.LastCharge] + ((mean / Time.Minute) >> 1);
}

/** A key that has let a whole period go unused has given up any allowance that it was ahead by. */
function hasSchedule({ cells, words, now }: AlgorithmState, at: Offset, { mean }: Calendar): boolean {
  return cells[at] > 0 && now < Math.max(words[2 * at + Schedule.Due] * Time.Minute, cells[at]) + mean;
}

/**
 * Makes `result.resetAt` one of the calendar's boundaries: the nearest to `due`, or the next if the key has been charged
 * since that one and the next is within reach.
 */
function alignEnd(state: AlgorithmState, at: Offset, calendar: Calendar): void {
  if (result.resetAt === calendar.start || calendar.startOf(result.resetAt) === result.resetAt) return;
  const due = dueOf(state, at, calendar) * Time.Minute;
  if (result.resetAt >= due + LATEST_END * calendar.mean) return;
  const before = calendar.startOf(due);
  const after = calendar.endOf(due);
  const isAfterCharge = before >= (state.words[2 * at + Schedule.LastCharge] + 1) * Time.Minute;
  result.resetAt = after - due < (isAfterCharge ? due - before : REACH * calendar.mean) ? after : before;
}

/** For an open period that is being charged under another calendar than its own. */
function moveEnd(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  alignEnd(state, at, rate.calendar as Calendar);
  if (result.resetAt <= state.now) result.resetAt = state.cells[at];
}

/** Sets `result.resetAt` to the end of the period that opens now, and moves `due` on to it. */
function openPeriod(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  const { cells, words, now } = state;
  const calendar = rate.calendar as Calendar;
  if (!hasSchedule(state, at, calendar)) {
    result.resetAt = calendar.end;
    words[2 * at + Schedule.Due] = 0;
    return;
  }
  alignEnd(state, at, calendar);
  const { mean } = calendar;
  const lastEnd = result.resetAt;
  const lastDue = (words[2 * at + Schedule.Due] || Math.ceil(lastEnd / Time.Minute)) * Time.Minute;
  // Any view may have told the key to wait, so it has skipped a period only if this one began later than any could say.
  const due = lastDue + (calendar.start > Math.max(cells[at], lastDue + REACH * mean) ? 2 * mean : mean);
  // By this calendar the last period may not be over yet, and what is left of it gets no allowance of its own.
  const from = Math.max(now, lastEnd, due - REACH * mean);
  result.resetAt = Math.min(from < calendar.end ? calendar.end : calendar.endOf(from), due + LATEST_END * mean);
  words[2 * at + Schedule.Due] = due / Time.Minute;
}
