// What a refund needs to know of the time since its charge.
//
// A refund leaves a key as if the charge had been smaller from the start. Had it been, a bucket might have filled up
// since and spilled the difference, or a give-back might have found less to take. So a refund is capped by the lowest
// level that the key's usage has had since the charge.
//
// Permits have rising serial numbers. A key with open permits keeps a stack of low points, each of which says: "the
// permits up to this serial have since seen this level". A low point hides every older one that is no lower, so levels
// rise from old to new, and a permit's cap is the oldest low point at or after its serial.
//
// In a sliding window, what a give-back would not have found comes off the window before, by its weight at that time.
// So a level there has the tick of its give-back, and a refund goes through every low point since its charge.

import { type Allocator, asWords, level, type Offset } from '../algorithms/cells.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { slotOfTick, TICKS } from '../algorithms/sliding-window.js';
import { type HashTable, TableFlag } from './hash-table.js';
import { type Carries, heightsOf } from './heights.js';

/** A key's entry. Entry 0, of the absent key, is always zero. */
export const enum Entry {
  /** The serial of the oldest permit that a refund may still be given for, or 0 if there is none. */
  FirstSerial,
  Cells = 2,
  /** These two are offsets from the entry's first word. */
  Newest = 2,
  /** Twice the open permits, plus 1 if one of them is newer than the newest low point. */
  Open = 3,
}

export const enum Point {
  Serial,
  High,
  Low,
  Cells = 4,
  /** These two are offsets from the point's first word. */
  Older = 6,
  Depth = 7,
  /** In place of a key's newest point, when the pool has no room. Its permits so far have seen an unknown level. */
  Lost = -1,
}

/** The pool's first cells, where point 0 would be. */
export const enum Meta {
  LastSerial,
  /** The last serial before any key's usage fell in another way than by its refill or a refund. */
  DisturbedSerial,
  KeysWithPermits,
  Top,
  Free,
  /** The record whose points are being changed, for `repair`. */
  Changing,
  /** The last serial when `makeRoom` last ran. */
  SweptSerial,
  /** The last serial when a key with open permits was evicted into a bound of its usage. */
  EvictedSerial,
  Cells = 2 * Point.Cells,
}

/** A charge, and how much of it is to be refunded. */
export interface Claim {
  slot: number;
  serial: number;
  amount: number;
  /** What is to come off the count of the sliding window before the charge's. */
  spilled: number;
}

/**
 * A stack this deep is thinned into groups. A sliding window's is deeper, since its levels are spread over several
 * windows, and over time too. It grows only by give-backs.
 */
export const enum Depth {
  Most = 256,
  MostSliding = 1024,
}
/** A group spans at most this over the depth, as a share of the stack's levels: 1% at 256. About a fifth then goes. */
export const GROUP_SPAN: number = 2.56;
/** Permits that are never settled stay open, so their count stops short of overflowing. */
const MAX_OPEN = 1 << 30;

/** A private table that never issues a permit pays nothing for this. */
export class RefundIndex {
  entries: Float64Array = NONE;
  private entryWords: Int32Array = asWords(NONE);
  points: Float64Array;
  private pointWords: Int32Array;
  private readonly maxDepth: number;
  private readonly isBucket: boolean;
  private readonly isSliding: boolean;
  /** Whether a later low point may be the lower, though its `high` is higher. */
  private readonly comparesLows: boolean;

  /** A bucket's level is whole tokens and a part in 1 / `window`. A window's is its slot, and its usage. */
  constructor(
    private readonly table: HashTable & { readonly rate: CompiledRate; readonly slots: Carries },
    algorithmId: AlgorithmId,
    private readonly allocator: Allocator,
  ) {
    this.isBucket = algorithmId === AlgorithmId.TokenBucket;
    this.isSliding = algorithmId === AlgorithmId.SlidingWindow;
    this.comparesLows = this.isSliding || algorithmId === AlgorithmId.SlidingLog;
    this.maxDepth = this.isSliding ? Depth.MostSliding : Depth.Most;
    if (allocator.fixed) this.reserve();
    this.points = allocator.allocate(allocator.fixed ? this.maxCells : Meta.Cells);
    this.pointWords = asWords(this.points);
  }

  /** Notes a permit that has just been charged to the record, and returns its serial. */
  open(at: Offset): number {
    const entry = this.entry(at);
    if (entry >= this.entries.length) this.reserve();
    const { entries, entryWords } = this;
    if (entryWords[2 * entry + Entry.Newest] === Point.Lost) this.restart(at);
    const serial = this.takeSerial();
    if (entries[entry + Entry.FirstSerial] === 0) {
      this.countKeys(1);
      entries[entry + Entry.FirstSerial] = serial;
    }
    entryWords[2 * entry + Entry.Open] = Math.min(entryWords[2 * entry + Entry.Open] + 2, MAX_OPEN) | 1;
    return serial;
  }

  takeSerial(): number {
    return ++this.points[Meta.LastSerial];
  }

  close(at: Offset): void {
    const word = 2 * this.entry(at) + Entry.Open;
    if (this.entryWords[word] < MAX_OPEN) this.entryWords[word] -= 2;
    if (this.entryWords[word] < 2) this.invalidate(at);
  }

  hasPermits(at: Offset): boolean {
    const entry = this.entry(at);
    return entry < this.entries.length && this.entries[entry + Entry.FirstSerial] !== 0;
  }

  isOpen(at: Offset, serial: number): boolean {
    return this.hasPermits(at) && serial >= this.entries[this.entry(at) + Entry.FirstSerial];
  }

  /** Makes the record's earlier charges unrefundable. */
  invalidate(at: Offset): void {
    // This spares a division on every eviction.
    if (this.entries.length === 0 || !this.hasPermits(at)) return;
    const entry = this.entry(at);
    this.points[Meta.Changing] = at;
    for (let point = this.entryWords[2 * entry + Entry.Newest]; point > 0; ) point = this.free(point);
    this.clearEntry(entry);
    this.countKeys(-1);
    this.points[Meta.Changing] = 0;
  }

  /** Notes that the record's usage is given back, is replaced, or now refills at another rate. 0 stands for all. */
  disturb(at: Offset): void {
    const { points } = this;
    const mayHaveBeenEvicted = points[Meta.EvictedSerial] > points[Meta.DisturbedSerial];
    if (at === 0 || mayHaveBeenEvicted || this.hasPermits(at)) points[Meta.DisturbedSerial] = points[Meta.LastSerial];
  }

  /** Before a record is evicted into a bound of its usage. */
  noteEviction(at: Offset): void {
    if (this.entries.length > 0 && this.hasPermits(at)) this.points[Meta.EvictedSerial] = this.points[Meta.LastSerial];
  }

  /** For a permit that its key's record does not know: whether the key's bound has all of its charge that still counts. */
  isInBound(serial: number): boolean {
    return serial <= this.points[Meta.EvictedSerial] && this.isUndisturbed(serial);
  }

  isUndisturbed(serial: number): boolean {
    return serial > this.points[Meta.DisturbedSerial];
  }

  /** Notes that the usage of a record with open permits is at `level`. */
  noteLevel(at: Offset): void {
    const word = 2 * this.entry(at);
    const { entryWords } = this;
    let newest = entryWords[word + Entry.Newest];
    if (newest === Point.Lost) return;
    if (newest !== 0 && (entryWords[word + Entry.Open] & 1) === 0 && this.isBelowLevel(newest)) {
      // A log's hit may since have merged into the newest, and a sliding window's ticks are all of one count.
      if (!this.comparesLows || this.points[newest + Point.Low] <= level.low) return;
    }
    if (this.isFull()) this.makeRoom(at);
    this.points[Meta.Changing] = at;
    newest = this.dropFromLevel(newest);
    const point = this.takePoint();
    const { points, pointWords } = this;
    if (point !== 0) {
      points[point + Point.High] = level.high;
      points[point + Point.Low] = level.low;
      pointWords[2 * point + Point.Older] = newest;
      pointWords[2 * point + Point.Depth] = newest === 0 ? 1 : pointWords[2 * newest + Point.Depth] + 1;
      if (pointWords[2 * point + Point.Depth] >= this.maxDepth) this.thin(at, point);
      newest = point;
    } else if (newest !== 0) {
      this.standFor(newest, level);
    }
    // With no room for a point, the one below stands for it. That is lower, so it errs toward refunding less.
    if (newest !== 0) points[newest + Point.Serial] = points[Meta.LastSerial];
    entryWords[word + Entry.Newest] = newest || Point.Lost;
    entryWords[word + Entry.Open] &= ~1;
    points[Meta.Changing] = 0;
  }

  /** Sets `level` to the lowest that a permit has seen, or its `high` to `Infinity` if no low point was noted since. */
  findCap(at: Offset, serial: number): void {
    const { points, pointWords } = this;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    level.high = point === Point.Lost ? 0 : Number.POSITIVE_INFINITY;
    level.low = 0;
    for (; point > 0 && points[point + Point.Serial] >= serial; point = pointWords[2 * point + Point.Older]) {
      level.high = points[point + Point.High];
      level.low = points[point + Point.Low];
    }
  }

  /** After `findCap`, for a log whose hits up to `slot` have merged, so that their low points are all of one hit. */
  capUpTo(at: Offset, serial: number, slot: number): void {
    const { points, pointWords } = this;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    for (; point > 0 && points[point + Point.Serial] >= serial; point = pointWords[2 * point + Point.Older]) {
      if (points[point + Point.High] <= slot) level.low = Math.min(level.low, points[point + Point.Low]);
    }
  }

  /** Lowers the low points since a permit's charge by `level`, which its refund has taken. */
  noteRefund(at: Offset, serial: number, { window }: { readonly window: number }): void {
    const { points, pointWords } = this;
    let oldest = 0;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    points[Meta.Changing] = at;
    for (; point > 0 && points[point + Point.Serial] >= serial; point = pointWords[2 * point + Point.Older]) {
      oldest = point;
      if (this.isBucket) {
        const borrow = points[point + Point.Low] < level.low ? 1 : 0;
        const high = points[point + Point.High] - level.high - borrow;
        points[point + Point.High] = Math.max(high, 0);
        points[point + Point.Low] = high < 0 ? 0 : points[point + Point.Low] + borrow * window - level.low;
      } else if (points[point + Point.High] <= level.high) {
        points[point + Point.Low] = Math.max(points[point + Point.Low] - level.low, 0);
      }
    }
    if (oldest !== 0) {
      level.high = points[oldest + Point.High];
      level.low = points[oldest + Point.Low];
      pointWords[2 * oldest + Point.Older] = this.dropFromLevel(point);
    }
    points[Meta.Changing] = 0;
  }

  /** Takes a sliding window's claim through the give-backs in its window, as if its charge had been smaller. */
  spill(at: Offset, claim: Claim): void {
    const { points, pointWords } = this;
    let count = 0;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    if (point === Point.Lost) claim.amount = 0;
    for (; point > 0 && points[point + Point.Serial] >= claim.serial; point = pointWords[2 * point + Point.Older])
      trail[count++] = point;
    claim.spilled = 0;
    points[Meta.Changing] = at;
    while (count > 0) {
      point = trail[--count];
      const tick = points[point + Point.High] - claim.slot * TICKS;
      if (tick >= TICKS) break;
      const found = tick < 0 ? 0 : Math.min(claim.amount, points[point + Point.Low]);
      claim.spilled += ((claim.amount - found) / (TICKS - Math.max(tick, 0))) * TICKS;
      claim.amount = found;
      points[point + Point.Low] -= found;
    }
    points[Meta.Changing] = 0;
    claim.spilled = Math.floor(claim.spilled);
  }

  /** Lowers the point that caps a permit to `level`, which a give-back would have reached under a smaller charge. */
  lowerCap(at: Offset, serial: number): void {
    const { points, pointWords } = this;
    let cap = 0;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    for (; point > 0 && points[point + Point.Serial] >= serial; point = pointWords[2 * point + Point.Older])
      cap = point;
    if (cap === 0 || this.isBelowLevel(cap)) return;
    points[Meta.Changing] = at;
    points[cap + Point.High] = level.high;
    points[cap + Point.Low] = level.low;
    pointWords[2 * cap + Point.Older] = this.dropFromLevel(point);
    points[Meta.Changing] = 0;
  }

  /** After a change of the window's length, by which a bucket's parts are counted. */
  changeWindow(at: Offset): void {
    if (!this.isBucket || !this.hasPermits(at)) return;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    for (; point > 0; point = this.pointWords[2 * point + Point.Older]) this.points[point + Point.Low] = 0;
  }

  /** For a calendar's period that moves to the slot `to`. The low points of earlier periods stay below it. */
  moveSlot(at: Offset, from: number, to: number): void {
    if (!this.hasPermits(at)) return;
    const { points } = this;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    for (; point > 0; point = this.pointWords[2 * point + Point.Older]) {
      const high = points[point + Point.High];
      points[point + Point.High] = high === from ? to : Math.min(high, to - 1);
    }
  }

  /**
   * Keeps the count that a sliding window carries over, which is in `level` under a slot that no window has. A refund
   * needs it only after a give-back, and so only a key with low points keeps it.
   */
  noteCarry(at: Offset): void {
    const { entryWords } = this;
    const word = 2 * this.entry(at);
    const newest = entryWords[word + Entry.Newest];
    if (newest <= 0 || this.points[newest + Point.High] >= level.high) return;
    const serial = this.points[newest + Point.Serial];
    entryWords[word + Entry.Open] |= 1;
    this.noteLevel(at);
    this.points[entryWords[word + Entry.Newest] + Point.Serial] = serial;
    // The next low point is on another scale, so none of these can stand for it.
    entryWords[word + Entry.Open] |= 1;
  }

  /** Takes up to `amount` from the count that `noteCarry` kept under `slot`, and returns how much, if it kept one. */
  takeCarried(at: Offset, slot: number, amount: number): number | undefined {
    const { points, pointWords } = this;
    let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
    while (point > 0 && points[point + Point.High] > slot) point = pointWords[2 * point + Point.Older];
    if (point <= 0 || points[point + Point.High] !== slot) return undefined;
    const taken = Math.min(amount, points[point + Point.Low]);
    points[point + Point.Low] -= taken;
    return taken;
  }

  /** Makes the free list anew, after a thread ended while it held the table. The key that it was changing loses its refunds. */
  repair(): void {
    const { table, points, pointWords } = this;
    const held = new Uint8Array(this.maxCells);
    if (points[Meta.Changing] !== 0) {
      // Its permits would otherwise pass for those of an evicted key.
      this.disturb(0);
      this.clearEntry(this.entry(points[Meta.Changing] as Offset));
    }
    points[Meta.Changing] = 0;
    points[Meta.KeysWithPermits] = 0;
    for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
      if (!table.isOccupied(at)) this.clearEntry(this.entry(at));
      if (!this.hasPermits(at)) continue;
      this.countKeys(1);
      let point = this.entryWords[2 * this.entry(at) + Entry.Newest];
      for (; held[point] === 0 && point > 0; point = pointWords[2 * point + Point.Older]) held[point] = 1;
    }
    points[Meta.Free] = 0;
    for (let point: number = Meta.Cells; point < Meta.Cells + points[Meta.Top]; point += Point.Cells) {
      if (held[point] === 0) this.free(point);
    }
  }

  /** For an empty private table. It keeps the serials, since permits may outlive their keys. */
  shrink(): void {
    this.entries = NONE;
    this.entryWords = asWords(NONE);
    this.setPoints(this.points.slice(0, Meta.Cells).fill(0, Meta.KeysWithPermits, Meta.EvictedSerial));
  }

  /** The size of the pool follows the table's `maxKeys`, which a reload may change. */
  private get maxCells(): number {
    const { maxKeys } = this.table;
    const points = Math.min(this.maxDepth * maxKeys, this.allocator.fixed ? 1024 + (maxKeys >> 4) : 65_536 + maxKeys);
    return Meta.Cells + points * Point.Cells;
  }

  private entry(at: Offset): number {
    return ((at / this.table.stride) | 0) * Entry.Cells;
  }

  private clearEntry(entry: number): void {
    this.entries[entry + Entry.FirstSerial] = 0;
    this.entryWords[2 * entry + Entry.Newest] = 0;
    this.entryWords[2 * entry + Entry.Open] = 0;
  }

  /** A bucket with open permits must note its level before each charge, which the fast paths do not. */
  private countKeys(change: 1 | -1): void {
    const { points, table } = this;
    if (!this.isBucket) return;
    points[Meta.KeysWithPermits] += change;
    table.flags = points[Meta.KeysWithPermits] > 0 ? table.flags | TableFlag.Permits : table.flags & ~TableFlag.Permits;
  }

  private isBelowLevel(point: number): boolean {
    const high = this.points[point + Point.High];
    return high < level.high || (high === level.high && this.points[point + Point.Low] < level.low);
  }

  /** Makes a point no higher than a later level that it is to stand for. Only a sliding window's can be higher. */
  private standFor(point: number, later: typeof level): void {
    const { points } = this;
    if (this.isSliding && slotOfTick(points[point + Point.High]) === slotOfTick(later.high))
      points[point + Point.Low] = Math.min(points[point + Point.Low], later.low);
  }

  /** Frees the points from `newest` back that `level` hides, and returns the first that stays. */
  private dropFromLevel(newest: number): number {
    let point = newest;
    while (point > 0 && !this.isBelowLevel(point)) point = this.free(point);
    return point;
  }

  private isFull(): boolean {
    return this.points[Meta.Free] === 0 && Meta.Cells + this.points[Meta.Top] >= this.maxCells;
  }

  /**
   * Permits that are never settled would keep the pool full, so the oldest give up their points, but for those of the
   * record `kept`. It reads every key, and so waits for a quarter as many permits as the pool has points.
   */
  private makeRoom(kept: Offset): void {
    const { table, points, pointWords, entryWords } = this;
    const oldest = points[Meta.LastSerial] - this.maxCells / Point.Cells / 4;
    if (oldest < points[Meta.SweptSerial]) return;
    points[Meta.SweptSerial] = points[Meta.LastSerial];
    for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
      if (at === kept || !this.hasPermits(at)) continue;
      const word = 2 * this.entry(at) + Entry.Newest;
      let point = entryWords[word];
      while (point > 0 && points[point + Point.Serial] >= oldest) point = pointWords[2 * point + Point.Older];
      if (point <= 0) continue;
      points[Meta.Changing] = at;
      for (let older = pointWords[2 * point + Point.Older]; older > 0; older = this.free(older)) {
        this.standFor(older, { high: points[point + Point.High], low: points[point + Point.Low] });
        points[point + Point.High] = points[older + Point.High];
        points[point + Point.Low] = points[older + Point.Low];
      }
      pointWords[2 * point + Point.Older] = 0;
      if (point !== entryWords[word]) continue;
      entryWords[word] = Point.Lost;
      this.free(point);
    }
    points[Meta.Changing] = 0;
  }

  /** Gives a key whose points were lost one of level 0 for its permits so far, so that later ones are exact again. */
  private restart(at: Offset): void {
    if (this.isFull()) this.makeRoom(at);
    if (this.isFull()) return;
    this.points[Meta.Changing] = at;
    this.entryWords[2 * this.entry(at) + Entry.Newest] = 0;
    level.high = 0;
    level.low = 0;
    this.noteLevel(at);
  }

  /** Lets points stand for their newer neighbours. */
  private thin(at: Offset, newest: number): void {
    const { points, pointWords } = this;
    const stack: number[] = [];
    for (let point = newest; point > 0; point = pointWords[2 * point + Point.Older]) stack.push(point);
    const [highs, lows] = [Point.High, Point.Low].map((cell) => stack.map((point) => points[point + cell]));
    const heights = heightsOf(this.table, at, this.table.rate, highs, lows);
    // A refund may have dropped points from the middle, and then only the depths need renewing.
    const range = heights[0] - heights[heights.length - 1];
    const span = stack.length < 0.9 * this.maxDepth ? -1 : (range * GROUP_SPAN) / this.maxDepth;
    const kept = [0];
    for (const [i, point] of stack.entries()) points[point + Point.Low] = lows[i];
    for (let i = 1; i < stack.length; i++) {
      if (i + 1 < stack.length && heights[kept[kept.length - 1]] - heights[i + 1] <= span) {
        points[stack[i + 1] + Point.Serial] = points[stack[i] + Point.Serial];
        this.standFor(stack[i + 1], { high: highs[i], low: points[stack[i] + Point.Low] });
        this.free(stack[i]);
      } else {
        kept.push(i);
      }
    }
    for (const [place, i] of kept.entries()) {
      pointWords[2 * stack[i] + Point.Older] = stack[kept[place + 1]] ?? 0;
      pointWords[2 * stack[i] + Point.Depth] = kept.length - place;
    }
  }

  /** 0 when the pool is full. */
  private takePoint(): number {
    const free = this.points[Meta.Free] | 0;
    if (free !== 0) {
      this.points[Meta.Free] = this.pointWords[2 * free + Point.Older];
      return free;
    }
    const point = (Meta.Cells + this.points[Meta.Top]) | 0;
    if (point >= this.maxCells) return 0;
    if (point === this.points.length) {
      const larger = this.allocator.allocate(Math.min(8 * point, this.maxCells));
      asWords(larger).set(this.pointWords);
      this.setPoints(larger);
    }
    this.points[Meta.Top] += Point.Cells;
    return point;
  }

  /** Returns the next older point. */
  private free(point: number): number {
    const older = this.pointWords[2 * point + Point.Older];
    this.pointWords[2 * point + Point.Older] = this.points[Meta.Free];
    this.points[Meta.Free] = point;
    return older;
  }

  private setPoints(points: Float64Array): void {
    this.points = points;
    this.pointWords = asWords(points);
  }

  private reserve(): void {
    this.entries = this.allocator.allocate((this.table.capacity + 1) * Entry.Cells);
    const words = asWords(this.entries);
    words.set(this.entryWords);
    this.entryWords = words;
  }
}

const NONE: Float64Array = /* @__PURE__ */ new Float64Array(0);
/** The points since a charge, for reading them oldest first. */
const trail: Int32Array = /* @__PURE__ */ new Int32Array(Depth.MostSliding);
