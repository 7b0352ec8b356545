// The stores that decide while an asynchronous store is down. They start from the usage that it last reported.

import { startSchedule } from '../../algorithms/calendar-window.js';
import { type AlgorithmState, Cell, result } from '../../algorithms/cells.js';
import { force, freeLogEntries, measure } from '../../algorithms/dispatch.js';
import { LogPool } from '../../algorithms/log-pool.js';
import { AlgorithmId, type CompiledRate } from '../../algorithms/rate.js';
import { limiterSettings, MAX_LIMIT } from '../../core/options.js';
import { TableCount } from '../../core/stats.js';
import type { Key } from '../../core/types.js';
import { Reservations } from '../../gate/reservations.js';
import { KeyStatus, type Policy } from '../../gate/store.js';
import type { Bound } from '../../table/evicted-usage.js';
import type { TablePolicy } from '../table-policy.js';
import { InFlightStore } from './in-flight.js';
import { MemoryStore } from './store.js';

/** Two clocks that differ by less than this, in microseconds, are taken to mean the same boundary. */
const MAX_SKEW = 600_000_000;

/** A key's cells, as a server reported them. */
export interface ReportedUsage {
  /** The time until the key is like a new one, in microseconds. */
  readonly resetIn: number;
  /** The second and third cells, whose meaning depends on the algorithm. For a log, `a` is the total cost. */
  readonly a: number;
  readonly b: number;
  /** For a token bucket that refills by another limit than that of the call. */
  readonly keyLimit?: number | undefined;
  /** Times count from the report. A block that is over may still have its step remembered. */
  readonly block?: { readonly endsIn: number; readonly expiresIn: number; readonly steps: number } | undefined;
  /** The server could not write the call, so it knows nothing of the blocks that began here meanwhile. */
  readonly unwritten?: boolean;
}

/** The cells of the last usage that was measured, with times counted from the moment of its report. */
export const reported: AlgorithmState = {
  cells: new Float64Array(3),
  words: new Int32Array(0),
  pool: new LogPool(0, (length) => new Float64Array(length)),
  now: 0,
};

/** The units in use. It also fills `reported`. */
export function measureReported(rate: CompiledRate, { resetIn, a, b, keyLimit }: ReportedUsage): number {
  if (rate.algorithmId === AlgorithmId.SlidingLog) return a;
  const { cells } = reported;
  cells[0] = resetIn;
  cells[1] = a;
  cells[2] = b;
  measure(reported, 0, keyLimit === undefined ? rate : rate.withLimit(keyLimit));
  return result.used;
}

export class FallbackRateStore extends MemoryStore {
  /**
   * For each record: until this time it may have usage that was charged here and that the server knows nothing of. It
   * is empty until the first outage.
   */
  private ownUsageUntil: Float64Array = new Float64Array(0);

  /** It is asked only through the full decision, so a cached clock would cost a timer and gain nothing. */
  override begin(policy: TablePolicy, key: Key, status: KeyStatus, cost: number): void {
    super.begin(policy, key, status, cost, false);
  }

  override charge(policy: TablePolicy, key: Key, cost: number): void {
    super.charge(policy, key, cost);
    this.noteOwnUsage();
  }

  /** Replaces a key's usage and its block. */
  restore(policy: TablePolicy, key: Key, status: KeyStatus, usage: ReportedUsage): void {
    const { table } = this;
    this.locate(policy, key, status, 0, false);
    if (usage.block !== undefined && !usage.unwritten) table.blocksFor(this.at).restore(key, usage.block);
    else if (table.hasBlocks && !usage.unwritten) table.blocksFor(this.at).forget();
    // Lowering such usage would give a process a new allowance each time that the server came and went.
    if (this.hasOwnUsage()) {
      if (this.used(policy) <= measureReported(policy.rate, usage)) this.overwrite(policy, usage);
    } else if (this.at !== 0) {
      this.overwrite(policy, usage);
    } else if (usage.resetIn > 0 && !this.refusesNewKeys()) {
      // The server still has the exact usage of a key that makes way here, so that is neither counted nor told.
      const { toldFull } = this;
      const evicted = table.counts[TableCount.Evicted];
      this.toldFull = true;
      this.addKey(key);
      this.toldFull = toldFull;
      table.counts[TableCount.Evicted] = evicted;
      this.overwrite(policy, usage);
    }
    this.end();
  }

  usedBy(key: Key): number {
    this.beginLookup(key);
    const used = this.used(this.policy);
    this.end();
    return used;
  }

  protected override chargeExtra(policy: TablePolicy, key: Key, amount: number): void {
    super.chargeExtra(policy, key, amount);
    this.noteOwnUsage();
  }

  protected override addKey(key: Key, returning?: Bound): void {
    super.addKey(key, returning);
    // The record may have been another key's.
    if (this.recordIndex < this.ownUsageUntil.length) this.ownUsageUntil[this.recordIndex] = 0;
  }

  private get recordIndex(): number {
    return (this.at / this.table.stride) | 0;
  }

  private hasOwnUsage(): boolean {
    const { ownUsageUntil, recordIndex } = this;
    return recordIndex < ownUsageUntil.length && this.table.now < ownUsageUntil[recordIndex];
  }

  private noteOwnUsage(): void {
    const { table, at, recordIndex } = this;
    if (at === 0) return;
    if (recordIndex >= this.ownUsageUntil.length) {
      const grown = new Float64Array(table.capacity + 1);
      grown.set(this.ownUsageUntil);
      this.ownUsageUntil = grown;
    }
    this.ownUsageUntil[recordIndex] = Math.max(this.ownUsageUntil[recordIndex], table.cells[at]);
  }

  /** The server's clock differs from this one, so a copied period ends near a boundary and not on it. */
  private alignPeriod({ calendar }: CompiledRate): void {
    const { table, at } = this;
    calendar?.seek(table);
    if (calendar !== undefined && Math.abs(table.cells[at] - calendar.end) < MAX_SKEW) table.cells[at] = calendar.end;
    startSchedule(table, at);
  }

  private overwrite(policy: TablePolicy, { resetIn, a, b, keyLimit }: ReportedUsage): void {
    const { rate } = policy;
    const { table, at } = this;
    const { cells } = table;
    const { algorithmId, window } = rate;
    let resetAt = table.now + resetIn;
    table.refunds.disturb(at);
    table.refunds.invalidate(at);
    table.keyLimits.write(at, keyLimit === undefined ? policy : { keyLimit });
    if (algorithmId === AlgorithmId.SlidingLog) {
      // The server does not send its hits, so all count for as long as the newest.
      freeLogEntries(table, at, algorithmId);
      cells[at] = 0;
      if (a > 0) force(table, at, rate, a);
    } else {
      cells[at + Cell.Used] = a;
      if (algorithmId === AlgorithmId.SlidingWindow) cells[at + Cell.Previous] = b;
      // If this clock is behind the server's, the window that ends there must not open again here.
      const aligned = algorithmId !== AlgorithmId.TokenBucket && !rate.firstHit && !rate.calendar && resetIn > 0;
      if (aligned) resetAt = Math.max(resetAt, Math.round(resetAt / window) * window);
    }
    cells[at] = resetAt;
    if (algorithmId === AlgorithmId.Calendar) this.alignPeriod(rate);
    if (table.tracksKeys) table.touch(at, true);
    table.expiry.include(cells, at);
  }
}

/** It also counts the slots that are held on the server. */
export class FallbackInFlightStore extends InFlightStore {
  /** The slots that this process holds on the server. */
  private readonly own: Map<Key, number> = new Map();
  /** Those that others held when the server last said, as usage in a window that lasts as long as a lease. */
  private readonly others: FallbackRateStore;

  constructor(
    settings: InFlightStore['settings'],
    limit: number,
    private readonly leaseMs: number,
    reservations: Reservations,
  ) {
    super(settings, limit, reservations);
    const { maxKeys, maxKeyLength } = settings;
    const rate = { algorithm: 'fixed-window', align: 'first-hit', limit: MAX_LIMIT, window: leaseMs } as const;
    const othersSettings = limiterSettings({ ...rate, maxKeys, maxKeyLength }, 'an in-flight limit');
    this.others = new FallbackRateStore(othersSettings, new Reservations());
  }

  override begin(policy: Policy, key: Key): void {
    super.begin(policy, key);
    this.heldElsewhere = (this.own.get(key) ?? 0) + this.others.usedBy(key);
  }

  override resize({ maxKeys }: { readonly maxKeys: number }): void {
    super.resize({ maxKeys });
    this.others.resize({ ...this.others.settings, maxKeys });
  }

  countOwn(key: Key, change: 1 | -1): void {
    const count = (this.own.get(key) ?? 0) + change;
    if (count === 0) this.own.delete(key);
    else this.own.set(key, count);
  }

  /** Notes that `held` of the key's slots are taken on the server, this process's among them. */
  restore(key: Key, held: number): void {
    const count = Math.max(0, held - (this.own.get(key) ?? 0));
    const usage = { resetIn: count > 0 ? this.leaseMs * 1000 : 0, a: count, b: 0 };
    this.others.restore(this.others.policy, key, KeyStatus.Known, usage);
  }
}
