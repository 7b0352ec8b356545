// Checks everything in a shard that calls follow without checking: its links, offsets and numbers. The shard may hold
// any bytes, so every walk here is bounded.

import { Cell, type Offset } from '../../algorithms/cells.js';
import { cellsPerKey } from '../../algorithms/dispatch.js';
import { Level, Link, NodeCell } from '../../algorithms/log-pool.js';
import { AlgorithmId } from '../../algorithms/rate.js';
import { ListEnd, oldestEntry } from '../../algorithms/sliding-log.js';
import { TableCount } from '../../core/stats.js';
import { BlockCell, type BlockTable } from '../../table/blocks.js';
import { Span } from '../../table/expiry.js';
import { type HashTable, Mark, TableFlag, Word } from '../../table/hash-table.js';
import type { LimiterTable } from '../../table/limiter-table.js';
import { type RateRevision, readRate } from '../sharded/header.js';
import { type Shard, ShardCell } from '../sharded/shard.js';
import { isCount } from './format.js';
import { checkRate, isTime } from './limiter-layout.js';

/** `seenEntries` marks the entries of logs that earlier shards have. Throws if the shard's rate cannot be read. */
export function isSoundShard(shard: Shard, { metered, rate }: RateRevision, seenEntries: Uint8Array): boolean {
  const { state, table } = shard;
  const blocks = table.blocks as BlockTable;
  const own = checkRate(readRate(state, ShardCell.Rate, metered));
  const isSameRate = own.limit === metered.limit && own.windowMs === metered.windowMs;
  return (
    (isSameRate || state[ShardCell.Revision] !== rate.revision) &&
    isTime(state[ShardCell.Time]) &&
    state[ShardCell.Cursor] === 0 &&
    isSoundTable(table, (at) => hasSoundCells(table, at)) &&
    table.isOffset(table.counts[TableCount.SharedPlace]) &&
    hasSoundKeyLimits(table) &&
    isSoundTable(blocks, (at) => isSoundBlock(blocks.cells, at)) &&
    (blocks.size === 0 || table.hasBlocks) &&
    blocks.keys.isSound() &&
    (table.algorithmId !== AlgorithmId.SlidingLog || new LogCheck(shard, seenEntries).isSound())
  );
}

/** Whether a locked shard is as a killed process may have left it, as far as its repair depends on that. */
export function canRepair(shard: Shard): boolean {
  const { state, table, pool } = shard;
  const blocks = table.blocks as BlockTable;
  const cursor = state[ShardCell.Cursor];
  if (![table, blocks, blocks.keys].every((one) => one.hasSoundExtent)) return false;
  if (cursor !== 0 && !table.isOffset(cursor - table.stride)) return false;
  if (table.algorithmId !== AlgorithmId.SlidingLog) return true;
  // The list that a change of window was moving is walked twice.
  let stepsLeft = 2 * pool.shared.capacity;
  const lastFrom = (first: number): number => {
    let last = 0;
    for (let entry = first; entry !== 0; entry = pool.link(entry, Link.Newer)) {
      if (stepsLeft-- === 0 || !pool.owns(entry)) return -1;
      last = entry;
    }
    return last;
  };
  const isShifting = cursor !== 0 && state[ShardCell.SavedAt] === cursor;
  if (isShifting && lastFrom(Math.abs(state[ShardCell.Saved + 1])) < 0) return false;
  return everyKey(table, (at) => {
    const [last, tail] = [lastFrom(oldestEntry(table, at)), table.words[2 * at + ListEnd.Tail]];
    if (last <= 0 || last === tail) return last >= 0;
    // A call moves the end of a list by one entry.
    return pool.link(last, Link.Older) === tail || (pool.owns(tail) && pool.link(tail, Link.Older) === last);
  });
}

export function hasSoundCells({ cells, algorithmId, lastUseCell, countsCell }: LimiterTable, at: Offset): boolean {
  // The last cell of a log or a calendar is two words.
  const hasWords = algorithmId === AlgorithmId.SlidingLog || algorithmId === AlgorithmId.Calendar;
  for (let cell = cellsPerKey(algorithmId) - (hasWords ? 2 : 1); cell > 0; cell--) {
    if (!isCount(cells[at + cell])) return false;
  }
  if (countsCell !== 0 && !(isCount(cells[at + countsCell]) && isCount(cells[at + countsCell + 1]))) return false;
  return isTime(cells[at]) && isCount(cells[at + lastUseCell]);
}

function everyKey(table: HashTable, holds: (at: Offset) => boolean): boolean {
  for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
    if (table.isOccupied(at) && !holds(at)) return false;
  }
  return true;
}

function isSoundTable(table: LimiterTable | BlockTable, isSoundRecord: (at: Offset) => boolean): boolean {
  const { cells, words, counts } = table;
  const tree = table.expiry.tree;
  for (let node = 2; node < tree.length; node++) if (!(tree[node] <= tree[node >> 1])) return false;
  // The index passes over a record that has expired and must stay.
  const isInIndex = (at: Offset): boolean =>
    tree[(tree.length >> 1) + (at >> Span.Bits)] >= Number.MAX_SAFE_INTEGER - cells[at] ||
    (words[2 * at + Word.Marks] & Mark.Lowered) !== 0;
  return (
    table.hasSoundExtent &&
    counts.every(isCount) &&
    table.isOffset(counts[TableCount.Cursor]) &&
    // In this order, because a walk in sequence brings the records into the processor's cache.
    everyKey(table, (at) => isSoundRecord(at) && isInIndex(at)) &&
    table.isSound()
  );
}

/** A waiter's reservation has a negative end. */
function isSoundBlock(cells: Float64Array, at: Offset): boolean {
  const endsAt = cells[at + BlockCell.EndsAt];
  return (
    isTime(cells[at]) &&
    endsAt <= cells[at] &&
    (endsAt < 0 || (isCount(endsAt) && isCount(cells[at + BlockCell.Steps])))
  );
}

function hasSoundKeyLimits({ keyLimits: { limits }, flags }: LimiterTable): boolean {
  const mayHaveLimits = (flags & TableFlag.KeyLimits) !== 0;
  for (let i = 0; i < limits.length; i++) if (limits[i] !== 0 && !(mayHaveLimits && isCount(limits[i]))) return false;
  return true;
}

/** Each of a shard's entries must be once in a key's log or on the free list. log-pool.ts describes the levels. */
class LogCheck {
  private entries: number = 0;
  /** For each level: the last entry seen on it, and the cost of the hits before that one. */
  private readonly lastOn: Int32Array = new Int32Array(Level.Top + 1);
  private readonly costBefore: Float64Array = new Float64Array(Level.Top + 1);

  constructor(
    private readonly shard: Shard,
    private readonly seen: Uint8Array,
  ) {}

  isSound(): boolean {
    const { table, pool, index } = this.shard;
    const { owners, runs, runLength, capacity } = pool.shared;
    if (!everyKey(table, (at) => this.isSoundLog(at))) return false;
    for (let entry = pool.firstFree; entry !== 0; entry = pool.link(entry, Link.Newer)) {
      if (!this.take(entry)) return false;
    }
    let owned = 0;
    for (let run = 1; run <= runs; run++) {
      if (owners[run] === index + 1) owned += Math.min(runLength, capacity - (run - 1) * runLength);
      else if (owners[run] === 0 && run <= owners[0]) return false;
    }
    return owned === this.entries && isCount(pool.merged);
  }

  private take(entry: number): boolean {
    if (!this.shard.pool.owns(entry) || this.seen[entry] === 1) return false;
    this.seen[entry] = 1;
    this.entries++;
    return true;
  }

  private isSoundLog(at: Offset): boolean {
    const { lastOn } = this;
    const { table, pool } = this.shard;
    const { cells, words } = table;
    let [used, expired] = [0, 0];
    for (let level = 0; level <= Level.Top; level++) lastOn[level] = 0;
    for (let entry = oldestEntry(table, at); entry !== 0; entry = pool.link(entry, Link.Newer)) {
      if (!this.take(entry)) return false;
      const expires = pool.page(entry).cells[pool.offset(entry) + NodeCell.Expires];
      const cost = pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost];
      if (!isCount(cost) || !isTime(expires) || expires < expired || !this.isLinked(entry, used)) return false;
      used += cost;
      expired = expires;
    }
    for (let level = 1; level <= Level.Top; level++) {
      if (lastOn[level] !== 0 && this.linkOn(lastOn[level], level, Link.Newer) !== 0) return false;
    }
    return lastOn[0] === words[2 * at + ListEnd.Tail] && used + cells[at + Cell.NewestCost] === cells[at + Cell.Used];
  }

  private isLinked(entry: number, used: number): boolean {
    const { lastOn, costBefore } = this;
    const { pool } = this.shard;
    for (let level = 0; level === 0 || (level <= Level.Top && pool.isOnNextLevel(entry, level - 1)); level++) {
      const older = lastOn[level];
      if (this.linkOn(entry, level, Link.Older) !== older) return false;
      if (level > 0 && older !== 0) {
        const span = pool.page(older).cells[pool.offsetOn(older, level) + NodeCell.Cost];
        if (this.linkOn(older, level, Link.Newer) !== entry || span !== used - costBefore[level]) return false;
      }
      lastOn[level] = entry;
      costBefore[level] = used;
    }
    return true;
  }

  private linkOn(entry: number, level: number, field: Link): number {
    const { pool } = this.shard;
    return pool.page(entry).words[2 * pool.offsetOn(entry, level) + field];
  }
}
