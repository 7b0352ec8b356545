// The everyday case of all four algorithms: one unit, a window that is already open, numbers that are small.
// Each function gives up on anything else, and otherwise does just what its counterpart in dispatch.ts does.
// They make no calls and stay under V8's inlining limit of 460 bytes, because at this size a call is a fifth of the cost.
import type { Decision } from '../core/decision.js';
import { Kind, type Policy } from './policy.js';
import { Cell, type State } from './state.js';

const MAX_EXACT = 2 ** 53 - 1;
/** More than the relative error of three roundings. */
const ROUNDING = 2 ** -50;

/** A `State` whose time is also known to the millisecond, rounded down. */
export interface EverydayState extends State {
  readonly millisecond: number;
}

/** Charges one unit if that is easy and fits. A sliding log's policy must merge hits by the millisecond. */
export function takeOne(state: EverydayState, at: number, policy: Policy): boolean {
  const { cells, now } = state;
  const { kind } = policy;
  let until = cells[at];
  // The bucket's Early, a window's Used or Last: they share a cell.
  let count = cells[at + 1];
  if (kind === Kind.TokenBucket) {
    if (until <= now) {
      until = now;
      count = 0;
    }
    until += policy.step;
    count += policy.stepEarly;
    if (count >= policy.limit) {
      count -= policy.limit;
      until--;
    }
    if (until - now >= policy.fill) return false;
  } else if (++count > policy.capacity) {
    return false;
  } else if (kind === Kind.FixedWindow) {
    if (until <= now) return false;
  } else if (kind === Kind.SlidingWindow) {
    if (until - policy.window <= now || count + cells[at + Cell.BeforeLast] > policy.capacity) return false;
  } else {
    if (until - policy.window < state.millisecond) return false;
    // Another thread may have charged it on a later reading.
    until = Math.max(until, now + policy.window);
    cells[at + Cell.NewestCost]++;
  }
  cells[at] = until;
  cells[at + 1] = count;
  return true;
}

/** Takes back the unit that `takeOne` has just charged. A log's newest entry keeps its time within the millisecond. */
export function undoOne({ cells }: State, at: number, policy: Policy): void {
  if (policy.kind === Kind.TokenBucket) {
    const borrow = cells[at + Cell.Early] < policy.stepEarly ? 1 : 0;
    cells[at] += borrow - policy.step;
    cells[at + Cell.Early] += borrow * policy.limit - policy.stepEarly;
    return;
  }
  cells[at + Cell.Used]--;
  if (policy.kind === Kind.SlidingLog) cells[at + Cell.NewestCost]--;
}

/** Sets the numbers of `out` for a key that `takeOne` has just charged, if that is easy. */
export function describeOne(out: Decision, state: State, at: number, policy: Policy): boolean {
  const { cells } = state;
  const { kind, capacity, window } = policy;
  const ahead = cells[at] - state.now;
  let used = cells[at + 1];
  if (kind === Kind.SlidingLog) return false;
  if (kind !== Kind.FixedWindow) {
    const isBucket = kind === Kind.TokenBucket;
    const product = isBucket ? ahead * policy.limit : (ahead - window) * cells[at + Cell.BeforeLast];
    const units = (isBucket ? product - used : product) / window;
    const whole = Math.ceil(units);
    // A large product was rounded, which matters only next to a whole number.
    if (product > MAX_EXACT && Math.abs(whole - units - 0.5) + units * ROUNDING >= 0.5) return false;
    used = isBucket ? whole : used + whole;
  }
  out.allowed = true;
  out.limit = capacity;
  out.remaining = capacity - used;
  out.retryAfterMs = 0;
  out.resetAfterMs = Math.ceil(ahead / 1000);
  out.reason = null;
  out.limitedBy = null;
  return true;
}
