// A hash table from key fingerprints to records, in typed arrays, so that it can lie in shared memory and allocates
// nothing for a key.
//
// A record is a header of six 32-bit words, then `stride` − 3 cells for its user. It is addressed by the offset `at` of
// the first of those cells, which holds the time at which the key expires. Offset 0 is a record of zeros that stands
// for every absent key, so that reading a new key needs no special case.
//
// Collisions are chained. The table grows by linear hashing: each new key splits a bucket or two, so no call pauses to
// rehash.

import { type AlgorithmState, type Allocator, asWords, type Offset } from '../algorithms/cells.js';
import type { LogPool } from '../algorithms/log-pool.js';
import { TableCount } from '../core/stats.js';
import { ExpiryIndex, indexCells } from './expiry.js';
import type { KeyFingerprint } from './fingerprint.js';

/** A record's header, as offsets from word 2 × `at`. */
export const enum Word {
  W0 = -6,
  W1,
  W2,
  W3,
  /** The next record in the bucket, or on the free list. */
  Next,
  /** The key's index in a `KeyCache` or 0, and above it `Mark.Lowered`. */
  Marks,
}

export const enum Mark {
  Max = (1 << 16) - 1,
  /** The key's usage has been lowered, so that its record is truer than the bound from an earlier eviction. */
  Lowered = 1 << 16,
  /** When its calendar was last set back, the key was moved out of a period that was still open. */
  Rewound = 1 << 17,
}

/** What a limiter's table may hold that most never do. One test of `flags` spares their calls the rest. */
export const enum TableFlag {
  Blocks = 1,
  KeyLimits = 2,
  /** Some token bucket has open permits. */
  Permits = 4,
  /** Some record of a private table is still in the units of an earlier rate. */
  Converting = 8,
}

const enum Meta {
  Size,
  /** The highest `at` ever used. */
  LastOffset,
  Free,
  Flags,
  Cells = 2,
}

const HEADER_CELLS = 3;
const BUCKETS_PER_KEY = 1.5;
const FIRST_CAPACITY = 4;
/**
 * Copying more records than this would be a pause. From here the table takes its full size at once, which the
 * operating system backs with memory only as records are written.
 */
const LARGEST_COPY = 16_384;

export class HashTable implements AlgorithmState {
  /** The cells in a record, with its header. It is also the offset of the first record. */
  stride: Offset;
  /** That of a private table may be changed, to no less than `size`. */
  maxKeys: number;
  readonly fingerprint: KeyFingerprint;
  readonly pool: LogPool;
  now: number = Number.NaN;
  /** Records that the arrays have room for. */
  capacity: number = 0;
  cells!: Float64Array;
  words!: Int32Array;
  expiry!: ExpiryIndex;

  private heads!: Int32Array;
  private buckets: number = 1;
  /** The least 2^n − 1 that covers every bucket. */
  private mask: number = 0;
  private readonly meta: Int32Array;
  private readonly allocator: Allocator;

  constructor(cellsPerKey: number, maxKeys: number, fingerprint: KeyFingerprint, pool: LogPool, allocator: Allocator) {
    const stride = HEADER_CELLS + cellsPerKey;
    // `**` would give a double. That changes the hidden class of all tables, and can leave their callers unoptimised.
    this.stride = (allocator.alignRecords === undefined ? stride : 1 << Math.ceil(Math.log2(stride))) as Offset;
    this.maxKeys = maxKeys;
    this.fingerprint = fingerprint;
    this.pool = pool;
    this.allocator = allocator;
    this.now = 0;
    this.meta = asWords(allocator.allocate(Meta.Cells));
    this.allocate(allocator.fixed ? maxKeys : Math.min(FIRST_CAPACITY, maxKeys));
    if (allocator.fixed) this.setBuckets(this.heads.length);
  }

  get size(): number {
    return this.meta[Meta.Size];
  }

  /** A word for the table's user. It shares a cache line with `size`, so in shared memory it costs little to read. */
  get flags(): number {
    return this.meta[Meta.Flags];
  }

  set flags(flags: number) {
    this.meta[Meta.Flags] = flags;
  }

  /** Records lie at `stride`, 2 × `stride`, and so on up to here. */
  get lastOffset(): number {
    return this.meta[Meta.LastOffset];
  }

  nextOffset(at: Offset): Offset {
    return (at + this.stride) as Offset;
  }

  /** Walks round the records, free ones too. It keeps its place in `counts`. */
  nextInTurn(counts: Float64Array): Offset {
    const last = (counts[TableCount.Cursor] | 0) as Offset;
    const at = last < this.lastOffset ? this.nextOffset(last) : this.stride;
    counts[TableCount.Cursor] = at;
    return at;
  }

  /** Puts a record's key into `fingerprint`. */
  loadFingerprint(at: Offset): void {
    const { words } = this;
    const word = (at << 1) + Word.W0;
    this.fingerprint.load(words[word], words[word + 1], words[word + 2], words[word + 3]);
  }

  isOccupied(at: Offset): boolean {
    return this.words[2 * at + Word.W3] !== 0;
  }

  /** The record of the key in `fingerprint`, or 0. */
  find(): Offset {
    const { words, fingerprint } = this;
    const { w0, w1, w2, w3 } = fingerprint;
    let at = this.heads[this.bucket(fingerprint.hash)];
    for (let steps = 0; at !== 0; steps++) {
      // `| 0` spares a check for overflow.
      const word = at << 1;
      const differs = (words[(word + Word.W0) | 0] ^ w0) | (words[(word + Word.W1) | 0] ^ w1);
      if ((differs | (words[(word + Word.W2) | 0] ^ w2) | (words[(word + Word.W3) | 0] ^ w3)) === 0) break;
      if (steps > this.capacity) return this.findAfterDamage();
      at = words[(word + Word.Next) | 0];
    }
    return at as Offset;
  }

  /** Adds the key in `fingerprint`, with zeroed cells. It must be absent, and the table not full. */
  add(): Offset {
    const { meta, fingerprint, stride } = this;
    let at = meta[Meta.Free] as Offset;
    if (at === 0) {
      if (meta[Meta.Size] === this.capacity) this.grow();
      at = (meta[Meta.LastOffset] + stride) as Offset;
      meta[Meta.LastOffset] = at;
    } else {
      meta[Meta.Free] = this.words[2 * at + Word.Next];
    }
    const { cells, words } = this;
    for (let cell: number = at; cell < at + stride - HEADER_CELLS; cell++) cells[cell] = 0;
    words[2 * at + Word.W0] = fingerprint.w0;
    words[2 * at + Word.W1] = fingerprint.w1;
    words[2 * at + Word.W2] = fingerprint.w2;
    words[2 * at + Word.Marks] = 0;
    // Last, because this word is what makes the record exist for `rebuild`.
    words[2 * at + Word.W3] = fingerprint.w3;
    this.link(at, fingerprint.hash);
    meta[Meta.Size]++;
    while (this.buckets < meta[Meta.Size] * BUCKETS_PER_KEY) this.splitBucket();
    return at;
  }

  remove(at: Offset): void {
    const { words, heads } = this;
    const bucket = this.bucket(this.hashOf(at));
    if (heads[bucket] === at) {
      heads[bucket] = words[2 * at + Word.Next];
    } else {
      let before = heads[bucket];
      for (let steps = 0; words[2 * before + Word.Next] !== at; steps++) {
        before = words[2 * before + Word.Next];
        if (steps <= this.capacity) continue;
        // The chain is damaged.
        this.free(at);
        this.rebuild();
        return;
      }
      words[2 * before + Word.Next] = words[2 * at + Word.Next];
    }
    this.free(at);
    this.meta[Meta.Size]--;
  }

  /** Makes everything else anew from the records, after a thread died while changing them. */
  rebuild(): void {
    this.heads.fill(0);
    this.expiry.clear();
    this.meta[Meta.Free] = 0;
    this.meta[Meta.Size] = 0;
    if (!this.hasSoundExtent) this.meta[Meta.LastOffset] = this.capacity * this.stride;
    for (let at = this.stride; at <= this.lastOffset; at = this.nextOffset(at)) {
      if (this.isOccupied(at)) {
        this.link(at, this.hashOf(at));
        this.expiry.include(this.cells, at);
        this.meta[Meta.Size]++;
      } else {
        this.free(at);
      }
    }
  }

  /** Whether `at` is the offset of a record that has been used, or 0. */
  isOffset(at: number): boolean {
    return at >= 0 && at <= this.lastOffset && at % this.stride === 0;
  }

  /** Whether `rebuild` and other walks over the records stay within the table. */
  get hasSoundExtent(): boolean {
    return this.isOffset(this.lastOffset) && this.lastOffset <= this.capacity * this.stride;
  }

  /** For memory that may hold anything: whether each key is once in its bucket, and every other record is free. */
  isSound(): boolean {
    const { cells, words, heads, size, stride, lastOffset } = this;
    if (!this.hasSoundExtent || cells.subarray(0, stride - HEADER_CELLS).some((cell) => cell !== 0)) return false;
    const records = lastOffset / stride;
    let linked = 0;
    for (let bucket = 0; bucket < heads.length; bucket++) {
      for (let at = heads[bucket] as Offset; at !== 0; at = words[2 * at + Word.Next] as Offset) {
        if (++linked > records || !this.isOffset(at) || words[2 * at + Word.W3] <= 0) return false;
        this.loadFingerprint(at);
        if (this.bucket(this.fingerprint.hash) !== bucket || (at !== heads[bucket] && this.find() !== at)) return false;
      }
    }
    if (linked !== size) return false;
    for (let at = this.meta[Meta.Free] as Offset; at !== 0; at = words[2 * at + Word.Next] as Offset) {
      if (++linked > records || !this.isOffset(at) || this.isOccupied(at)) return false;
      if (cells[at] !== Number.POSITIVE_INFINITY) return false;
    }
    return linked === records && (records === this.capacity || !this.isOccupied((lastOffset + stride) as Offset));
  }

  /** Drops every key, whatever the memory holds. */
  clear(): void {
    this.meta.fill(0);
    this.heads.fill(0);
    this.cells.fill(0, 0, this.stride - HEADER_CELLS);
  }

  /** Gives back the memory of an empty private table. */
  shrink(): void {
    this.meta.fill(0);
    this.allocate(Math.min(FIRST_CAPACITY, this.maxKeys));
    this.setBuckets(1);
    this.pool.shrink();
  }

  /** A chain that never ends was written by another program, into a file that is in use. */
  private findAfterDamage(): Offset {
    this.rebuild();
    return this.find();
  }

  private free(at: Offset): void {
    this.words[2 * at + Word.W3] = 0;
    // A free record never expires, so scans for expired keys need not tell it apart.
    this.cells[at] = Number.POSITIVE_INFINITY;
    this.words[2 * at + Word.Next] = this.meta[Meta.Free];
    this.meta[Meta.Free] = at;
  }

  private bucket(hash: number): number {
    const bucket = hash & this.mask;
    // A hash whose bucket does not exist yet loses its top bit. This avoids a branch, which could not be predicted.
    return bucket & (this.mask >> ((this.buckets - 1 - bucket) >>> 31));
  }

  private hashOf(at: Offset): number {
    const { words } = this;
    const word = (at << 1) + Word.W0;
    return this.fingerprint.hasher.of(words[word], words[word + 1], words[word + 2], words[word + 3]);
  }

  private link(at: Offset, hash: number): void {
    const bucket = this.bucket(hash);
    this.words[2 * at + Word.Next] = this.heads[bucket];
    this.heads[bucket] = at;
  }

  private setBuckets(buckets: number): void {
    this.buckets = buckets;
    this.mask = (1 << (32 - Math.clz32(buckets - 1))) - 1;
  }

  private splitBucket(): void {
    this.setBuckets(this.buckets + 1);
    const source = (this.buckets - 1) & (this.mask >> 1);
    let at = this.heads[source] as Offset;
    this.heads[source] = 0;
    while (at !== 0) {
      const next = this.words[2 * at + Word.Next];
      this.link(at, this.hashOf(at));
      at = next as Offset;
    }
  }

  protected grow(): void {
    const { cells, heads, expiry } = this;
    this.allocate(this.capacity < LARGEST_COPY ? Math.min(4 * this.capacity, this.maxKeys) : this.maxKeys);
    // Copied as words, because a header read as a double may be a NaN, whose bits need not survive.
    this.words.set(asWords(cells));
    this.heads.set(heads);
    this.expiry.copy(expiry);
  }

  /** Adds a cell to each record of a private table, and returns its place in them. Every offset changes. */
  protected addCell(): number {
    const { words, stride } = this;
    const records = this.lastOffset / stride;
    this.stride++;
    this.allocate(this.capacity);
    for (let record = 1; record <= records; record++) {
      const start = 2 * record * stride + Word.W0;
      for (let word = start; word < start + 2 * stride; word++) this.words[word + 2 * record] = words[word];
    }
    this.meta[Meta.LastOffset] = records * this.stride;
    this.rebuild();
    return stride - HEADER_CELLS;
  }

  private allocate(capacity: number): void {
    const cellCount = (capacity + 1) * this.stride - HEADER_CELLS;
    const headsEnd = cellCount + Math.ceil((capacity * BUCKETS_PER_KEY) / 2);
    this.allocator.alignRecords?.(HEADER_CELLS);
    // One piece, because an allocator takes a large one fresh from the system, where it clears smaller ones by hand.
    const all = this.allocator.allocate(headsEnd + indexCells(cellCount));
    this.capacity = capacity;
    this.cells = all.subarray(0, cellCount);
    this.words = asWords(this.cells);
    this.heads = asWords(all.subarray(cellCount, headsEnd));
    this.expiry = new ExpiryIndex(all.subarray(headsEnd));
  }
}
