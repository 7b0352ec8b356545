// An upper bound of every evicted key's usage, in 32 bytes for each place of the table. A key that is not in the table
// starts from its bound, so eviction forgives nothing.
//
// Keys are spread over blocks. A block has seven slots, each for one key, known by a short tag, and a floor that stands
// for all its other keys. When an eighth key comes, the lightest of the eight is merged into the floor. Merging only
// ever raises a bound, so keys that share a tag, and a process that is killed half way, err toward refusing.

import { type Allocator, asWords, Debt, type Offset } from '../algorithms/cells.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { TableCount } from '../core/stats.js';
import { type HashTable, Word } from './hash-table.js';
import { mergeSteps } from './log-steps.js';

/** A key's usage in short form: at most `amount`, until the time `until`. */
export class Bound {
  until: number = Number.NaN;
  amount: number = Number.NaN;
  /**
   * For a bucket, the limit by which it refills, or 0 for the limiter's own. For a sliding window, the count of the
   * window before. For a calendar, the hours by which its period is due after `until`. For a log, its steps.
   */
  extra: number = Number.NaN;
}

/** What `add` is to keep. */
export const bound: Bound = /* @__PURE__ */ new Bound();
const stored: Bound = /* @__PURE__ */ new Bound();
const merging: Bound = /* @__PURE__ */ new Bound();

/** One float, and its bits. */
const float: Float32Array = /* @__PURE__ */ new Float32Array(1);
const floatBits: Int32Array = /* @__PURE__ */ new Int32Array(float.buffer);

export const enum Found {
  Nothing,
  /** The bound of all keys of the block that have no slot. */
  Floor,
  OwnSlot,
}

/** A slot is `until` as a double, `amount` as a float, and a word with the tag and `extra`. The floor is a block's first. */
const enum Slot {
  Cells = 2,
  AmountWord = 2,
  TagWord = 3,
  BlockCells = 16,
  PlacesPerBlock = 4,
  WeightMask = 0x7fffffff - (BlockCells - 1),
}

/**
 * A log's steps need more bits than the tag's word has. Their lowest take the place of the amount's, and their highest
 * have a word for each slot after the blocks. One more place for each block pays for those.
 */
const enum LogSteps {
  LowBits = 8,
  LowMask = (1 << LowBits) - 1,
  HighUnit = 1 << 24,
  HighCellsPerBlock = 4,
}

const MAX_CREDIT = 64;
const HOUR = 3_600_000_000;

export class EvictedUsage {
  readonly blocks: number;
  /** The places of a table that the blocks are enough for. */
  readonly places: number;
  /** How many records eviction may look at in vain for one whose bound has room. Each key that comes back earns one. */
  credit: number = 0;
  private cells: Float64Array = NONE;
  private floats: Float32Array = new Float32Array(0);
  private words: Int32Array = new Int32Array(0);
  private highSteps: Int32Array = new Int32Array(0);
  /** Where an algorithm has no use for `extra`, the tag takes its bits too. */
  private readonly tagMask: number;
  private tag: number = 0;
  /** Never read. It keeps the compiler from dropping the loads of `prefetch`. */
  prefetched: number = 0;

  /** `places` is the table's even share of the keys, if it is one of several `shards`. */
  constructor(
    private readonly table: HashTable & { readonly counts: Float64Array; readonly rate: CompiledRate },
    private readonly algorithmId: AlgorithmId,
    places: number,
    private readonly shards: number,
    private readonly allocator: Allocator,
  ) {
    const perBlock = Slot.PlacesPerBlock + (algorithmId === AlgorithmId.SlidingLog ? 1 : 0);
    this.blocks = Math.ceil(places / perBlock);
    this.places = this.blocks * perBlock;
    this.tagMask = algorithmId === AlgorithmId.FixedWindow ? -1 : -1 << 16;
    if (allocator.fixed) this.reserve();
  }

  /** Whether some key may have a bound. */
  get isInUse(): boolean {
    return this.table.counts[TableCount.EvictedUntil] > this.table.now;
  }

  /** Loads the block of the key in the table's `fingerprint`, so that its cache misses overlap those of the key's search. */
  prefetch(): void {
    const { words } = this;
    if (words.length === 0) return;
    const first = 2 * this.floorOf(this.table.fingerprint.hash);
    // The block need not start on a cache line, and so may lie on three.
    this.prefetched = (words[first] ^ words[first + Slot.BlockCells] ^ words[first + 2 * Slot.BlockCells - 1]) & 1;
  }

  /** Sets `into` for the key in the table's `fingerprint`. */
  find(into: Bound): Found {
    const { w0, w1, w2, w3, hash, hasher } = this.table.fingerprint;
    this.tag = hasher.of(w1, w2, w3, w0) & this.tagMask;
    return this.findIn(this.floorOf(hash), into);
  }

  /** Whether the key of a record has a bound. */
  covers(at: Offset): boolean {
    return this.findIn(this.selectRecord(at), stored) !== Found.Nothing;
  }

  /** Whether a record's key has a bound above its usage. A call that was settled for less than it asked leaves none. */
  exceeds(at: Offset, { used }: { readonly used: number }): boolean {
    if (!this.covers(at)) return false;
    // A bucket's amount is that of when it was evicted, and has worn off since.
    return this.algorithmId === AlgorithmId.TokenBucket ? stored.until > this.table.cells[at] : stored.amount > used;
  }

  /** Whether a record's bound would get a slot, and push no other into the floor. */
  hasRoomFor(at: Offset): boolean {
    const floor = this.selectRecord(at);
    return this.slotIn(floor) !== 0 || !this.read(this.lightestIn(floor), stored);
  }

  /** Keeps `bound` for the key of a record. */
  add(at: Offset): void {
    if (this.cells.length === 0) this.reserve();
    this.addTo(this.selectRecord(at));
  }

  /** Keeps `bound` for the key for which `find` has just given a floor. */
  addOverFloor(): void {
    this.addWithoutSlot(this.floorOf(this.table.fingerprint.hash));
  }

  /** Makes the bounds hold under a new rate. Doing so twice only raises them further. */
  convert(from: CompiledRate, to: CompiledRate): void {
    if (!this.isInUse || this.algorithmId === AlgorithmId.Calendar) return;
    const isBucket = this.algorithmId === AlgorithmId.TokenBucket;
    if (!isBucket && from.window === to.window) return;
    const { now } = this.table;
    const slower = Math.max(1, to.window / from.window, (to.window / from.window) * (from.limit / to.limit));
    const isAligned = this.algorithmId !== AlgorithmId.SlidingLog && !to.firstHit;
    const windows = this.algorithmId === AlgorithmId.SlidingWindow ? 2 : 1;
    for (let slot = 0; slot < this.cells.length; slot += Slot.Cells) {
      if (!this.read(slot, stored)) continue;
      if (isBucket) {
        stored.until = now + Math.ceil((stored.until - now) * slower);
      } else {
        stored.until = (isAligned ? Math.floor(now / to.window) * to.window : now) + windows * to.window;
        if (windows === 2) stored.amount += stored.extra;
        stored.extra = 0;
      }
      this.tag = this.words[2 * slot + Slot.TagWord] & this.tagMask;
      this.write(slot, stored);
    }
  }

  /** Before the window of a table of logs changes, since steps are measured by it. */
  dropSteps(): void {
    for (let slot = 0; slot < this.cells.length; slot += Slot.Cells) this.dropStepsOf(slot);
  }

  /** For a calendar whose time has been set back. */
  moveEnds(endOf: (until: number) => number): void {
    const { cells } = this;
    for (let slot = 0; slot < cells.length; slot += Slot.Cells) {
      if (cells[slot] <= Debt.MaxTime) cells[slot] = endOf(cells[slot]);
    }
  }

  /** Merges one of another table's blocks into one of this table's. */
  copyBlock(from: EvictedUsage, fromBlock: number, block: number): void {
    const first = fromBlock * Slot.BlockCells;
    const floor = block * Slot.BlockCells;
    for (let slot = first; slot < first + Slot.BlockCells; slot += Slot.Cells) {
      if (!from.read(slot, bound) || !Number.isSafeInteger(bound.until) || !(bound.amount >= 0)) continue;
      this.tag = from.words[2 * slot + Slot.TagWord] & this.tagMask;
      if (slot === first) this.raiseBlock(floor);
      else this.addTo(floor);
    }
  }

  /** Gives back a private table's memory once every bound has worn off. */
  shrink(): void {
    if (this.isInUse) return;
    this.credit = 0;
    this.setCells(NONE);
  }

  private floorOf(hash: number): number {
    // The hash's first bits have picked the shard, so blocks lie in the order of hashes over all shards.
    const place = (Math.imul(hash, this.shards) >>> 0) * 2 ** -32;
    return ((place * this.blocks) | 0) * Slot.BlockCells;
  }

  /** Sets `tag` for a record's key, and returns its block's floor. */
  private selectRecord(at: Offset): number {
    const { words, fingerprint } = this.table;
    const w0 = words[2 * at + Word.W0];
    const w1 = words[2 * at + Word.W1];
    const w2 = words[2 * at + Word.W2];
    const w3 = words[2 * at + Word.W3];
    this.tag = fingerprint.hasher.of(w1, w2, w3, w0) & this.tagMask;
    return this.floorOf(fingerprint.hasher.of(w0, w1, w2, w3));
  }

  private findIn(floor: number, into: Bound): Found {
    const own = this.slotIn(floor);
    if (own === 0) return this.read(floor, into) ? Found.Floor : Found.Nothing;
    if (this.credit < MAX_CREDIT) this.credit++;
    return this.read(own, into) ? Found.OwnSlot : Found.Nothing;
  }

  /** The slot that has `tag`, or 0. Even once it has worn off, it tells that the floor has nothing of that tag's. */
  private slotIn(floor: number): number {
    const { words, tag, tagMask } = this;
    // `| 0` spares checks for overflow.
    const end = (floor + Slot.BlockCells) | 0;
    for (let slot = (floor + Slot.Cells) | 0; slot < end; slot = (slot + Slot.Cells) | 0) {
      if ((words[(slot << 1) | Slot.TagWord] & tagMask) === tag && this.cells[slot] !== 0) return slot;
    }
    return 0;
  }

  private addTo(floor: number): void {
    const own = this.slotIn(floor);
    if (own === 0) this.addWithoutSlot(floor);
    else this.raise(own, bound);
  }

  private addWithoutSlot(floor: number): void {
    // `find` takes a slot for all that is known of its tag, so a new slot includes the floor.
    if (this.read(floor, stored)) this.merge(bound, stored);
    const slot = this.lightestIn(floor);
    const isTaken = this.read(slot, merging);
    const isLighter = isTaken && merging.amount < bound.amount;
    if (isLighter) this.raise(floor, merging);
    this.write(isTaken && !isLighter ? floor : slot, bound);
  }

  /** For another block's floor, whose keys may have any of the tags that have a slot here. */
  private raiseBlock(floor: number): void {
    for (let slot = floor; slot < floor + Slot.BlockCells; slot += Slot.Cells) {
      this.tag = this.words[2 * slot + Slot.TagWord] & this.tagMask;
      if (slot === floor || this.cells[slot] !== 0) this.raise(slot, bound);
    }
  }

  /** Of slots that are over, the one that ended first is the lightest. */
  private lightestIn(floor: number): number {
    const { cells, words } = this;
    const { now } = this.table;
    const end = (floor + Slot.BlockCells) | 0;
    let over = 0;
    let least: number = Slot.WeightMask | (Slot.BlockCells - 1);
    for (let slot = (floor + Slot.Cells) | 0; slot < end; slot = (slot + Slot.Cells) | 0) {
      if (cells[slot] <= now && (over === 0 || cells[slot] < cells[over])) over = slot;
      // This avoids a branch, which could not be predicted. Floats order as their bits do, and the lowest hold the slot.
      const lighterBy = (((words[(slot << 1) | Slot.AmountWord] & Slot.WeightMask) | (slot - floor)) - least) | 0;
      least = (least + (lighterBy & (lighterBy >> 31))) | 0;
    }
    return over || floor | (least & (Slot.BlockCells - 1));
  }

  private raise(slot: number, by: Bound): void {
    if (!this.read(slot, stored)) {
      this.write(slot, by);
      return;
    }
    // A floor does without steps, since merging them would be most of the cost of a flood.
    if (this.algorithmId === AlgorithmId.SlidingLog && slot % Slot.BlockCells !== 0) mergeSteps(stored, by, this.table);
    else this.merge(stored, by);
    this.write(slot, stored);
  }

  /** Raises `into` so that it covers `other` too. */
  private merge(into: Bound, other: Bound): void {
    const { algorithmId } = this;
    const isLater = other.until > into.until;
    const later = isLater ? other : into;
    const earlier = isLater ? into : other;
    const areApart = later.until - earlier.until === this.table.rate.window;
    let amount = Math.max(into.amount, other.amount);
    let extra = Math.max(into.extra, other.extra);
    let { until } = later;
    if (algorithmId === AlgorithmId.TokenBucket) {
      if (earlier.amount > later.amount) {
        // An old amount would otherwise last for as long as newer usage is merged into it.
        const { now, rate } = this.table;
        const owed = ((earlier.until - now) * (earlier.extra === 0 ? rate.limit : earlier.extra)) / rate.window;
        amount = Math.max(later.amount, Math.min(earlier.amount, Math.ceil(owed)));
      }
      if (into.extra !== other.extra && into.extra * other.extra === 0) extra = Math.max(extra, this.table.rate.limit);
    } else if (algorithmId === AlgorithmId.SlidingWindow && areApart) {
      amount = later.amount;
      extra = Math.max(later.extra, earlier.amount);
    } else if (algorithmId === AlgorithmId.SlidingLog) {
      extra = 0;
    } else if (algorithmId === AlgorithmId.Calendar) {
      // A period with no usage has no end to keep, but only a time at which it is due.
      if (later.amount === 0 && earlier.amount > 0) until = earlier.until;
      extra = Math.ceil((Math.max(into.until + into.extra * HOUR, other.until + other.extra * HOUR) - until) / HOUR);
    }
    into.until = until;
    into.amount = amount;
    into.extra = extra;
  }

  /** False if the slot's bound has worn off. */
  private read(slot: number, into: Bound): boolean {
    into.until = this.cells[slot];
    into.amount = this.floats[2 * slot + Slot.AmountWord];
    const code = this.words[2 * slot + Slot.TagWord] & ~this.tagMask;
    into.extra = code;
    if (this.algorithmId === AlgorithmId.SlidingLog) {
      const word = this.words[2 * slot + Slot.AmountWord];
      const low = (code << LogSteps.LowBits) | (word & LogSteps.LowMask);
      into.extra = this.highSteps[slot >> 1] * LogSteps.HighUnit + low;
      floatBits[0] = word & ~LogSteps.LowMask;
      into.amount = float[0];
    } else if (code >= 2048) {
      into.extra = ((code & 1023) + 1024) * 2 ** ((code >> 10) - 1);
    }
    return this.isLive(into);
  }

  /** Whether a bound still counts. Once a calendar's period is over, its bound is that of the next, with no usage. */
  isLive(usage: Bound): boolean {
    const { now } = this.table;
    const { calendar } = this.table.rate;
    if (calendar !== undefined && usage.until <= now && usage.amount > 0) {
      usage.until += usage.extra * HOUR + calendar.mean;
      usage.amount = 0;
      usage.extra = 0;
    }
    // A damaged file may hold a time that no calendar can read.
    return usage.until > now && (calendar === undefined || usage.until <= Debt.MaxTime);
  }

  /** Both numbers are rounded up: `amount` above 2^24, and `extra`, which keeps 11 bits, above 2,048. */
  private write(slot: number, usage: Bound): void {
    if (this.algorithmId === AlgorithmId.SlidingLog) {
      this.writeLog(slot, usage);
      return;
    }
    const { until, amount, extra } = usage;
    const { counts } = this.table;
    const { calendar } = this.table.rate;
    const shift = extra < 2048 ? 0 : Math.floor(Math.log2(extra)) - 10;
    const code = shift === 0 ? extra : shift * 1024 + Math.ceil(extra / 2 ** shift);
    const lastUse = calendar === undefined ? until : until + (extra + 1) * HOUR + calendar.mean;
    if (counts[TableCount.EvictedUntil] < lastUse) counts[TableCount.EvictedUntil] = lastUse;
    this.words[2 * slot + Slot.TagWord] = this.tag | code;
    this.cells[slot] = until;
    this.floats[2 * slot + Slot.AmountWord] = Math.fround(amount) < amount ? amount * (1 + 2 ** -23) : amount;
  }

  /** The amount is rounded up above 2^16. Steps go first and come last, so a write that is cut short has no wrong ones. */
  private writeLog(slot: number, { until, amount, extra }: Bound): void {
    const { words, table } = this;
    float[0] = amount;
    if (float[0] < amount) floatBits[0]++;
    const amountWord = (floatBits[0] + LogSteps.LowMask) & ~LogSteps.LowMask;
    if (table.counts[TableCount.EvictedUntil] < until) table.counts[TableCount.EvictedUntil] = until;
    this.dropStepsOf(slot);
    words[2 * slot + Slot.TagWord] = this.tag;
    this.cells[slot] = until;
    words[2 * slot + Slot.AmountWord] = amountWord;
    const high = (extra / LogSteps.HighUnit) | 0;
    const low = (extra - high * LogSteps.HighUnit) | 0;
    this.highSteps[slot >> 1] = high;
    words[2 * slot + Slot.TagWord] = this.tag | (low >> LogSteps.LowBits);
    words[2 * slot + Slot.AmountWord] = amountWord | (low & LogSteps.LowMask);
  }

  private dropStepsOf(slot: number): void {
    this.words[2 * slot + Slot.AmountWord] &= ~LogSteps.LowMask;
    this.words[2 * slot + Slot.TagWord] &= this.tagMask;
    this.highSteps[slot >> 1] = 0;
  }

  private reserve(): void {
    this.allocator.alignRecords?.(0);
    const highCells = this.algorithmId === AlgorithmId.SlidingLog ? LogSteps.HighCellsPerBlock : 0;
    this.setCells(this.allocator.allocate(this.blocks * (Slot.BlockCells + highCells)));
  }

  private setCells(all: Float64Array): void {
    const cells = all.subarray(0, this.blocks * Slot.BlockCells);
    this.highSteps = asWords(all.subarray(cells.length));
    this.cells = cells;
    this.words = asWords(cells);
    this.floats = new Float32Array(cells.buffer, cells.byteOffset, 2 * cells.length);
  }
}

const NONE: Float64Array = /* @__PURE__ */ new Float64Array(0);
