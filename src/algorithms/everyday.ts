// The everyday case of all four algorithms: one unit, a window that is already open, numbers that are small.
// Each function gives up on anything else, and otherwise does just what its counterpart in dispatch.ts does.
// They make no calls and stay under V8's inlining limit of 460 bytes, because at this size a call is a fifth of the cost.
import type { Decision } from '../core/decision.js';
import { Kind, type Policy } from './policy.js';
import { Cell, type State } from './state.js';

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

/** Sets the numbers of `out` for a key that `takeOne` has just charged, if that is easy. */
export function describeOne(out: Decision, state: State, at: number, policy: Policy): boolean {
  const { cells } = state;
  const { kind, capacity, window } = policy;
  const ahead = cells[at] - state.now;
  let used = cells[at + 1];
  if (kind !== Kind.FixedWindow) {
    if (kind === Kind.SlidingLog) return false;
    const isBucket = kind === Kind.TokenBucket;
    const product = isBucket ? ahead * policy.limit : (ahead - window) * cells[at + Cell.BeforeLast];
    if (product > Number.MAX_SAFE_INTEGER) return false;
    used = isBucket ? Math.ceil((product - used) / window) : used + Math.ceil(product / window);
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
