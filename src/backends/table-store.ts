// A rate limit over hash tables of keys: the decision, its description, and settling. The memory and sharded stores
// extend it, and differ in how `begin` finds a key's table and record.
//
// The memory store also has a fast path, which reuses a cached clock reading. An old reading can only overstate usage,
// so what it admits is truly allowed. It stops at half the capacity, so every refusal is decided on a fresh reading.

import { Mode, type Offset, result } from '../algorithms/cells.js';
import { admit, clear, convert, findRetry, force, giveBack, measure } from '../algorithms/dispatch.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { CachedClock } from '../core/cached-clock.js';
import type { Calendar } from '../core/calendar.js';
import type { Decision, Reason } from '../core/decision.js';
import { warn } from '../core/errors.js';
import { askKnownKey, checkKey, type LimiterSettings } from '../core/options.js';
import { causeIndex, type Stats, TableCount } from '../core/stats.js';
import type { BlockedKey, Key, KeyCounts, PeriodStart, Rate, Scope, ViewOptions } from '../core/types.js';
import { longestBlocks } from '../gate/blocks.js';
import type { Observer } from '../gate/observers.js';
import type { Reservations } from '../gate/reservations.js';
import { type FastPath, KeyStatus, type Receipt, statusForChange } from '../gate/store.js';
import type { RateStore } from '../limiter/sync.js';
import { evict, lastOutPeriod, restore, startOwnWindow } from '../table/evict.js';
import { Bound, Found } from '../table/evicted-usage.js';
import { reclaimPastGrace } from '../table/expiry.js';
import { TableFlag } from '../table/hash-table.js';
import type { LimiterTable } from '../table/limiter-table.js';
import { reconcileTime } from '../table/rewind.js';
import { topKeys } from '../table/top-keys.js';
import type { TablePolicy } from './table-policy.js';
import { TableReceipt } from './table-receipt.js';

const recalled: Bound = /* @__PURE__ */ new Bound();
const recalledBucket = { keyLimit: Number.NaN };

const WHEN_FULL: Readonly<Record<LimiterSettings['whenFull'], string>> = {
  'evict-lightest': 'Nobody gets more than the limit, but keys that are not held may get less',
  'evict-lru': 'The usage of the keys that are evicted is forgiven',
  deny: 'New keys are refused',
};

export abstract class TableStore implements RateStore {
  readonly isAsync: false = false;
  abstract readonly backend: 'memory' | 'shared' | 'file';
  abstract readonly scope: Scope;
  abstract readonly id: string;
  abstract readonly fastPath: FastPath | undefined;
  abstract readonly policy: TablePolicy;
  readonly settings: LimiterSettings;
  readonly reservations: Reservations;
  observers: readonly Observer[] | undefined = undefined;

  protected readonly clock: CachedClock;
  // Settings objects come in many shapes, which V8 is slow to read from. These two are needed on every call.
  protected readonly screensKeys: boolean;
  protected deniesWhenFull: boolean;
  // Set by `begin`: the key's table, its record or 0, and whether `knownKey` refused it.
  table!: LimiterTable;
  protected at: Offset = 0;
  protected keyRefused: boolean = false;
  /** The record that `recall` has made for this call, or 0, and its first two cells. */
  private recalledAt: Offset = 0;
  private readonly recalledCells: Float64Array = new Float64Array(3);
  private recalledFloor: boolean = false;
  /** The calendar of the call that recalled a key, unless that is a view's, which aligns the key's period itself. */
  private recalledCalendar: Calendar | undefined = undefined;
  /** Whether the user has been told that the table is full. */
  protected toldFull: boolean = false;
  /** Set if the limiter has `blockFor`, or once this thread has called `block`. */
  private usesBlocks: boolean;
  protected blockStepsMs: readonly number[] | undefined;

  constructor(settings: LimiterSettings, reservations: Reservations) {
    this.settings = settings;
    this.reservations = reservations;
    this.screensKeys = settings.knownKey !== undefined;
    this.deniesWhenFull = settings.whenFull === 'deny';
    this.blockStepsMs = settings.blockStepsMs;
    this.usesBlocks = settings.blockStepsMs !== undefined;
    this.clock = new CachedClock(settings.clock, settings.rate.calendar !== undefined);
  }

  /** `begin`, but a key that was evicted stays absent. */
  protected abstract locate(policy: TablePolicy, key: Key, status: KeyStatus, cost: number, cacheClock: boolean): void;
  abstract addStats(stats: Stats): void;
  abstract update(changes: Partial<Rate> & PeriodStart): void;
  /** Whether the key, which has no record, can be added without evicting. It may reclaim others to make it so. */
  protected abstract hasRoom(): boolean;
  /** Sets `result.retryAt` to when a full table next has room. */
  protected abstract findRoomTime(): void;
  /** Calls `visit` on each table, locked and at the present time. */
  protected abstract eachTable(visit: (table: LimiterTable) => void): void;

  begin(policy: TablePolicy, key: Key, status: KeyStatus, cost: number, cacheClock: boolean): void {
    this.locate(policy, key, status, cost, cacheClock);
    if (this.at === 0) this.recall(policy, key, cost);
  }

  /** A key that has a record is not asked about again. */
  screen(key: Key): KeyStatus {
    const { knownKey, maxKeyLength, unknownKeys } = this.settings;
    checkKey(key, maxKeyLength);
    if (knownKey === undefined) return KeyStatus.Known;
    this.beginLookup(key);
    const hasRecord = this.at !== 0;
    this.end();
    if (hasRecord || askKnownKey(knownKey, key)) return KeyStatus.Known;
    return unknownKeys === 'share' ? KeyStatus.Pooled : KeyStatus.Refused;
  }

  /** Whether a call for this key may have a waiter of this thread ahead of it. */
  mayHaveWaiters(key: Key): boolean {
    const { lines } = this.reservations;
    return lines.size > 0 && (this.screensKeys || lines.has(key));
  }

  enableFastPaths(enabled: boolean): void {
    this.clock.enableCaching(enabled);
  }

  holdClock(): void {
    this.clock.hold();
  }

  releaseClock(): void {
    this.clock.release();
  }

  createView(overrides: ViewOptions): TablePolicy {
    return this.policy.createView(overrides);
  }

  test(policy: TablePolicy, cost: number, seniority?: number): Reason | null {
    if (this.keyRefused) return 'unknown-key';
    if (cost > policy.capacity) return 'cost-too-high';
    if (this.table.hasBlocks === false) return this.testUsage(policy, cost);
    if (this.table.blocksFor(this.at).isBlocked) return 'blocked';
    return this.testUsage(policy, cost) ?? (cost > 0 && this.isReservedElsewhere(seniority) ? 'queued' : null);
  }

  charge(policy: TablePolicy, key: Key, cost: number): void {
    if (cost === 0 || !policy.metered) return;
    const isNew = this.at === 0;
    if (isNew) this.addKey(key);
    const converted = this.table.isPlain(this.at, policy) === false && this.prepareBucket(policy);
    admit(this.table, this.at, policy.rate, cost, Mode.Charge);
    // A calendar's period may have moved to an earlier end.
    if (isNew || converted || policy.rate.calendar !== undefined) this.table.expiry.include(this.table.cells, this.at);
  }

  /** Replaces `blockFor`, when the service reloads its rules. Blocks in force keep their ends. */
  changeBlockSteps(stepsMs: readonly number[] | undefined): void {
    this.blockStepsMs = stepsMs;
    this.usesBlocks ||= stepsMs !== undefined;
  }

  startBlock(key: Key): void {
    if (this.blockStepsMs === undefined) return;
    this.table.blocksFor(this.at).escalate(key, this.blockStepsMs);
    this.clock.endRun();
  }

  used(policy: TablePolicy): number {
    measure(this.table, this.at, this.table.rateOfKey(this.at, policy));
    return result.used;
  }

  adjust(policy: TablePolicy, key: Key, amount: number): void {
    const { table, at } = this;
    if (amount > 0 && !this.keyRefused) this.chargeExtra(policy, key, amount);
    if (amount >= 0 || at === 0) return;
    const rate = table.rateOfKey(at, policy);
    giveBack(table, at, rate, -amount);
    table.markLowered(at);
    table.expiry.include(table.cells, at);
    table.refunds.disturb(at);
    if (table.refunds.hasPermits(at)) this.noteLevel(rate);
  }

  count(reason: Reason | null): void {
    const { table } = this;
    table.counts[reason === null ? TableCount.Allowed : TableCount.Denied + causeIndex(reason)]++;
    if (table.tracksKeys && this.at !== 0) table.touch(this.at, reason === null);
  }

  describe(policy: TablePolicy, out: Decision, cost: number, reason: Reason | null): void {
    const { table, at } = this;
    const rate = table.isPlain(at, policy) === true ? policy.rate : this.table.rateOfKey(this.at, policy);
    this.describeUsage(policy, rate, out);
    if (!policy.metered) {
      out.remaining = policy.capacity;
      out.resetAfterMs = 0;
    }
    const noRoom = reason === 'table-full' || (at === 0 && policy.metered && this.refusesNewKeys());
    if (this.keyRefused || noRoom || (table.hasBlocks && this.isReservedElsewhere(undefined))) out.remaining = 0;
    if (reason === null) return;
    out.allowed = false;
    out.reason = reason;
    // A blocked call may have to wait for its usage too.
    const cause = reason === 'blocked' ? this.testUsage(policy, cost) : reason;
    if (cause === 'rate-limited') findRetry(table, at, rate, cost);
    else if (cause === 'table-full') this.findRoomTime();
    else result.retryAt = cause === null || cause === 'queued' ? table.now : Number.POSITIVE_INFINITY;
    out.retryAfterMs = Math.max(1, Math.ceil((result.retryAt - table.now) / 1000));
    if (table.hasBlocks) table.blocksFor(at).describe(out);
  }

  end(): void {
    if (this.recalledAt !== 0) this.endRecall();
    this.tidy();
  }

  /** The little upkeep that each call does. */
  protected tidy(): void {
    reclaimPastGrace(this.table);
  }

  receipt(policy: TablePolicy, key: Key, status: KeyStatus, cost: number): Receipt {
    return new TableReceipt(this, policy, key, status, cost, this.table, this.at);
  }

  /** Takes a receipt's charge to its actual cost. */
  settle(receipt: TableReceipt, actual: number): void {
    const { policy, key, cost } = receipt;
    this.begin(policy, key, receipt.status, actual > cost ? 1 : 0, false);
    try {
      this.settleBegun(receipt, actual);
    } finally {
      this.end();
    }
    if (actual < cost) this.reservations.freed(key);
  }

  /** What `settle` does between `begin` and `end`. */
  settleBegun(receipt: TableReceipt, actual: number): void {
    receipt.close(this.table, this.at, receipt.cost - actual);
    if (actual > receipt.cost) this.chargeExtra(receipt.policy, receipt.key, actual - receipt.cost);
  }

  /** With no block to lift, one unknown key's reset leaves the usage of the whole pool alone. */
  reset(key: Key, status?: KeyStatus): boolean {
    checkKey(key, this.settings.maxKeyLength);
    this.begin(this.policy, key, status ?? (this.usesBlocks ? statusForChange(this, key) : KeyStatus.Known), 0, false);
    const { table, at } = this;
    const hadBlock = table.hasBlocks && table.blocksFor(at).forget();
    const hadUsage = this.used(this.policy) > 0;
    if (at !== 0) this.forget();
    this.end();
    this.reservations.freed(key);
    return hadBlock || hadUsage;
  }

  block(key: Key, durationMs: number, status?: KeyStatus): boolean {
    checkKey(key, this.settings.maxKeyLength);
    this.beginLookup(key, status ?? statusForChange(this, key));
    this.usesBlocks = true;
    const blocked = this.table.blocksFor(this.at).block(key, durationMs);
    this.end();
    return blocked;
  }

  unblock(key: Key, status?: KeyStatus): boolean {
    checkKey(key, this.settings.maxKeyLength);
    this.beginLookup(key, status ?? statusForChange(this, key));
    const lifted = this.table.hasBlocks && this.table.blocksFor(this.at).unblock();
    this.end();
    this.reservations.freed(key);
    return lifted;
  }

  blocks(max: number): BlockedKey[] {
    const found: BlockedKey[][] = [];
    this.eachTable((table) => found.push(table.blocks?.list(max) ?? []));
    return longestBlocks(found, max);
  }

  prune(): number {
    let reclaimed = 0;
    this.eachTable((table) => {
      reclaimed += table.prune();
    });
    return reclaimed;
  }

  topKeys(n: number, by: 'allowed' | 'denied'): KeyCounts[] {
    const found: KeyCounts[][] = [];
    this.eachTable((table) => found.push(topKeys(table, n, by)));
    return found
      .flat()
      .sort((a, b) => b[by] - a[by])
      .slice(0, n);
  }

  /** All that comes between `begin` and `end`, for a lone limiter without waiters. */
  protected decideBegun(policy: TablePolicy, out: Decision | null, key: Key, cost: number): boolean {
    const { table, at } = this;
    let reason: Reason | null;
    const isCharge = at !== 0 && cost > 0 && cost <= policy.capacity && policy.metered === true;
    if (
      isCharge &&
      this.keyRefused === false &&
      this.blockStepsMs === undefined &&
      table.isPlain(at, policy) === true
    ) {
      // This is `test` and `charge` for a key that has a record, with the arithmetic done once.
      reason = admit(table, at, policy.rate, cost, Mode.Charge) === true ? null : 'rate-limited';
    } else {
      reason = this.testAndCharge(policy, key, cost);
    }
    if (cost !== 0) this.count(reason);
    if (out !== null) this.describe(policy, out, cost, reason);
    return reason === null;
  }

  /** Whether a waiter of another thread is ahead of a call with this seniority. A private table has none. */
  protected isReservedElsewhere(_seniority: number | undefined): boolean {
    return false;
  }

  /** `begin`, for work that charges nothing. */
  protected beginLookup(key: Key, status: KeyStatus = KeyStatus.Known): void {
    this.locate(this.policy, key, status, 0, false);
  }

  /** With `cache`, the next calls on the fast path may reuse the reading. */
  protected readClock(cache: boolean): void {
    this.clock.read();
    if (this.clock.followsWallClock === true) reconcileTime(this.table, this.clock);
    this.table.now = this.clock.now;
    if (cache === true) this.offerReading();
  }

  protected offerReading(): void {
    // The fast path looks for neither blocks nor permits, so it must stay closed while there are any.
    if ((this.table.flags & ~TableFlag.KeyLimits) === 0) this.clock.offer();
  }

  /** For a key without a record. If it may have been evicted, it gets one that starts from the bound of its usage. */
  protected recall(policy: TablePolicy, key: Key, cost: number): void {
    const { table } = this;
    if (table.evicted?.isInUse !== true || this.keyRefused) return;
    const found = table.evicted.find(recalled);
    if (found === Found.Nothing) return;
    const fits = cost > 0 && recalled.amount + cost <= policy.capacity;
    this.addKey(key, fits && found === Found.OwnSlot ? recalled : undefined);
    const { at, recalledCells } = this;
    restore(table, at, recalled);
    this.recalledAt = at;
    this.recalledFloor = found === Found.Floor;
    this.recalledCalendar = policy.rate.namesCalendar ? undefined : policy.rate.calendar;
    if (fits && this.recalledFloor) startOwnWindow(table, at);
    recalledCells[0] = table.cells[at];
    recalledCells[1] = table.cells[at + 1];
    table.keyLimits.read(at, recalledBucket);
    recalledCells[2] = recalledBucket.keyLimit;
  }

  /** A record that the call has left as it was says no more than the bound, and would pass for the key's own usage. */
  private endRecall(): void {
    const { table, recalledAt: at, recalledCells } = this;
    this.recalledAt = 0;
    table.keyLimits.read(at, recalledBucket);
    // A bucket that is charged under a higher limit may be full again at the same time as before.
    const hasSameLimit = recalledBucket.keyLimit === recalledCells[2];
    const looksSame = hasSameLimit && table.cells[at] === recalledCells[0] && table.cells[at + 1] === recalledCells[1];
    if (looksSame && !table.isBelowBound(at)) {
      table.drop(at);
      return;
    }
    if (this.recalledFloor && table.cells[at + 1] > recalledCells[1]) startOwnWindow(table, at);
    if (this.recalledCalendar !== undefined) lastOutPeriod(table, at, this.recalledCalendar);
    table.expiry.include(table.cells, at);
  }

  protected addKey(key: Key, returning?: Bound): void {
    if (!this.hasRoom()) this.evictFrom(this.table, returning);
    this.at = this.table.addKey(key);
  }

  protected evictFrom(table: LimiterTable, returning?: Bound): void {
    if (this.toldFull === false) this.tellFull();
    evict(table, returning);
  }

  protected refusesNewKeys(): boolean {
    if (this.deniesWhenFull === false || this.hasRoom()) return false;
    if (this.toldFull === false) this.tellFull();
    return true;
  }

  private tellFull(): void {
    const { name, maxKeys, whenFull } = this.settings;
    this.toldFull = true;
    warn(
      'RATESHIELD_TABLE_FULL',
      `The limit "${name}" holds its maxKeys of ${maxKeys}. ${WHEN_FULL[whenFull]}. Raise maxKeys.`,
    );
  }

  /** Makes the key like a new one. Its record stays while a bound would otherwise bring its usage back. */
  private forget(): void {
    const { table, at } = this;
    table.refunds.disturb(at);
    table.refunds.invalidate(at);
    table.markLowered(at);
    if (!table.isWorthKeeping(at)) {
      table.drop(at);
      return;
    }
    clear(table, at, table.algorithmId);
    table.expiry.include(table.cells, at);
  }

  private testAndCharge(policy: TablePolicy, key: Key, cost: number): Reason | null {
    const reason = this.test(policy, cost);
    if (reason === null) this.charge(policy, key, cost);
    else if (reason === 'rate-limited' && cost !== 0) this.startBlock(key);
    return reason;
  }

  private testUsage(policy: TablePolicy, cost: number): Reason | null {
    const { table, at } = this;
    if (!policy.metered) return null;
    if (at === 0) return cost > 0 && this.refusesNewKeys() ? 'table-full' : null;
    const rate = table.isPlain(at, policy) === true ? policy.rate : this.table.rateOfKey(this.at, policy);
    if (rate === policy.rate) return admit(table, at, rate, cost, Mode.Test) ? null : 'rate-limited';
    measure(table, at, rate);
    return result.used + cost <= policy.capacity ? null : 'rate-limited';
  }

  /** Before a token bucket is charged: makes it refill by the policy's limit. Returns whether its cells have changed. */
  private prepareBucket(policy: TablePolicy): boolean {
    const { table, at } = this;
    if (table.algorithmId !== AlgorithmId.TokenBucket) return false;
    const from = table.rateOfKey(at, policy);
    const converts = from.limit !== policy.rate.limit;
    if (converts) table.refunds.disturb(at);
    if (table.refunds.hasPermits(at)) this.noteLevel(from);
    if (converts) convert(table, at, from, policy.rate);
    table.keyLimits.write(at, policy);
    return converts;
  }

  /** For a key with open permits, at a low point of its usage. */
  private noteLevel(rate: CompiledRate): void {
    const { table, at } = this;
    table.slots.findLowPoint(at, rate);
    if (table.cells[at] <= table.now) table.refunds.invalidate(at);
    else table.refunds.noteLevel(at);
  }

  private describeUsage({ capacity }: TablePolicy, rate: CompiledRate, out: Decision): void {
    const { table, at } = this;
    measure(table, at, rate);
    const resetIn = (rate.calendar === undefined ? table.cells[at] : result.resetAt) - table.now;
    out.allowed = true;
    out.limit = capacity;
    out.remaining = result.used < capacity ? capacity - result.used : 0;
    out.retryAfterMs = 0;
    out.resetAfterMs = resetIn > 0 ? Math.ceil(resetIn / 1000) : 0;
    out.reason = null;
    out.limitedBy = null;
  }

  /** Charges even past the limit. */
  protected chargeExtra(policy: TablePolicy, key: Key, amount: number): void {
    if (!policy.metered || (this.at === 0 && this.refusesNewKeys())) return;
    if (this.at === 0) this.addKey(key);
    this.prepareBucket(policy);
    force(this.table, this.at, policy.rate, amount);
    this.table.expiry.include(this.table.cells, this.at);
  }
}
