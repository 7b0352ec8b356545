import type { Calendar } from '../core/calendar.js';
import type { Decision } from '../core/decision.js';
import { Schedule } from './calendar-window.js';
import { type AlgorithmState, Cell, type Offset, result } from './cells.js';
import { measure } from './dispatch.js';
import { AlgorithmId, type CompiledRate } from './rate.js';
import { expire } from './sliding-log.js';

const enum Exact {
  Max = 9_007_199_254_740_991,
}

/** More than the relative error of three roundings. */
const ROUNDING = 2 ** -50;

/** The limit by which each token bucket refills, at a quarter of its offset. See table/key-limits.ts. */
export interface BucketLimits {
  readonly limits: Float64Array;
}

/** A clock reading that several calls reuse. */
export interface CachedTime {
  /** How many more calls may use it. */
  reusesLeft: number;
  /** The reading, rounded down to a millisecond, and in whole minutes. */
  readonly millisecond: number;
  readonly minute: number;
  /** The record that each call has charged, at its `reusesLeft`. */
  readonly charged: Int32Array;
}

/**
 * The commonest call, for all four algorithms: a cost of 1, on a cached clock reading, for a key that is far from its
 * limit. `tryCharge` declines anything else. Where it does charge, it writes just what `admit` in dispatch.ts would.
 *
 * Here a function call is a tenth of the whole cost. So each method stays under V8's inlining limit of 460 bytes. They
 * are methods because V8 knows those by the object's class, but must check that an imported function is unchanged.
 */
export class UnitFastPath {
  private readonly time: CachedTime;
  /** Set once views charge the same buckets. Only those whose entry is `keyLimit` refill by this rate. */
  private readonly keyLimits: BucketLimits | undefined;
  private readonly keyLimit: number = Number.NaN;
  private readonly rate: CompiledRate;
  private readonly charged: Int32Array;
  // These copy the rate's fields, which saves a load on each use.
  private readonly algorithmId: AlgorithmId;
  private readonly limit: number = Number.NaN;
  private readonly window: number = Number.NaN;
  private readonly step: number = Number.NaN;
  private readonly stepRemainder: number = Number.NaN;
  private readonly capacity: number = Number.NaN;
  /** Where `tryCharge` stops: the most units in use, or for a token bucket the longest time until it is full. */
  private readonly ceiling: number = Number.NaN;
  /** `tryCharge` declines a key whose first cell is no further ahead than this, since its window may be over. */
  private readonly lead: number = Number.NaN;
  /** A count of units that came from a rounded product is right if its fraction is this close to one half. */
  private readonly safeFraction: number = Number.NaN;
  /** For `undo`: when a log's newest entry expired before the last `tryCharge`. */
  private previousResetAt: number = Number.NaN;

  /**
   * `tryCharge` stops at the capacity of `cappedRate`. With a `margin`, it takes only keys for which a charge at any time
   * in that many microseconds would be the same. A sliding log's rate must merge hits by the millisecond.
   */
  constructor(
    rate: CompiledRate,
    cappedRate: CompiledRate,
    time: CachedTime,
    keyLimits?: BucketLimits,
    keyLimit: number = 0,
    margin: number = 0,
  ) {
    this.keyLimits = keyLimits;
    this.keyLimit = keyLimit;
    this.time = time;
    this.charged = time.charged;
    this.rate = rate;
    this.algorithmId = rate.algorithmId;
    this.limit = rate.limit;
    this.window = rate.window;
    this.step = rate.step;
    this.stepRemainder = rate.stepRemainder;
    this.capacity = rate.capacity;
    this.ceiling = rate.algorithmId === AlgorithmId.TokenBucket ? cappedRate.fill : cappedRate.capacity;
    const needsLead = margin > 0 || rate.algorithmId !== AlgorithmId.TokenBucket;
    const fade = rate.algorithmId === AlgorithmId.SlidingWindow ? rate.window : 0;
    this.lead = needsLead ? fade + margin : Number.NEGATIVE_INFINITY;
    this.safeFraction = 0.5 - rate.capacity * ROUNDING;
  }

  /**
   * Charges one unit and uses the cached reading once, or returns false and changes nothing.
   *
   * Callers do not test for a cached reading first: V8 will not inline a call that was rare before caching began.
   */
  tryCharge(state: AlgorithmState, at: Offset): boolean {
    const { time } = this;
    if (at === 0 || time.reusesLeft <= 0) return false;
    const { cells, now } = state;
    const { algorithmId, ceiling } = this;
    // `| 0` spares a check for overflow.
    const next = (at + 1) | 0;
    let resetAt = cells[at];
    if (resetAt - now <= this.lead) return false;
    // The second cell is a bucket's `Remainder`, or a window's `Used` or `Latest`.
    let count = cells[next];
    if (algorithmId === AlgorithmId.TokenBucket) {
      const { keyLimits } = this;
      if (keyLimits !== undefined && keyLimits.limits[at >> 2] !== this.keyLimit) return false;
      if (resetAt <= now) {
        resetAt = now;
        count = 0;
      }
      resetAt += this.step;
      count += this.stepRemainder;
      if (count >= this.limit) {
        count -= this.limit;
        resetAt--;
      }
      if (resetAt - now >= ceiling) return false;
    } else if (++count > ceiling) {
      return false;
    } else if (algorithmId === AlgorithmId.SlidingWindow) {
      if (count + cells[at + Cell.Previous] > ceiling) return false;
    } else if (algorithmId === AlgorithmId.Calendar) {
      if (this.tryPeriod(state, at) === false) return false;
    } else if (algorithmId === AlgorithmId.SlidingLog) {
      if (this.tryNewestHit(state, at) === false) return false;
      resetAt = cells[at];
    }
    cells[at] = resetAt;
    cells[next] = count;
    this.charged[time.reusesLeft--] = at;
    return true;
  }

  /** Whether a record is far enough from recovering for `tryCharge`. */
  suits({ cells, now }: AlgorithmState, at: Offset): boolean {
    return cells[at] - now > this.lead;
  }

  private tryPeriod({ cells, words }: AlgorithmState, at: Offset): boolean {
    if (cells[at] !== (this.rate.calendar as Calendar).end || words[2 * at + Schedule.Due] === 0) return false;
    words[2 * at + Schedule.LastCharge] = this.time.minute;
    return true;
  }

  private tryNewestHit({ cells, now }: AlgorithmState, at: Offset): boolean {
    if (cells[at] - this.window < this.time.millisecond) return false;
    this.previousResetAt = cells[at];
    cells[at + Cell.NewestCost]++;
    // Another thread may have charged it on a later reading.
    if (cells[at] < now + this.window) cells[at] = now + this.window;
    return true;
  }

  /** Takes back the unit that `tryCharge` has just charged. */
  undo({ cells }: AlgorithmState, at: Offset): void {
    this.time.reusesLeft++;
    if (this.algorithmId === AlgorithmId.TokenBucket) {
      const borrow = cells[at + Cell.Remainder] < this.stepRemainder ? 1 : 0;
      cells[at] += borrow - this.step;
      cells[at + Cell.Remainder] += borrow * this.limit - this.stepRemainder;
      return;
    }
    cells[at + Cell.Used]--;
    if (this.algorithmId !== AlgorithmId.SlidingLog) return;
    cells[at + Cell.NewestCost]--;
    cells[at] = this.previousResetAt;
  }

  /** Fills `out` for a key that has just been charged, at any cost, and is within its capacity. */
  describe(out: Decision, state: AlgorithmState, at: Offset): void {
    const { algorithmId, capacity, window } = this;
    if (algorithmId === AlgorithmId.SlidingLog) expire(state, at);
    const { cells } = state;
    const resetIn = cells[at] - state.now;
    let used = cells[(at + 1) | 0];
    if (algorithmId === AlgorithmId.TokenBucket || algorithmId === AlgorithmId.SlidingWindow) {
      let product: number;
      let units: number;
      if (algorithmId === AlgorithmId.TokenBucket) {
        product = resetIn * this.limit;
        units = (product - used) / window;
        used = 0;
      } else {
        product = (resetIn - window) * cells[at + Cell.Previous];
        units = product / window;
      }
      const whole = Math.ceil(units);
      used += whole;
      // A large product was rounded, which matters only next to a whole number.
      if (product > Exact.Max && Math.abs(whole - units - 0.5) >= this.safeFraction) {
        measure(state, at, this.rate);
        used = result.used;
      }
    }
    out.allowed = true;
    out.limit = capacity;
    out.remaining = capacity - used;
    out.retryAfterMs = 0;
    out.resetAfterMs = Math.ceil(resetIn / 1000);
    out.reason = null;
    out.limitedBy = null;
  }
}
