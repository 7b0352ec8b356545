// A sliding log's bound, as a staircase in 24 bits. With one step, every hit would count for as long as the newest.
//
// The amount is cut into groups of equal size, oldest first, and each lasts until the first tick after its last hit.
// Ticks are counted from the epoch and sizes are powers of two, so a log that is evicted over and over is rounded once.
// A group that ends some ticks before the bound does has one bit, at that number of ticks plus the number of groups that
// may follow it. So the bits fall as the groups go on, and leaving the low ones out only makes groups last longer.

import { type AlgorithmState, Cell, type Offset } from '../algorithms/cells.js';
import { firstReaching, NodeCell, search } from '../algorithms/log-pool.js';
import { ListEnd, moved, moveToPool } from '../algorithms/sliding-log.js';
import type { Bound } from './evicted-usage.js';

const enum Steps {
  /** The last group has no bit, since it ends with the bound. */
  Groups = 13,
  TicksPerWindow = 13,
}

/** What the steps of all a table's bounds are measured by. */
interface Timing {
  readonly now: number;
  readonly rate: { readonly window: number };
}

/** A bound's steps, unpacked. Doubles are passed in fields, because V8 would allocate them as arguments. */
class Staircase {
  amount: number = Number.NaN;
  until: number = Number.NaN;
  size: number = Number.NaN;
  /** When each of the first `count` groups ends. */
  readonly ends: Float64Array = new Float64Array(Steps.Groups);
  count: number = 0;
  /** The length of a tick, and the number of the first one at or after `until`. */
  tick: number = Number.NaN;
  lastTick: number = Number.NaN;

  /** Takes a bound's amount and end, with no steps. */
  start({ amount, until }: Bound, { rate }: Timing): void {
    this.amount = amount;
    this.until = until;
    this.size = 1;
    while (this.size * Steps.Groups < amount && this.size < Number.MAX_SAFE_INTEGER) this.size *= 2;
    this.tick = Math.ceil(rate.window / Steps.TicksPerWindow);
    this.lastTick = Math.ceil(until / this.tick);
    this.count = 0;
  }

  /** Leaves out the groups that have ended, and those that a damaged file may have beyond the amount. */
  unpack(usage: Bound, timing: Timing): void {
    this.start(usage, timing);
    let bits = usage.extra | 0;
    for (let group = 1; bits !== 0 && group < Steps.Groups && this.amount > (this.count + 1) * this.size; group++) {
      const bit = 31 - Math.clz32(bits);
      bits ^= 1 << bit;
      const end = (this.lastTick - (bit - (Steps.Groups - 2 - group))) * this.tick;
      if (end >= this.until) return;
      if (end <= timing.now) this.amount -= this.size;
      else this.ends[this.count++] = end;
    }
  }

  pack(): number {
    let bits = 0;
    for (let group = 1; group <= this.count; group++) {
      const ticks = Math.min(this.lastTick - Math.ceil(this.ends[group - 1] / this.tick), Steps.TicksPerWindow) | 0;
      if (ticks <= 0) break;
      bits |= 1 << (ticks + Steps.Groups - 2 - group);
    }
    return bits;
  }

  /** Makes each group of `cover` last until this has fallen as low as `cover` then does. */
  raise(cover: Staircase): void {
    for (let group = 1; group <= cover.count; group++) {
      const groups = Math.ceil((this.amount - (cover.amount - group * cover.size)) / this.size) | 0;
      if (groups <= 0) continue;
      cover.ends[group - 1] = Math.max(cover.ends[group - 1], groups > this.count ? this.until : this.ends[groups - 1]);
    }
  }
}

const first: Staircase = /* @__PURE__ */ new Staircase();
const second: Staircase = /* @__PURE__ */ new Staircase();
const cover: Staircase = /* @__PURE__ */ new Staircase();

/** Gives steps to a bound that has a log's total and end. */
export function findSteps({ cells, words, pool }: AlgorithmState, at: Offset, usage: Bound, timing: Timing): void {
  const oldest = words[2 * at + ListEnd.Head];
  usage.extra = 0;
  if (oldest === 0) return;
  cover.start(usage, timing);
  const inEntries = usage.amount - cells[at + Cell.NewestCost];
  while ((cover.count + 1) * cover.size <= inEntries && cover.count < Steps.Groups - 1) {
    search.cost = (cover.count + 1) * cover.size;
    const entry = firstReaching(pool, oldest);
    cover.ends[cover.count] = pool.page(entry).cells[pool.offset(entry) + NodeCell.Expires];
    if (cover.ends[cover.count++] > (cover.lastTick - 1) * cover.tick) break;
  }
  usage.extra = cover.pack();
}

/** Raises `into` so that it covers `other` too, at every moment from now on. */
export function mergeSteps(into: Bound, other: Bound, timing: Timing): void {
  first.unpack(into, timing);
  second.unpack(other, timing);
  into.amount = Math.max(first.amount, second.amount);
  into.until = Math.max(first.until, second.until);
  cover.start(into, timing);
  while ((cover.count + 1) * cover.size < cover.amount && cover.count < Steps.Groups - 1) cover.ends[cover.count++] = 0;
  first.raise(cover);
  second.raise(cover);
  into.extra = cover.pack();
}

/** For a log that has a bound's whole amount as its only hit: moves each group to an entry, while the pool has room. */
export function splitIntoSteps(state: AlgorithmState, at: Offset, usage: Bound, timing: Timing): void {
  if (usage.extra === 0) return;
  const { cells } = state;
  first.unpack(usage, timing);
  cells[at + Cell.NewestCost] = first.amount;
  cells[at + Cell.Used] = first.amount;
  const { ends, count } = first;
  for (let from = 0, to = 1; from < count && ends[from] < cells[at]; from = to++) {
    while (to < count && ends[to] === ends[from]) to++;
    moved.expires = ends[from];
    moved.cost = (to - from) * first.size;
    moveToPool(state, at);
  }
}
