// A shard of a limiter: a table and its part of the log pool. A thread or process may end while it changes them, so
// each change leaves enough behind for the lock's next holder to repair it.
import type { Allocator, Offset } from '../../algorithms/cells.js';
import { cellsPerKey } from '../../algorithms/dispatch.js';
import { AlgorithmId, CompiledRate } from '../../algorithms/rate.js';
import { beginShift, finishShift, oldestEntry, relink } from '../../algorithms/sliding-log.js';
import type { RateSettings } from '../../core/options.js';
import type { KeyFingerprint } from '../../table/fingerprint.js';
import { LimiterTable, type TableLayout } from '../../table/limiter-table.js';
import { RateCell, readRate, writeRate } from './header.js';
import type { ShardLogPool } from './log-pool.js';

export const enum ShardCell {
  /** The latest time that the shard has seen. */
  Time,
  /** The rate that its keys' cells are written for. */
  Rate,
  Revision = Rate + RateCell.Revision,
  /** During a change of rate: the new rate, the next record to convert, and the one that is being converted. */
  NextRate = Rate + RateCell.Cells,
  Cursor = NextRate + RateCell.Cells,
  SavedAt,
  Saved,
}

/** One table in shared memory. Only the holder of its lock may use it. */
export class Shard {
  readonly state: Float64Array;
  readonly table: LimiterTable;
  private readonly saved: Float64Array;

  constructor(
    readonly index: number,
    algorithmId: AlgorithmId,
    layout: TableLayout,
    fingerprint: KeyFingerprint,
    allocator: Allocator,
    readonly pool: ShardLogPool,
    private readonly base: RateSettings,
  ) {
    this.state = allocator.allocate(ShardCell.Saved + cellsPerKey(algorithmId));
    this.saved = this.state.subarray(ShardCell.Saved);
    this.table = new LimiterTable(algorithmId, layout, fingerprint, allocator, pool);
  }

  /** For memory that nobody else uses yet. */
  initialize(rate: RateSettings): void {
    writeRate(this.state, ShardCell.Rate, rate, 0);
  }

  /** Converts every key to a rate that has been in force since `changedAt`. */
  changeRate(rate: RateSettings, revision: number, changedAt: number): void {
    const { state, table } = this;
    if (changedAt > state[ShardCell.Time]) state[ShardCell.Time] = changedAt;
    table.now = state[ShardCell.Time];
    writeRate(state, ShardCell.NextRate, rate, revision);
    table.beginConversion(this.storedRate(ShardCell.Rate), this.storedRate(ShardCell.NextRate));
    state[ShardCell.SavedAt] = 0;
    state[ShardCell.Cursor] = table.stride;
    this.finishChange();
  }

  /** Repairs whatever a thread was doing when it ended. It can itself be cut short and run again. */
  repair(): void {
    const { state, table } = this;
    const isLog = table.algorithmId === AlgorithmId.SlidingLog;
    const cursor = state[ShardCell.Cursor] as Offset;
    table.now = state[ShardCell.Time];
    if (cursor !== 0 && state[ShardCell.SavedAt] === cursor) {
      this.convertSaved(cursor, this.storedRate(ShardCell.Rate), this.storedRate(ShardCell.NextRate));
      state[ShardCell.Cursor] = cursor + table.stride;
    }
    table.rebuild();
    table.refunds.repair();
    table.blocks?.rebuild();
    if (isLog) this.repairLogs();
    if (cursor !== 0) this.finishChange();
    // A key that was added and never written may lack its label, and would hide its bound from an eviction.
    for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
      if (table.isOccupied(at) && table.cells[at] === 0) table.reclaim(at);
    }
  }

  private repairLogs(): void {
    const { table } = this;
    const oldestEntries: number[] = [];
    for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
      if (!table.isOccupied(at)) continue;
      relink(table, at);
      table.expiry.include(table.cells, at);
      oldestEntries.push(oldestEntry(table, at));
    }
    this.pool.rebuild(oldestEntries);
  }

  private finishChange(): void {
    const { state, table } = this;
    // Once every key is converted, the old rate may be half overwritten.
    if (state[ShardCell.Cursor] <= table.lastOffset) this.convertKeys();
    state.copyWithin(ShardCell.Rate, ShardCell.NextRate, ShardCell.Cursor);
    state[ShardCell.Cursor] = 0;
  }

  private convertKeys(): void {
    const { state, table, saved } = this;
    const from = this.storedRate(ShardCell.Rate);
    const to = this.storedRate(ShardCell.NextRate);
    const isLog = table.algorithmId === AlgorithmId.SlidingLog;
    // A log's cells do not depend on the limit.
    if (isLog && from.window === to.window) state[ShardCell.Cursor] = table.lastOffset + table.stride;
    for (let at = (state[ShardCell.Cursor] | 0) as Offset; at <= table.lastOffset; at = table.nextOffset(at)) {
      if (table.isOccupied(at) && (!isLog || table.cells[at] > table.now)) {
        if (isLog) beginShift(table, at, saved);
        else for (let cell = 0; cell < saved.length; cell++) saved[cell] = table.cells[at + cell];
        state[ShardCell.SavedAt] = at;
        this.convertSaved(at, from, to);
      }
      state[ShardCell.Cursor] = at + table.stride;
    }
  }

  /** Works from `saved`, so it can be cut short and run again. */
  private convertSaved(at: Offset, from: CompiledRate, to: CompiledRate): void {
    const { table, saved } = this;
    if (table.algorithmId === AlgorithmId.SlidingLog) {
      finishShift(table, at, saved, to.window - from.window);
      table.expiry.include(table.cells, at);
    } else {
      for (let cell = 0; cell < saved.length; cell++) table.cells[at + cell] = saved[cell];
      table.convertRate(at, from, to);
    }
  }

  private storedRate(start: ShardCell.Rate | ShardCell.NextRate): CompiledRate {
    return new CompiledRate(readRate(this.state, start, this.base), 0);
  }
}
