// Copies a limiter's usage, blocks and counts into a new file: for other sizes, after a reboot, and from a copy.
//
// After a power cut, or in a copy of a busy file, each page of the old file may be from a different moment. A record never lies across two pages, so
// it is true of some moment. Nothing that links records is trusted: they are found by a scan, and added anew.

import { startSchedule } from '../../algorithms/calendar-window.js';
import { Cell, type Offset } from '../../algorithms/cells.js';
import { cellsPerKey, force } from '../../algorithms/dispatch.js';
import { Link, NodeCell } from '../../algorithms/log-pool.js';
import { AlgorithmId, CompiledRate } from '../../algorithms/rate.js';
import { oldestEntry } from '../../algorithms/sliding-log.js';
import { TableCount } from '../../core/stats.js';
import type { BlockKeys } from '../../table/block-keys.js';
import { BlockCell, type BlockTable } from '../../table/blocks.js';
import { copyBounds } from '../../table/copy-bounds.js';
import { evict } from '../../table/evict.js';
import { reclaimSome } from '../../table/expiry.js';
import { type HashTable, Mark, Word } from '../../table/hash-table.js';
import type { LimiterTable } from '../../table/limiter-table.js';
import { KeyQuota, readRate } from '../sharded/header.js';
import { shardOf } from '../sharded/key-cache.js';
import { NO_LOCKS } from '../sharded/locks.js';
import { type Shard, ShardCell } from '../sharded/shard.js';
import { mismatch } from './errors.js';
import { isCount } from './format.js';
import { allowedCounter } from './holder.js';
import {
  checkRate,
  isTime,
  LABEL_LENGTH,
  type LimiterBody,
  type LimiterFile,
  type LimiterSizes,
  type storedRate,
} from './limiter-layout.js';
import type { OldFile } from './open.js';
import { hasSoundCells } from './soundness.js';

/** For a key that was added while `countPerKey` was off. */
const NO_LABEL = '?'.repeat(LABEL_LENGTH);

export class CarryOver {
  private readonly rate: CompiledRate;
  private readonly quota: KeyQuota;
  private readonly held: { keyLimit: number } = { keyLimit: 0 };
  private readonly surplus: { maxKeys: number; maxBlocks: number } = { maxKeys: 0, maxBlocks: 0 };

  /** The time as of which usage is being copied. */
  private now: number;

  /** `stored` is the rate that the new file's keys are written for. */
  constructor(
    private readonly old: OldFile<LimiterSizes, LimiterBody>,
    private readonly file: LimiterFile,
    private readonly stored: ReturnType<typeof storedRate>,
    private readonly present: number,
  ) {
    this.now = present;
    this.rate = new CompiledRate(stored.metered, 0);
    this.quota = new KeyQuota(file.body.header, NO_LOCKS, file.body.shards.length, file.config.sizes.maxKeys);
  }

  /** Throws if the new sizes leave no room for what is in force. */
  run(): void {
    const { old, file } = this;
    for (const { table } of [...old.body.shards, ...file.body.shards]) table.setRate(this.rate);
    for (const copy of [this.copyBounds, this.copyKeys]) {
      for (const shard of old.body.shards) {
        this.setTime(this.conversionTime(shard));
        shard.table.now = this.now;
        copy.call(this, shard);
      }
    }
    this.setTime(this.present);
    for (const { table } of old.body.shards) this.copyBlocks(table.blocks as BlockTable);
    for (const { table } of old.body.shards) this.copyBlockKeys((table.blocks as BlockTable).keys);
    this.copyCounts();
    for (const name of ['maxKeys', 'maxBlocks'] as const) {
      const [before, after] = [old.config.sizes[name], file.config.sizes[name]];
      if (this.surplus[name] === 0 || after >= before) continue;
      const difference = `has ${name} ${before}, and ${this.surplus[name]} of those in force do not fit in ${after}`;
      throw mismatch(file.path, difference, `Keep ${name} higher until they have lapsed`);
    }
  }

  private setTime(now: number): void {
    this.now = now;
    for (const { state, table } of this.file.body.shards) {
      state[ShardCell.Time] = now;
      table.now = now;
    }
  }

  /** A shard that has not been locked since the last change of rate is converted as of that change. */
  private conversionTime({ state }: Shard): number {
    const { rate, changedAt } = this.stored;
    const time = Math.max(changedAt, state[ShardCell.Time]);
    return state[ShardCell.Revision] !== rate.revision && isTime(time) ? Math.min(time, this.present) : this.present;
  }

  private copyKeys({ table: from, state }: Shard): void {
    const cursor = state[ShardCell.Cursor];
    const [rate, nextRate] = [ShardCell.Rate, ShardCell.NextRate].map((start) => this.shardRate(state, start));
    const { cells } = from;
    const isCalendar = this.rate.algorithmId === AlgorithmId.Calendar;
    // A calendar's key keeps its schedule after its period.
    const grace = isCalendar ? from.grace : 0;
    for (const at of this.records(from)) {
      if (!hasSoundCells(from, at)) continue;
      const to = this.tableFor(from, at);
      // A key that was reset or refunded would get its old usage back from a bound.
      const isLowered = (from.words[2 * at + Word.Marks] & Mark.Lowered) !== 0 && to.evicted?.isInUse === true;
      if (!isLowered && (cells[at] === 0 || cells[at] + grace <= this.now)) continue;
      const twin = to.find();
      // Pages of two moments may both hold the key.
      if (twin !== 0 && (to.cells[twin] - cells[at] || to.cells[twin + 1] - cells[at + 1]) >= 0) continue;
      if (twin !== 0) to.drop(twin);
      const fits = twin !== 0 || this.takePlace(to);
      if (!fits && cells[at] > this.now) this.surplus.maxKeys++;
      else if (!fits && to.evicted === undefined) continue;
      const mustLeave = !fits && to.size === 0;
      if (!fits && !mustLeave) evict(to);
      const copy = to.addKey(to.labels === undefined ? NO_LABEL : (from.labels?.read(at) ?? NO_LABEL));
      this.copyUsage(from, at, to, copy, at < cursor ? nextRate : rate);
      if (isLowered) to.markLowered(copy);
      // Its shard has no place at all, and eviction keeps the bound of its usage.
      if (mustLeave) evict(to);
    }
  }

  private copyUsage(from: LimiterTable, at: Offset, to: LimiterTable, copy: Offset, writtenFor: CompiledRate): void {
    const { algorithmId } = from;
    if (algorithmId === AlgorithmId.SlidingLog) this.replayLog(from, at, to, copy, writtenFor);
    else
      for (let word = 0; word < 2 * cellsPerKey(algorithmId); word++)
        to.words[2 * copy + word] = from.words[2 * at + word];
    if (to.algorithmId === AlgorithmId.Calendar && algorithmId !== AlgorithmId.Calendar) startSchedule(to, copy);
    this.copyExtras(from, at, to, copy);
    // A bucket's limit is on another page, so it may not be the one that the remainder was written for.
    if (algorithmId === AlgorithmId.TokenBucket)
      to.cells[copy + Cell.Remainder] %= this.held.keyLimit || writtenFor.limit;
    if (writtenFor === this.rate) to.expiry.include(to.cells, copy);
    else to.convertRate(copy, writtenFor, this.rate);
  }

  private copyBounds({ table: from, state, index }: Shard): void {
    const into = this.file.body.shards.flatMap(({ table }) => table.evicted ?? []);
    if (from.evicted === undefined || this.old.config.version === 1) return;
    if (from.evicted.isInUse && this.file.config.sizes.whenFull === 'deny') {
      const difference = 'holds the usage of evicted keys, which whenFull "deny" has no place for';
      throw mismatch(this.file.path, difference, 'Raise maxKeys, and keep whenFull until that usage has lapsed');
    }
    if (into.length === 0 || (this.old.pagesAgree && !from.evicted.isInUse)) return;
    from.evicted.convert(this.shardRate(state, ShardCell.Rate), this.rate);
    copyBounds(from.evicted, index, this.old.body.shards.length, into);
  }

  private copyExtras(from: LimiterTable, at: Offset, to: LimiterTable, copy: Offset): void {
    const { held } = this;
    if (from.algorithmId === AlgorithmId.TokenBucket) {
      from.keyLimits.read(at, held);
      if (!isCount(held.keyLimit)) held.keyLimit = 0;
      if (!to.keyLimits.matches(copy, held)) to.keyLimits.write(copy, held);
    }
    if (from.countsCell !== 0 && to.countsCell !== 0) {
      to.cells.set(from.cells.subarray(at + from.countsCell, at + from.countsCell + 2), copy + to.countsCell);
    }
    if (from.lastUseCell !== 0 && to.lastUseCell !== 0) {
      to.cells[copy + to.lastUseCell] = from.cells[at + from.lastUseCell];
      to.counts[TableCount.Uses] = Math.max(to.counts[TableCount.Uses], from.cells[at + from.lastUseCell]);
    }
  }

  /** Charges the hits again, as far as their links make sense. The rest of the key's total counts with its newest. */
  private replayLog(from: LimiterTable, at: Offset, to: LimiterTable, copy: Offset, rate: CompiledRate): void {
    const { pool, cells } = from;
    const unmerged = { ...rate, grain: 1 } as CompiledRate;
    const charge = (expires: number, cost: number): void => {
      to.now = Math.min(expires - rate.window, this.now);
      if (cost > 0 && expires > this.now) force(to, copy, unmerged, cost);
    };
    let left = cells[at + Cell.Used];
    // A charge drops the hits that are over, so an entry that was over by the last charge is from an older page.
    let last = this.old.pagesAgree ? 0 : cells[at] - rate.window - rate.grain;
    for (let entry = oldestEntry(from, at); entry > 0 && entry <= this.old.config.sizes.maxHits; ) {
      const expires = pool.page(entry).cells[pool.offset(entry) + NodeCell.Expires];
      const cost = pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost];
      const fits = isCount(cost) && cost <= left - cells[at + Cell.NewestCost];
      if (!(fits && isCount(expires) && expires > last && expires < cells[at])) break;
      charge(expires, cost);
      left -= cost;
      last = expires;
      entry = pool.link(entry, Link.Newer);
    }
    charge(cells[at], left);
    to.now = this.now;
  }

  private copyBlocks(from: BlockTable): void {
    const { now } = this;
    for (const at of this.records(from)) {
      const [expiresAt, endsAt, steps] = from.cells.subarray(at, at + BlockCell.Cells);
      if (!isTime(expiresAt) || expiresAt <= now || !isCount(steps) || !isCount(endsAt) || endsAt > expiresAt) continue;
      const to = this.tableFor(from, at).blocksFor(0);
      const twin = to.find();
      if (twin !== 0 && to.cells[twin + BlockCell.EndsAt] >= endsAt) continue;
      const isInForce = endsAt > now;
      to.restore(undefined, { endsIn: endsAt - now, expiresIn: expiresAt - now, steps });
      if (isInForce && !to.isBlocked) this.surplus.maxBlocks++;
    }
  }

  private copyBlockKeys(from: BlockKeys): void {
    const { fingerprint, shards } = this.file.body;
    for (const at of this.records(from)) {
      from.loadOwner(at, fingerprint);
      const blocks = shards[shardOf(fingerprint.hash, shards.length)].table.blocks as BlockTable;
      if (blocks.find() !== 0) blocks.keys.copyPart(from, at);
    }
  }

  /** The totals go to the first shard. */
  private copyCounts(): void {
    const { counts, blocks, pool } = this.file.body.shards[0].table;
    const sound = (count: number): number => (isCount(count) ? count : 0);
    counts[TableCount.Allowed] += sound(allowedCounter(this.old.slots, 0).total());
    for (const { table } of this.old.body.shards) {
      for (let cell = 0; cell < TableCount.Cells; cell++) {
        if (cell <= TableCount.Evicted || cell >= TableCount.Denied) counts[cell] += sound(table.counts[cell]);
      }
      (blocks as BlockTable).counts[TableCount.Evicted] += sound(
        (table.blocks as BlockTable).counts[TableCount.Evicted],
      );
      pool.merged += sound(table.pool.merged);
    }
  }

  private *records(table: HashTable): Generator<Offset> {
    const last = this.old.pagesAgree ? table.lastOffset : table.capacity * table.stride;
    // The word of a record's tag is positive in a record that is in use.
    for (let at = table.stride; at <= last; at = table.nextOffset(at)) if (table.words[2 * at + Word.W3] > 0) yield at;
  }

  /** Makes a record's key the new file's current one, and returns its table there. */
  private tableFor(from: HashTable, at: Offset): LimiterTable {
    const { fingerprint, shards } = this.file.body;
    from.loadFingerprint(at);
    fingerprint.load(from.fingerprint.w0, from.fingerprint.w1, from.fingerprint.w2, from.fingerprint.w3);
    return shards[shardOf(fingerprint.hash, shards.length)].table;
  }

  /** False also when pages of several moments hold more keys than ever were there at once. */
  private takePlace(to: LimiterTable): boolean {
    const { fingerprint, shards } = this.file.body;
    const shard = shardOf(fingerprint.hash, shards.length);
    return (
      (to.size < to.maxKeys && (this.quota.claimOf(shard) > to.size || this.quota.claim(shard))) || reclaimSome(to)
    );
  }

  /** `rate` itself, if the two are the same. */
  private shardRate(state: Float64Array, start: number): CompiledRate {
    try {
      const rate = new CompiledRate(checkRate(readRate(state, start, this.stored.metered)), 0);
      return rate.limit === this.rate.limit && rate.window === this.rate.window ? this.rate : rate;
    } catch {
      // It was never written, or only in part.
      return this.rate;
    }
  }
}
