// The keys that are blocked, and those that still remember their step of `blockFor`. They have a table of their own, so
// that no flood of the limiter's table can evict them.
//
// A shared table also keeps waiters' reservations here (see gate/store.ts), each under a variant of its key's fingerprint.

import { type Allocator, type Offset, PRIVATE_ALLOCATOR } from '../algorithms/cells.js';
import { LogPool } from '../algorithms/log-pool.js';
import { TableCount } from '../core/stats.js';
import type { BlockedKey, Key } from '../core/types.js';
import { BlockKeys } from './block-keys.js';
import { reclaimAll, reclaimPastGrace, reclaimSome } from './expiry.js';
import { Tag } from './fingerprint.js';
import { HashTable, TableFlag, Word } from './hash-table.js';
import { highestRecords } from './top-keys.js';

/** A record's cells. Times are in microseconds. */
export const enum BlockCell {
  /** When the record has no more effect: the end of the block, plus the time for which its step is remembered. */
  ExpiresAt,
  EndsAt,
  /** How many blocks `blockFor` has given the key, up to its number of steps. */
  Steps,
  Cells,
}

/** A reservation's cells, after `ExpiresAt`. The owner is negative, so it reads as a block that is over. */
const enum ReservationCell {
  Owner = BlockCell.EndsAt,
  Seniority = BlockCell.Steps,
}

/** No key's fingerprint has this bit in its last word. */
const RESERVATION_BIT = 1 << 30;

/** A full table looks at this many records for one whose block is over. */
const SEARCHED_WHEN_FULL = 64;

/** How many parts of long keys have room. Fixed memory is reserved at once, so a large table there gets fewer for each block. */
function partsFor(maxBlocks: number, { fixed }: Allocator): number {
  return 32 + Math.min(4 * maxBlocks, fixed ? 256 + (maxBlocks >> 2) : 16_384 + maxBlocks);
}

/** Its methods work on the key that `select` was last given. */
export class BlockTable extends HashTable {
  readonly counts: Float64Array;
  readonly keys: BlockKeys;
  readonly grace: number = 0;
  /** The cells that `write` is copying to a record, then that record's offset or 0. */
  private readonly pending: Float64Array;
  private at: Offset = 0;

  constructor(
    private readonly owner: HashTable,
    maxBlocks: number,
    allocator: Allocator,
    keysAllocator: Allocator,
  ) {
    super(BlockCell.Cells, maxBlocks, owner.fingerprint, new LogPool(0, allocator.allocate), allocator);
    this.counts = allocator.allocate(TableCount.Denied);
    this.pending = allocator.allocate(BlockCell.Cells + 1);
    this.keys = new BlockKeys(this, partsFor(maxBlocks, keysAllocator), keysAllocator);
  }

  /** `ownerAt` is the key's record in the limiter's table. If that is 0, the key is in `fingerprint`. */
  select(ownerAt: Offset): void {
    this.now = this.owner.now;
    reclaimPastGrace(this);
    if (ownerAt !== 0) this.owner.loadFingerprint(ownerAt);
    this.at = this.find();
    if (this.at !== 0 && this.cells[this.at] <= this.now) this.forget();
  }

  get isBlocked(): boolean {
    return this.cells[this.at + BlockCell.EndsAt] > this.now;
  }

  /** Raises a decision's waits to the end of the key's block, if it has one. */
  describe(out: { remaining: number; retryAfterMs: number; resetAfterMs: number }): void {
    if (!this.isBlocked) return;
    const waitMs = Math.ceil((this.cells[this.at + BlockCell.EndsAt] - this.now) / 1000);
    out.remaining = 0;
    out.retryAfterMs = Math.max(out.retryAfterMs, waitMs);
    out.resetAfterMs = Math.max(out.resetAfterMs, waitMs);
  }

  /** Blocks the key for the next of `stepsMs`, if there is room. */
  escalate(key: Key, stepsMs: readonly number[]): void {
    if (!this.ensureRecord(key)) return;
    const { cells, at, pending } = this;
    const steps = Math.min(cells[at + BlockCell.Steps] + 1, stepsMs.length);
    pending[BlockCell.Steps] = steps;
    pending[BlockCell.EndsAt] = this.now + stepsMs[steps - 1] * 1000;
    pending[BlockCell.ExpiresAt] = pending[BlockCell.EndsAt] + stepsMs[stepsMs.length - 1] * 1000;
    this.write(at);
  }

  /** Never shortens a block. False if there is no room. */
  block(key: Key, durationMs: number): boolean {
    if (!this.ensureRecord(key)) return false;
    this.moveEnd(Math.max(this.cells[this.at + BlockCell.EndsAt], this.now + durationMs * 1000));
    return true;
  }

  /** Returns whether the key was blocked. */
  unblock(): boolean {
    if (!this.isBlocked) return false;
    this.moveEnd(this.now);
    return true;
  }

  /** Drops the key's block and its step, and returns whether it had either. */
  forget(): boolean {
    if (this.at === 0) return false;
    // Ended first, so that a kill cannot leave a block in force without its key.
    this.pending.fill(0, 0, BlockCell.Cells);
    this.write(this.at);
    this.drop(this.at);
    this.at = 0;
    return true;
  }

  /** The `max` blocks in force that last longest, in no order. The pool of unknown keys has no key to show. */
  list(max: number): BlockedKey[] {
    const { cells, words, owner } = this;
    const leftOf = (at: Offset): number =>
      words[2 * at + Word.W3] === Tag.Unknown ? 0 : cells[at + BlockCell.EndsAt] - owner.now;
    return highestRecords(this, max, leftOf).map((at) => ({
      key: this.keys.read(at),
      endsAfterMs: Math.ceil(leftOf(at) / 1000),
    }));
  }

  /** Copies a block that is held elsewhere. Its times count from now. */
  restore(key: Key | undefined, block: { endsIn: number; expiresIn: number; steps: number }): void {
    if (!this.ensureRecord(key)) return;
    const { endsIn, expiresIn, steps } = block;
    const { cells, at, now } = this;
    cells[at + BlockCell.Steps] = steps;
    cells[at + BlockCell.EndsAt] = now + endsIn;
    cells[at] = now + expiresIn;
    this.expiry.include(cells, at);
  }

  /** Whether another owner has reserved the key, with more seniority than this. */
  isReserved(owner: number, seniority: number): boolean {
    const at = this.findReservation();
    const { cells } = this;
    return (
      cells[at] > this.now &&
      cells[at + ReservationCell.Owner] !== -owner &&
      cells[at + ReservationCell.Seniority] < seniority
    );
  }

  /** Does nothing if the key is reserved by another, or the table is full. */
  reserve(owner: number, seniority: number, durationMs: number): void {
    if (this.isReserved(owner, seniority)) return;
    let at = this.findReservation();
    if (at === 0) {
      if (this.size === this.maxKeys) return;
      this.owner.flags |= TableFlag.Blocks;
      this.flipFingerprint();
      at = this.add();
      this.flipFingerprint();
    }
    this.pending[BlockCell.ExpiresAt] = this.now + durationMs * 1000;
    this.pending[ReservationCell.Owner] = -owner;
    this.pending[ReservationCell.Seniority] = seniority;
    this.write(at);
  }

  dropReservation(owner: number): void {
    const at = this.findReservation();
    if (this.cells[at + ReservationCell.Owner] === -owner) this.drop(at);
  }

  prune(): void {
    this.now = this.owner.now;
    reclaimAll(this, false);
  }

  drop(at: Offset): void {
    this.keys.forget(at);
    this.remove(at);
  }

  reclaim(at: Offset): true {
    this.drop(at);
    return true;
  }

  /** For a table whose time is set back by `by` from `from`. What is in force then keeps the time that it has left. */
  rewind(from: number, by: number): void {
    const { cells } = this;
    for (let at = this.stride; at <= this.lastOffset; at = this.nextOffset(at)) {
      if (!this.isOccupied(at) || cells[at] <= from) continue;
      if (cells[at + BlockCell.EndsAt] > 0) cells[at + BlockCell.EndsAt] -= by;
      cells[at] -= by;
      this.expiry.include(cells, at);
    }
  }

  /** For a private table that holds no more than `maxBlocks`. */
  resize(maxBlocks: number): void {
    this.maxKeys = maxBlocks;
    this.keys.maxKeys = Math.max(this.keys.size, partsFor(maxBlocks, PRIVATE_ALLOCATOR));
  }

  override shrink(): void {
    super.shrink();
    this.keys.shrink();
  }

  override rebuild(): void {
    const at = this.pending[BlockCell.Cells] as Offset;
    if (at !== 0) this.write(at);
    super.rebuild();
    this.keys.rebuild();
  }

  /** The step is remembered for as long after the new end as it was after the old one. */
  private moveEnd(endsAt: number): void {
    const { cells, at, pending } = this;
    pending[BlockCell.Steps] = cells[at + BlockCell.Steps];
    pending[BlockCell.EndsAt] = endsAt;
    pending[BlockCell.ExpiresAt] = cells[at] + (endsAt - cells[at + BlockCell.EndsAt]);
    this.write(at);
  }

  /** Changes a record whole: if the process is killed half way, `rebuild` finishes the change. */
  private write(at: Offset): void {
    const { cells, pending } = this;
    pending[BlockCell.Cells] = at;
    for (let cell = 0; cell < BlockCell.Cells; cell++) cells[at + cell] = pending[cell];
    pending[BlockCell.Cells] = 0;
    this.expiry.include(cells, at);
  }

  private findReservation(): Offset {
    this.flipFingerprint();
    const at = this.find();
    this.flipFingerprint();
    return at;
  }

  private flipFingerprint(): void {
    const { w0, w1, w2, w3 } = this.fingerprint;
    this.fingerprint.load(w0, w1, w2, w3 ^ RESERVATION_BIT);
  }

  private ensureRecord(key: Key | undefined): boolean {
    if (this.at === 0) {
      if (this.size === this.maxKeys && !reclaimSome(this) && !this.dropEndedBlock()) return false;
      this.owner.flags |= TableFlag.Blocks;
      this.at = this.add();
    }
    if (key !== undefined) this.keys.write(this.at, key);
    return true;
  }

  /** A full table gives up a remembered step for a new block, but never a block in force. */
  private dropEndedBlock(): boolean {
    const { counts } = this;
    counts[TableCount.Evicted]++;
    for (let i = 0; i < Math.min(SEARCHED_WHEN_FULL, this.size); i++) {
      const at = this.nextInTurn(counts);
      if (this.cells[at + BlockCell.EndsAt] > this.now) continue;
      this.drop(at);
      return true;
    }
    return false;
  }
}
