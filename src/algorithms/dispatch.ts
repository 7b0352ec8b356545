// Sends each operation to the rate's algorithm. It branches to direct calls, which V8 inlines. It would not inline a
// method that differs by algorithm, once a process uses several.

import * as calendarWindow from './calendar-window.js';
import { type AlgorithmState, Cell, level, Mode, type Offset, result } from './cells.js';
import * as fixedWindow from './fixed-window.js';
import { AlgorithmId, type CompiledRate } from './rate.js';
import * as slidingLog from './sliding-log.js';
import * as slidingWindow from './sliding-window.js';
import * as tokenBucket from './token-bucket.js';

// Bound once: a constant of this module is a known call target, where a namespace's property must be loaded.
const admitBucket = tokenBucket.admit;
const admitFixed = fixedWindow.admit;
const admitSliding = slidingWindow.admit;
const admitLog = slidingLog.admit;
const admitCalendar = calendarWindow.admit;

const CELLS_PER_KEY = [
  tokenBucket.CELLS,
  fixedWindow.CELLS,
  slidingWindow.CELLS,
  slidingLog.CELLS,
  calendarWindow.CELLS,
];

export function cellsPerKey(algorithmId: AlgorithmId): number {
  return CELLS_PER_KEY[algorithmId];
}

/** Whether `cost` fits, charging it as `mode` says. A cost of 0 may only be tested. */
export function admit(
  state: AlgorithmState,
  at: Offset,
  rate: CompiledRate,
  cost: number,
  mode: Mode.Test | Mode.Charge,
): boolean {
  switch (rate.algorithmId) {
    case AlgorithmId.TokenBucket:
      return admitBucket(state, at, rate, cost, mode);
    case AlgorithmId.FixedWindow:
      return admitFixed(state, at, rate, cost, mode);
    case AlgorithmId.SlidingWindow:
      return admitSliding(state, at, rate, cost, mode);
    case AlgorithmId.SlidingLog:
      return admitLog(state, at, rate, cost, mode);
    default:
      return admitCalendar(state, at, rate, cost, mode);
  }
}

/** Charges one unit, if it fits, to each of the first `count` records. Answers go to `out`; it returns how many fit. */
export function admitEach(
  state: AlgorithmState,
  records: Int32Array,
  count: number,
  rate: CompiledRate,
  out: Uint8Array,
  from: number,
): number {
  if (rate.algorithmId === AlgorithmId.TokenBucket)
    return tokenBucket.admitEach(state, records, count, rate, out, from);
  let admitted = 0;
  for (let i = 0; i < count; i++) {
    const answer = admit(state, records[i] as Offset, rate, 1, Mode.Charge) === true ? 1 : 0;
    out[from + i] = answer;
    admitted += answer;
  }
  return admitted;
}

/** Charges `cost` whether or not it fits. */
export function force(state: AlgorithmState, at: Offset, rate: CompiledRate, cost: number): void {
  if (rate.algorithmId === AlgorithmId.TokenBucket) tokenBucket.force(state, at, rate, cost);
  else if (rate.algorithmId === AlgorithmId.FixedWindow) admitFixed(state, at, rate, cost, Mode.Force);
  else if (rate.algorithmId === AlgorithmId.SlidingWindow) admitSliding(state, at, rate, cost, Mode.Force);
  else if (rate.algorithmId === AlgorithmId.SlidingLog) admitLog(state, at, rate, cost, Mode.Force);
  else admitCalendar(state, at, rate, cost, Mode.Force);
}

/** Sets `result.used`. */
export function measure(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  if (rate.algorithmId === AlgorithmId.TokenBucket) tokenBucket.measure(state, at, rate);
  else if (rate.algorithmId === AlgorithmId.FixedWindow) fixedWindow.measure(state, at);
  else if (rate.algorithmId === AlgorithmId.SlidingWindow) slidingWindow.measure(state, at, rate);
  else if (rate.algorithmId === AlgorithmId.SlidingLog) slidingLog.measure(state, at);
  else calendarWindow.measure(state, at, rate);
}

/** Sets `result.resetAt` to when the key's usage is gone. */
export function findReset(state: AlgorithmState, at: Offset, rate: CompiledRate): void {
  if (rate.algorithmId === AlgorithmId.Calendar) calendarWindow.measure(state, at, rate);
  else result.resetAt = state.cells[at];
}

/** Sets `result.retryAt`, for a cost within the capacity that `admit` has just refused. */
export function findRetry(state: AlgorithmState, at: Offset, rate: CompiledRate, cost: number): void {
  if (rate.algorithmId === AlgorithmId.TokenBucket) tokenBucket.findRetry(state, at, rate, cost);
  else if (rate.algorithmId === AlgorithmId.FixedWindow) fixedWindow.findRetry(state, at);
  else if (rate.algorithmId === AlgorithmId.SlidingWindow) slidingWindow.findRetry(state, at, rate, cost);
  else if (rate.algorithmId === AlgorithmId.SlidingLog) slidingLog.findRetry(state, at, rate, cost);
  else calendarWindow.findRetry(state, at, rate);
}

/** Converts a key's usage to a new rate. A calendar's key moves when it is next charged. */
export function convert(state: AlgorithmState, at: Offset, from: CompiledRate, to: CompiledRate): void {
  if (to.algorithmId === AlgorithmId.Calendar) return;
  [tokenBucket, fixedWindow, slidingWindow, slidingLog][to.algorithmId].convert(state, at, from, to);
}

/**
 * Gives back up to `amount` of a charge to a fixed window or log, whose slot is `age` before the key's newest. `level` caps
 * it, with `high` counted from the charge's slot. It sets `level` likewise, to what it took from the charge's place.
 */
export function refundSlot(state: AlgorithmState, at: Offset, rate: CompiledRate, age: number, amount: number): void {
  const { algorithmId } = rate;
  const { cells } = state;
  if (algorithmId === AlgorithmId.SlidingLog) {
    slidingLog.refund(state, at, age, amount);
    return;
  }
  fixedWindow.refund(state, at, age, amount);
  if (algorithmId === AlgorithmId.FixedWindow && cells[at + Cell.Used] === 0)
    cells[at] = Math.min(cells[at], state.now);
  level.high = 0;
}

/** Lowers a key's usage by `amount`, down to none. A calendar's key keeps its schedule. */
export function giveBack(state: AlgorithmState, at: Offset, rate: CompiledRate, amount: number): void {
  const { algorithmId } = rate;
  measure(state, at, rate);
  if (algorithmId === AlgorithmId.Calendar) fixedWindow.giveBack(state, at, rate, Math.min(amount, result.used));
  else if (amount >= result.used) clear(state, at, algorithmId);
  else if (algorithmId === AlgorithmId.TokenBucket) tokenBucket.giveBack(state, at, rate, amount);
  else if (algorithmId === AlgorithmId.FixedWindow) fixedWindow.giveBack(state, at, rate, amount);
  else if (algorithmId === AlgorithmId.SlidingWindow) slidingWindow.giveBack(state, at, rate, amount);
  else slidingLog.giveBack(state, at, rate, amount);
}

/** Makes a key's cells those of a new key. */
export function clear(state: AlgorithmState, at: Offset, algorithmId: AlgorithmId): void {
  freeLogEntries(state, at, algorithmId);
  state.cells.fill(0, at, at + CELLS_PER_KEY[algorithmId]);
}

/** Frees what a key holds outside its cells. */
export function freeLogEntries(state: AlgorithmState, at: Offset, algorithmId: AlgorithmId): void {
  if (algorithmId === AlgorithmId.SlidingLog) slidingLog.clear(state, at);
}
