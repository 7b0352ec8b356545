import { type Allocator, type Offset, PRIVATE_ALLOCATOR } from '../algorithms/cells.js';
import { cellsPerKey, convert, freeLogEntries, measure } from '../algorithms/dispatch.js';
import { LogPool } from '../algorithms/log-pool.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import type { LimiterSettings } from '../core/options.js';
import { addDenials, type Stats, TableCount } from '../core/stats.js';
import type { Key } from '../core/types.js';
import { BlockTable } from './blocks.js';
import { copyBounds, placesAfter } from './copy-bounds.js';
import { evict, summarize } from './evict.js';
import { bound, EvictedUsage } from './evicted-usage.js';
import { reclaimAll, reclaimSome } from './expiry.js';
import type { KeyFingerprint } from './fingerprint.js';
import { HashTable, Mark, TableFlag, Word } from './hash-table.js';
import type { KeyCache } from './key-cache.js';
import { KeyLimits } from './key-limits.js';
import { RefundIndex } from './refunds.js';
import { Slots } from './slots.js';
import { KeyLabels } from './top-keys.js';

const bucket = { keyLimit: Number.NaN };
/** An expired key is kept for a window or this long, in microseconds, so that a busy one is not added over and over. */
const MAX_GRACE = 1_000_000;
/** A calendar's key keeps its schedule for up to this many periods after its last. */
const SCHEDULE_PERIODS = 1.5;

/** What a private table can change while it is in use. */
export type TableSizes = Pick<LimiterSettings, 'maxKeys' | 'maxBlocks' | 'whenFull'>;

/** What sizes and shapes a table. */
export interface TableLayout extends TableSizes, Pick<LimiterSettings, 'maxKeyLength' | 'maxHits' | 'countPerKey'> {
  /** For a shard, whose `maxKeys` includes slack: its even share of the limiter's keys, and how many shards there are. */
  readonly meanKeys?: number;
  readonly shards?: number;
  /** For reading a file of format 1, whose refunds and ring of new keys are passed over, and which lacks the newer parts. */
  readonly isFormat1?: boolean;
}

/** A rate limiter's table: an algorithm's cells for each key, then those that its options ask for. */
export class LimiterTable extends HashTable {
  readonly algorithmId: AlgorithmId;
  readonly counts: Float64Array;
  readonly refunds: RefundIndex;
  readonly slots: Slots;
  readonly keyLimits: KeyLimits;
  /** A private table has none until the first block. */
  blocks: BlockTable | undefined = undefined;
  readonly labels: KeyLabels | undefined;
  /** Under `evict-lightest` only. */
  evicted: EvictedUsage | undefined;
  /** The limiter's own rate, which `setRate` must have given. */
  rate!: CompiledRate;
  grace: number = Number.NaN;
  /** Offsets within a record, or 0 where the option is off: the last use, and the allowed and denied counts. */
  lastUseCell: number;
  readonly countsCell: number;
  /** Whether `touch` has anything to do. */
  tracksKeys: boolean;
  cache: KeyCache | undefined = undefined;
  /** Changes whenever a record is removed, so that a remembered offset can be trusted until then. */
  removals: number = 0;
  private maxBlocks: number;
  private readonly createBlocks: () => BlockTable;
  /** Filled by `rateOfBucket`, so that it allocates nothing. */
  private bucketRate: (CompiledRate & { limit: number; window: number; capacity: number }) | undefined = undefined;

  constructor(
    algorithmId: AlgorithmId,
    layout: TableLayout,
    fingerprint: KeyFingerprint,
    allocator: Allocator,
    pool: LogPool = new LogPool(layout.maxHits, allocator.allocate),
  ) {
    const lastUseCell = cellsPerKey(algorithmId);
    const countsCell = lastUseCell + (layout.whenFull === 'evict-lru' ? 1 : 0);
    const cells = countsCell + (layout.countPerKey ? 2 : 0);
    super(cells, layout.maxKeys, fingerprint, pool, allocator);
    this.algorithmId = algorithmId;
    this.counts = allocator.allocate(TableCount.Cells);
    const newParts = layout.isFormat1 ? PRIVATE_ALLOCATOR : allocator;
    this.refunds = new RefundIndex(this, algorithmId, newParts);
    this.slots = new Slots(this, algorithmId, this.refunds, newParts);
    if (layout.isFormat1) allocator.allocate(2 * (this.capacity + 1));
    this.labels = layout.countPerKey ? new KeyLabels(this, layout.maxKeyLength, allocator) : undefined;
    const { meanKeys = layout.maxKeys, shards = 1 } = layout;
    const keepsBounds = layout.whenFull === 'evict-lightest';
    this.evicted = keepsBounds ? new EvictedUsage(this, algorithmId, meanKeys, shards, newParts) : undefined;
    if (keepsBounds && layout.isFormat1) allocator.allocate(format1RingCells(meanKeys));
    this.lastUseCell = layout.whenFull === 'evict-lru' ? lastUseCell : 0;
    this.countsCell = layout.countPerKey ? countsCell : 0;
    this.tracksKeys = cells > lastUseCell;
    this.keyLimits = new KeyLimits(this, allocator);
    this.maxBlocks = layout.maxBlocks;
    this.createBlocks = () => new BlockTable(this, this.maxBlocks, allocator, newParts);
    if (allocator.fixed) this.blocks = this.createBlocks();
    if (allocator.fixed && algorithmId === AlgorithmId.TokenBucket) this.keyLimits.reserve();
  }

  /** Whether some key may be blocked, or remember a step. */
  get hasBlocks(): boolean {
    return (this.flags & TableFlag.Blocks) !== 0;
  }

  /** Whether the key surely has no block or old rate, and is no bucket with open permits or another limit. */
  isPlain(at: Offset, policy: { readonly keyLimit: number; readonly hasNoKeyLimit: boolean }): boolean {
    const { flags } = this;
    if (flags === 0) return policy.hasNoKeyLimit;
    if (
      flags !== TableFlag.KeyLimits &&
      ((flags & (TableFlag.Blocks | TableFlag.Converting)) !== 0 || this.refunds.hasPermits(at))
    )
      return false;
    return this.keyLimits.matches(at, policy);
  }

  setRate(rate: CompiledRate): void {
    this.rate = rate;
    this.grace = rate.calendar === undefined ? Math.min(rate.window, MAX_GRACE) : SCHEDULE_PERIODS * rate.calendar.mean;
  }

  /** `rate`, with the limit by which a bucket refills. The result is valid until the next call. */
  rateOfBucket({ keyLimit }: { readonly keyLimit: number }, rate: CompiledRate): CompiledRate {
    this.bucketRate ??= rate.withLimit(rate.limit);
    const { bucketRate } = this;
    bucketRate.limit = keyLimit === 0 ? this.rate.limit : keyLimit;
    bucketRate.window = rate.window;
    bucketRate.capacity = rate.capacity;
    return bucketRate;
  }

  /** The policy's rate. For a token bucket that another view charged last, it has the limit by which that refills. */
  rateOfKey(at: Offset, policy: { readonly keyLimit: number; readonly rate: CompiledRate }): CompiledRate {
    if (at === 0 || this.keyLimits.matches(at, policy)) return policy.rate;
    this.keyLimits.read(at, bucket);
    return this.rateOfBucket(bucket, policy.rate);
  }

  /** Sets `result.used` for a record. */
  weigh(at: Offset): void {
    this.keyLimits.read(at, bucket);
    measure(this, at, bucket.keyLimit === 0 ? this.rate : this.rateOfBucket(bucket, this.rate));
  }

  /** Before a record is dropped to make room. */
  keepBound(at: Offset): void {
    if (this.evicted === undefined) return;
    this.refunds.noteEviction(at);
    summarize(this, at);
    if (this.evicted.isLive(bound)) this.evicted.add(at);
  }

  /** Notes that a key's usage has been lowered. Its record then stays for as long as an older bound would undo that. */
  markLowered(at: Offset): void {
    if (this.evicted?.isInUse) this.words[2 * at + Word.Marks] |= Mark.Lowered;
  }

  /** Whether evicting a record would cost its key a refund, or undo a lowering of its usage. */
  isWorthKeeping(at: Offset): boolean {
    return this.refunds.hasPermits(at) || this.isBelowBound(at);
  }

  reclaim(at: Offset): boolean {
    if (this.isBelowBound(at)) return false;
    // A full table takes a calendar's record early, while its schedule still counts.
    if (this.algorithmId === AlgorithmId.Calendar) this.keepBound(at);
    this.drop(at);
    return true;
  }

  /** Reclaims every key that need not stay, and returns how many. */
  prune(): number {
    const { cells, words, expiry } = this;
    // A record that was kept for being below its bound is not in the index.
    for (let at = this.stride; at <= this.lastOffset; at = this.nextOffset(at)) {
      if ((words[2 * at + Word.Marks] & Mark.Lowered) !== 0) expiry.include(cells, at);
    }
    if (this.hasBlocks) this.blocks?.prune();
    return reclaimAll(this, this.algorithmId === AlgorithmId.Calendar);
  }

  /** Whether a record's usage has been lowered, and its key's bound would undo that. */
  isBelowBound(at: Offset): boolean {
    if ((this.words[2 * at + Word.Marks] & Mark.Lowered) === 0 || this.evicted?.isInUse !== true) return false;
    return this.evicted.covers(at);
  }

  /** The table of blocks, on the key whose record is `at`. If that is 0, the key is in `fingerprint`. */
  blocksFor(at: Offset): BlockTable {
    this.blocks ??= this.createBlocks();
    this.blocks.select(at);
    if (this.blocks.size === 0) this.flags &= ~TableFlag.Blocks;
    return this.blocks;
  }

  /** Adds the key in `fingerprint`, whose text is `key`. */
  addKey(key: Key): Offset {
    const at = this.add();
    this.labels?.write(at, key);
    return at;
  }

  drop(at: Offset): void {
    this.cache?.remove(at);
    this.refunds.invalidate(at);
    this.remove(at);
    // After the removal, so that a thread that dies between the two cannot leave a live key with no usage.
    freeLogEntries(this, at, this.algorithmId);
    this.forgetOffsets();
  }

  /** Makes those who remember a record's offset look it up again. */
  forgetOffsets(): void {
    this.removals++;
  }

  protected override grow(): void {
    super.grow();
    this.keyLimits.resize();
  }

  override shrink(): void {
    const { flags } = this;
    super.shrink();
    this.flags = flags;
    this.cache?.clear();
    this.refunds.shrink();
    this.keyLimits.resize();
    this.labels?.shrink();
    this.evicted?.shrink();
    this.counts[TableCount.SharedPlace] = 0;
  }

  /** For a private table that has been pruned, and holds no more than `maxBlocks`. Keys that do not fit are evicted. */
  resize({ maxKeys, maxBlocks, whenFull }: TableSizes): void {
    // The charges of keys that were evicted with no bounds are in none of the new ones.
    if (this.evicted === undefined && whenFull === 'evict-lightest') this.refunds.disturb(0);
    if (whenFull !== 'evict-lightest') this.evicted = undefined;
    else if (this.evicted === undefined || maxKeys !== this.maxKeys) this.resizeBounds(maxKeys);
    if (whenFull === 'evict-lru' && this.lastUseCell === 0) this.addLastUse();
    while (this.size > maxKeys) if (!reclaimSome(this)) evict(this);
    this.maxKeys = maxKeys;
    this.maxBlocks = maxBlocks;
    this.blocks?.resize(maxBlocks);
  }

  private resizeBounds(maxKeys: number): void {
    const old = this.evicted?.isInUse ? this.evicted : undefined;
    // `copyBlock` needs the memory to be reserved at once.
    const allocator = { ...PRIVATE_ALLOCATOR, fixed: old !== undefined };
    this.evicted = new EvictedUsage(
      this,
      this.algorithmId,
      old === undefined ? maxKeys : placesAfter(old, maxKeys),
      1,
      allocator,
    );
    if (old !== undefined) copyBounds(old, 0, 1, [this.evicted]);
  }

  private addLastUse(): void {
    const { stride, keyLimits } = this;
    const limits = keyLimits.limits.slice();
    this.cache?.clear();
    this.lastUseCell = this.addCell();
    this.tracksKeys = true;
    this.counts[TableCount.Cursor] = 0;
    this.counts[TableCount.SharedPlace] = 0;
    keyLimits.resize();
    for (let record = 1; limits.length > 0 && record <= this.capacity; record++) {
      keyLimits.limits[(record * this.stride) >> 2] = limits[(record * stride) >> 2];
    }
    this.forgetOffsets();
  }

  /** Before the keys are converted to a new rate. It can be cut short and run again. */
  beginConversion(from: CompiledRate, to: CompiledRate): void {
    this.refunds.disturb(0);
    this.evicted?.convert(from, to);
    if (from.window !== to.window) this.slots.changeWindow(from.window);
  }

  /** Converts one key's usage to a new rate. */
  convertRate(at: Offset, from: CompiledRate, to: CompiledRate): void {
    if (from.window !== to.window && this.refunds.hasPermits(at)) this.slots.noteCarry(at, from.window);
    this.keyLimits.read(at, bucket);
    // A bucket that a view charged keeps that view's limit, so only the window changes for it.
    if (bucket.keyLimit === 0) convert(this, at, from, to);
    else convert(this, at, from.withLimit(bucket.keyLimit), to.withLimit(bucket.keyLimit));
    if (from.window !== to.window) this.refunds.changeWindow(at);
    this.expiry.include(this.cells, at);
  }

  touch(at: Offset, allowed: boolean): void {
    if (this.lastUseCell !== 0) this.cells[at + this.lastUseCell] = ++this.counts[TableCount.Uses];
    if (this.countsCell !== 0) this.cells[at + this.countsCell + (allowed ? 0 : 1)]++;
  }

  addStats(stats: Stats): void {
    stats.keys += this.size;
    stats.allowed += this.counts[TableCount.Allowed];
    stats.reclaimed += this.counts[TableCount.Reclaimed];
    stats.evicted += this.counts[TableCount.Evicted];
    stats.blockOverflows += this.blocks?.counts[TableCount.Evicted] ?? 0;
    stats.mergedHits += this.pool.merged;
    addDenials(stats, this.counts, TableCount.Denied);
  }
}

function format1RingCells(keys: number): number {
  return Math.ceil((Math.min(Math.max(Math.floor(keys / 16), Math.min(Math.floor(keys / 3), 4)), 65_535) + 2) / 2);
}
