// A sliding window counter. A key holds the cost of the latest window that had any, and of the one before. A window's
// cost fades evenly over the next window, so the first cell is the end of the window after the latest.

import { type AlgorithmState, Cell, Debt, Mode, type Offset, result } from './cells.js';
import { mulDiv, mulDivArgs } from './exact.js';
import type { CompiledRate } from './rate.js';

export const CELLS = 3;

/** Refunds know the time of a give-back to one of this many ticks of its window. Ticks are numbered on through slots. */
export const TICKS: number = 1024;

export function slotOfTick(tick: number): number {
  return Math.floor(tick / TICKS);
}

export function admit(state: AlgorithmState, at: Offset, rate: CompiledRate, cost: number, mode: Mode): boolean {
  const { cells } = state;
  // If the cost fits with both counts at full weight, there is nothing to work out.
  if (cells[at + Cell.Latest] + cells[at + Cell.Previous] + cost > rate.capacity && mode !== Mode.Force) {
    measure(state, at, rate);
    if (result.used + cost > rate.capacity) return false;
  }
  if (mode !== Mode.Test) {
    if (cells[at] - rate.window <= state.now) openWindow(state, at, rate);
    const latest = cells[at + Cell.Latest] + cost;
    cells[at + Cell.Latest] = Math.min(latest, Debt.MaxCount);
  }
  return true;
}

function openWindow({ cells, now }: AlgorithmState, at: Offset, { window }: CompiledRate): void {
  cells[at + Cell.Previous] = cells[at] > now ? cells[at + Cell.Latest] : 0;
  cells[at + Cell.Latest] = 0;
  cells[at] = (Math.floor(now / window) + 2) * window;
}

/** Rounding the weighted count up changes no answer, since costs and limits are whole. */
export function measure(state: AlgorithmState, at: Offset, { window }: CompiledRate): void {
  const { cells } = state;
  const resetIn = cells[at] - state.now;
  const inLatest = resetIn > window;
  const fading = resetIn <= 0 ? 0 : cells[at + (inLatest ? Cell.Previous : Cell.Latest)];
  result.used = inLatest ? cells[at + Cell.Latest] : 0;
  if (fading === 0) return;
  mulDivArgs.a = fading;
  mulDivArgs.b = inLatest ? resetIn - window : resetIn;
  mulDivArgs.divisor = window;
  mulDiv();
  result.used += mulDivArgs.quotient + (mulDivArgs.remainder > 0 ? 1 : 0);
}

/** Solves count × time left / window ≤ room, for the count that is fading when the cost first fits. */
export function findRetry(
  { cells }: AlgorithmState,
  at: Offset,
  { capacity, window }: CompiledRate,
  cost: number,
): void {
  const latest = cells[at + Cell.Latest];
  const fitsBesideLatest = latest + cost <= capacity;
  mulDivArgs.a = capacity - cost - (fitsBesideLatest ? latest : 0);
  mulDivArgs.b = window;
  mulDivArgs.divisor = fitsBesideLatest ? cells[at + Cell.Previous] : latest;
  mulDiv();
  result.retryAt = cells[at] - (fitsBesideLatest ? window : 0) - mulDivArgs.quotient;
}

/** What is used now counts in the window of the new length that holds this moment. */
export function convert(state: AlgorithmState, at: Offset, from: CompiledRate, to: CompiledRate): void {
  if (state.cells[at] <= state.now || from.window === to.window) return;
  measure(state, at, from);
  state.cells[at] = 0;
  admit(state, at, to, result.used, Mode.Force);
}

/** Takes `amount` from the window that is `age` before the latest, and `spilled` from the one before that. */
export function refund(
  { cells }: AlgorithmState,
  at: Offset,
  { window }: CompiledRate,
  age: number,
  { amount, spilled }: { readonly amount: number; readonly spilled: number },
): void {
  const own = age === 0 ? Cell.Latest : age === 1 ? Cell.Previous : 0;
  const older = age === 0 ? Cell.Previous : age === -1 ? Cell.Latest : 0;
  if (own !== 0) cells[at + own] = Math.max(0, cells[at + own] - amount);
  if (older !== 0) cells[at + older] = Math.max(0, cells[at + older] - spilled);
  if (cells[at + Cell.Latest] > 0) return;
  cells[at + Cell.Latest] = cells[at + Cell.Previous];
  cells[at + Cell.Previous] = 0;
  cells[at] = cells[at + Cell.Latest] > 0 ? cells[at] - window : 0;
}

/** Takes from the latest window first. The fading count is then lowered until its weighted part is right. */
export function giveBack(state: AlgorithmState, at: Offset, rate: CompiledRate, amount: number): void {
  const { cells, now } = state;
  const { window } = rate;
  measure(state, at, rate);
  mulDivArgs.a = result.used - amount;
  if (cells[at] - now > window) {
    cells[at + Cell.Latest] -= amount;
    if (cells[at + Cell.Latest] > 0) return;
    const isExact = cells[at + Cell.Latest] === 0;
    cells[at] -= window;
    cells[at + Cell.Latest] = cells[at + Cell.Previous];
    cells[at + Cell.Previous] = 0;
    if (isExact) return;
  }
  mulDivArgs.b = window;
  mulDivArgs.divisor = cells[at] - now;
  mulDiv();
  cells[at + Cell.Latest] = mulDivArgs.quotient;
}
