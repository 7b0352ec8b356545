// A sliding log's bound, as a staircase in 53 bits. With one step, every hit would count for as long as the newest.
//
// The amount is cut into groups of equal size, oldest first, and each lasts until the first tick after its last hit.
// Ticks are counted from the epoch and sizes are powers of two, so a log that is evicted over and over is rounded once.
// A group that ends some ticks before the bound does has one bit, at that number of ticks plus the number of groups that
// may follow it. So the bits fall as the groups go on, and leaving the low ones out only makes groups last longer.
//
// A key that paces its calls to a small limit needs each hit gone by the very call that replaces it, and any rounding
// would cost it a call in each window. So its hits are rounded to its own beats instead, counted back from the newest.
// Its low bits mark rests, the beats that have no hit, so leaving them out also only makes hits last longer.

import { type AlgorithmState, Cell, type Offset } from '../algorithms/cells.js';
import { firstReaching, NodeCell, search } from '../algorithms/log-pool.js';
import { ListEnd, moved, moveToPool } from '../algorithms/sliding-log.js';
import type { Bound } from './evicted-usage.js';

const enum Steps {
  /** The last group has no bit, since it ends with the bound. Twice as many as ticks, so a tick holds a group or more. */
  Groups = 36,
  TicksPerWindow = 18,
  /** Steps are worked on as two integers, and the low one has this many bits. */
  LowBits = 24,
  LowRange = 1 << LowBits,
}

/** The high integer of a paced staircase: its beats in a window, its hits, and these. */
const enum Pace {
  /** Above this many, ticks serve as well. */
  MostBeats = 63,
  Mask = MostBeats,
  HitsShift = 6,
  /** Where the window does not divide evenly, the phase says which gaps are the longer ones. */
  PhaseShift = 12,
  /** Beats are whole milliseconds apart, as under a clock that has no finer readings. */
  InMs = 1 << 18,
  /** This is above the bit of any group. */
  Flag = 1 << 28,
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
  readonly ends: Float64Array = new Float64Array(Pace.MostBeats);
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
    let high = (usage.extra / Steps.LowRange) | 0;
    let low = (usage.extra - high * Steps.LowRange) | 0;
    if ((high & Pace.Flag) !== 0) {
      this.unpackPace(high, low, timing);
      return;
    }
    for (let group = 1; (high | low) !== 0 && group < Steps.Groups; group++) {
      const bit = 31 - Math.clz32(high || low) + (high === 0 ? 0 : Steps.LowBits);
      if (high === 0) low ^= 1 << bit;
      else high ^= 1 << (bit - Steps.LowBits);
      const end = (this.lastTick - (bit - (Steps.Groups - 2 - group))) * this.tick;
      if (end >= this.until || this.amount <= (this.count + 1) * this.size) return;
      if (end <= timing.now) this.amount -= this.size;
      else this.ends[this.count++] = end;
    }
  }

  private unpackPace(pace: number, rests: number, { now, rate }: Timing): void {
    const beats = pace & Pace.Mask || 1;
    const hits = (pace >> Pace.HitsShift) & Pace.Mask;
    const phase = (pace >> Pace.PhaseShift) & Pace.Mask;
    const unit = (pace & Pace.InMs) === 0 ? 1 : 1000;
    this.size = Math.floor(this.amount / hits);
    let oldest = 0;
    for (let hit = 1; hit < hits; ) if (!isRest(rests, ++oldest)) hit++;
    for (let beat = oldest; beat > 0; beat--) {
      if (isRest(rests, beat)) continue;
      const end = this.until - Math.floor(((beat * rate.window) / unit + phase) / beats) * unit;
      if (end <= now) this.amount -= this.size;
      else this.ends[this.count++] = end;
    }
  }

  /** Sets a bound's steps. */
  pack(usage: Bound): void {
    let high = 0;
    let low = 0;
    for (let group = 1; group <= this.count; group++) {
      const ticks = Math.min(this.lastTick - Math.ceil(this.ends[group - 1] / this.tick), Steps.TicksPerWindow) | 0;
      if (ticks <= 0) break;
      const bit = ticks + Steps.Groups - 2 - group;
      if (bit < Steps.LowBits) low |= 1 << bit;
      else high |= 1 << (bit - Steps.LowBits);
    }
    usage.extra = high * Steps.LowRange + low;
  }

  /** Sets `ends` from a log that has entries. */
  measure({ cells, words, pool }: AlgorithmState, at: Offset): void {
    const groups = Math.min(Math.floor((this.amount - cells[at + Cell.NewestCost]) / this.size), this.ends.length) | 0;
    while (this.count < groups) {
      search.cost = (this.count + 1) * this.size;
      const entry = firstReaching(pool, words[2 * at + ListEnd.Head]);
      const node = pool.page(entry).cells;
      const offset = pool.offset(entry);
      // One entry may be the end of several groups.
      let spare = node[offset + NodeCell.Cost] - search.cost;
      do {
        this.ends[this.count++] = node[offset + NodeCell.Expires];
        spare -= this.size;
      } while (spare >= 0 && this.count < groups);
    }
  }

  /** Sets a bound's steps by the pace of two hits, the `back`th before the newest and the next. False if the rest are off it. */
  packPace(usage: Bound, back: number, { rate: { window } }: Timing): boolean {
    const { ends, count, until, tick } = this;
    if (back > count) return false;
    const gap = (back === 1 ? until : ends[count - back + 1]) - ends[count - back];
    const unit = Number.isInteger(gap / 1000) ? 1000 : 1;
    const beats = Math.ceil(window / (gap + unit));
    if (beats > Pace.MostBeats || count >= beats || beats * gap > window + tick) return false;
    let phase = (beats - 1) | 0;
    let rests = 0;
    for (let group = count - 1, last = 0; group >= 0; group--) {
      const age = until - ends[group];
      // This is the last beat that the hit's end is not after, and the latest phase at which that is so.
      const reach = (Math.floor(age / unit) + 1) * beats - 1;
      const beat = Math.min(Math.floor((reach * unit) / window), beats - 1, Math.max(last, Steps.LowBits) + 1) | 0;
      phase = Math.min(phase, Math.floor(reach - (beat * window) / unit)) | 0;
      // Only a key that is at its limit gains by having a hit moved far.
      if (beat <= last || (count + 1 < beats && age * beats - beat * window > tick)) return false;
      if (last < Steps.LowBits) rests |= (1 << (beat - 1)) - (1 << last);
      last = beat;
    }
    const high =
      Pace.Flag | (unit === 1 ? 0 : Pace.InMs) | (phase << Pace.PhaseShift) | ((count + 1) << Pace.HitsShift);
    usage.extra = (high | beats) * Steps.LowRange + rests;
    return true;
  }

  /** Makes each group of `cover` last until this has fallen as low as `cover` then does. False if all did already. */
  raise(cover: Staircase): boolean {
    let isRaised = false;
    for (let group = 1; group <= cover.count; group++) {
      const groups = Math.ceil((this.amount - (cover.amount - group * cover.size)) / this.size) | 0;
      if (groups <= 0) continue;
      const end = groups > this.count ? this.until : this.ends[groups - 1];
      if (end <= cover.ends[group - 1]) continue;
      cover.ends[group - 1] = end;
      isRaised = true;
    }
    return isRaised;
  }
}

function isRest(rests: number, beat: number): boolean {
  return beat <= Steps.LowBits && ((rests >> (beat - 1)) & 1) === 1;
}

const first: Staircase = /* @__PURE__ */ new Staircase();
const second: Staircase = /* @__PURE__ */ new Staircase();
const cover: Staircase = /* @__PURE__ */ new Staircase();

/** Gives steps to a bound that has a log's total and end. */
export function findSteps(state: AlgorithmState, at: Offset, usage: Bound, timing: Timing): void {
  usage.extra = 0;
  if (state.words[2 * at + ListEnd.Head] === 0) return;
  cover.start(usage, timing);
  const hits = usage.amount / state.cells[at + Cell.NewestCost];
  // A pace takes an entry for each hit. Many unit costs do without it, since no group's end cuts one of them in two.
  if (hits <= (hits === usage.amount ? Steps.Groups : Pace.MostBeats) && Number.isInteger(hits)) {
    cover.size = usage.amount / hits;
    cover.measure(state, at);
    // The newest gap may hold refused calls.
    if (cover.packPace(usage, 1, timing) || cover.packPace(usage, 2, timing)) return;
    // With unit costs, the ends are already those of the groups.
    if (cover.size !== 1) cover.start(usage, timing);
  }
  cover.measure(state, at);
  cover.pack(usage);
}

/** Raises `into` so that it covers `other` too, at every moment from now on. */
export function mergeSteps(into: Bound, other: Bound, timing: Timing): void {
  first.unpack(into, timing);
  second.unpack(other, timing);
  // A key's new bound mostly covers its old one, and is then kept as it is, with its pace.
  if (second.amount >= first.amount && second.until >= first.until && !first.raise(second)) {
    into.amount = other.amount;
    into.until = other.until;
    into.extra = other.extra;
    return;
  }
  into.amount = Math.max(first.amount, second.amount);
  into.until = Math.max(first.until, second.until);
  cover.start(into, timing);
  while ((cover.count + 1) * cover.size < cover.amount && cover.count < Steps.Groups - 1) cover.ends[cover.count++] = 0;
  first.raise(cover);
  second.raise(cover);
  cover.pack(into);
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
