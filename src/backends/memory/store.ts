// A rate limit's store on one private table.

import { Mode, type Offset, PRIVATE_ALLOCATOR, result } from '../../algorithms/cells.js';
import { admit, admitEach, findReset, findRetry, force, giveBack } from '../../algorithms/dispatch.js';
import { AlgorithmId, CompiledRate, rateToCompile } from '../../algorithms/rate.js';
import type { Decision } from '../../core/decision.js';
import { type LimiterSettings, type RateSettings, updatedRate } from '../../core/options.js';
import { type Stats, TableCount } from '../../core/stats.js';
import type { GateKey, Key, KeyList, PeriodStart, Rate, ViewOptions } from '../../core/types.js';
import { reportDecision } from '../../gate/observers.js';
import type { Reservations } from '../../gate/reservations.js';
import { type FastPath, KeyStatus } from '../../gate/store.js';
import { Conversion } from '../../table/conversion.js';
import { chargeAndEvict } from '../../table/evict.js';
import type { Bound } from '../../table/evicted-usage.js';
import { findNextExpiry, reclaimPastGrace, reclaimSome } from '../../table/expiry.js';
import { KeyFingerprint } from '../../table/fingerprint.js';
import { TableFlag } from '../../table/hash-table.js';
import { KeyCache } from '../../table/key-cache.js';
import { LimiterTable, type TableSizes } from '../../table/limiter-table.js';
import { type PolicyOwner, TablePolicy } from '../table-policy.js';
import { TableStore } from '../table-store.js';

/** A limiter's decision for a key whose record `cache.find` has given as `at`. */
export type Decide = (out: Decision | null, key: Key, cost: number, at: Offset) => boolean;

/** The records of a run of keys. One array serves all limiters, since no other code runs while it is in use. */
const RUN: Int32Array = /* @__PURE__ */ new Int32Array(256);

/** How many records an `update` converts at once, and how many each later call does. */
const enum Sweep {
  AtUpdate = 1024,
  PerCall = 64,
}

export class MemoryStore extends TableStore implements FastPath {
  readonly backend: 'memory' = 'memory';
  readonly scope: 'thread' = 'thread';
  readonly id: string = '';
  readonly fastPath: FastPath = this;
  readonly policy: TablePolicy;
  readonly cache: KeyCache;
  private readonly owner: PolicyOwner & { clock: PolicyOwner['clock'] };
  private readonly conversion: Conversion;
  /** Beside the clock's `charged`, for calls that did not cost 1: the cost, and the start of the run that it is for. */
  private costs: Float64Array | undefined = undefined;

  constructor(settings: LimiterSettings, reservations: Reservations) {
    super(settings, reservations);
    const rate = new CompiledRate(settings.rate, 0);
    this.table = new LimiterTable(
      rate.algorithmId,
      settings,
      new KeyFingerprint(settings.maxKeyLength),
      PRIVATE_ALLOCATOR,
    );
    this.cache = new KeyCache(this.table, reservations.lines);
    reservations.onNewLine = (key): void => {
      this.cache.hide(key);
      this.table.forgetOffsets();
    };
    this.table.cache = this.cache;
    this.conversion = new Conversion(this.table);
    // `tryUnit` does not keep per-key counts.
    this.owner = {
      name: settings.name,
      clock: this.table.tracksKeys ? undefined : this.clock,
      keyLimits: undefined,
      onOutdated: () => this.table.forgetOffsets(),
    };
    this.policy = new TablePolicy(this.owner);
    this.setRate(settings.rate, rate);
    this.clock.onStall = (first): void => this.dateRunAgain(first);
  }

  override createView(overrides: ViewOptions): TablePolicy {
    const { owner, policy } = this;
    if (owner.keyLimits === undefined && this.table.algorithmId === AlgorithmId.TokenBucket) {
      this.table.keyLimits.reserve();
      owner.keyLimits = this.table.keyLimits;
      this.setRate(policy.settings, policy.rate);
    }
    return super.createView(overrides);
  }

  get removals(): number {
    return this.table.removals;
  }

  find(key: Key): Offset {
    return this.cache.find(key);
  }

  findCached(key: GateKey): Offset {
    return this.clock.reusesLeft > 0 ? this.cache.getCached(key) : 0;
  }

  tryUnit(policy: TablePolicy, at: Offset): boolean {
    return policy.unitPath.tryCharge(this.table, at);
  }

  undoUnit(policy: TablePolicy, at: Offset): void {
    policy.unitPath.undo(this.table, at);
  }

  renewClock(): void {
    if (this.clock.isUsedUp === false) return;
    this.readClock(true);
    this.end();
  }

  testCached(policy: TablePolicy, at: Offset, cost: number): boolean {
    return this.mayUseCached(policy, at, cost) && admit(this.table, at, policy.halfRate, cost, Mode.Test);
  }

  tryCached(policy: TablePolicy, at: Offset, cost: number): boolean {
    const { table, clock } = this;
    if (this.mayUseCached(policy, at, cost) === false) return false;
    if (admit(table, at, policy.halfRate, cost, Mode.Charge) === false) return false;
    this.costs ??= new Float64Array(2 * clock.charged.length);
    this.costs[2 * clock.reusesLeft] = cost;
    this.costs[2 * clock.reusesLeft + 1] = clock.runStart;
    clock.charged[clock.reusesLeft--] = at;
    if (table.tracksKeys) table.touch(at, true);
    return true;
  }

  describeCharged(policy: TablePolicy, out: Decision, at: Offset): void {
    policy.unitPath.describe(out, this.table, at);
  }

  /**
   * The ordinary call: a cost of 1, for a key that has a record, allowed or refused on a fresh clock reading. Any other
   * gets `undefined`.
   */
  decideUnit(policy: TablePolicy, out: Decision | null, at: Offset): boolean | undefined {
    if (at === 0 || this.isOrdinary(policy, at) === false) return undefined;
    const { table } = this;
    this.readClock(policy.cachesClock);
    if (admit(table, at, policy.rate, 1, Mode.Charge) === false) {
      table.counts[TableCount.Denied]++;
      if (out !== null) this.describeRefusedUnit(policy, out, at);
      return false;
    }
    table.counts[TableCount.Allowed]++;
    if (out !== null) policy.unitPath.describe(out, table, at);
    else if (policy.allowPath !== policy.unitPath && policy.allowPath.suits(table, at) === true) this.offerReading();
    // Only allowed calls add keys, so they can do the reclaiming.
    this.end();
    return true;
  }

  /** Whether `isOrdinary` holds for every record, and no code of the user's can run and change that. */
  isAllOrdinary(policy: TablePolicy): boolean {
    return this.table.flags === 0 && this.screensKeys === false && this.isOrdinary(policy, 0);
  }

  /**
   * Unit calls on a held clock. It finds a run of keys before it charges any, so that their cache misses overlap. A key
   * without a record ends the run, since adding it may remove others.
   */
  decideRuns(policy: TablePolicy, keys: KeyList, out: Uint8Array, decide: Decide): number {
    const { table, cache } = this;
    this.readClock(false);
    cache.favourReusedKeys();
    let passed = 0;
    for (let from = 0; from < keys.length; ) {
      const most = Math.min(keys.length - from, RUN.length);
      const found = cache.findRun(keys, from, most, RUN);
      const admitted = admitEach(table, RUN, found, policy.rate, out, from);
      table.counts[TableCount.Allowed] += admitted;
      table.counts[TableCount.Denied] += found - admitted;
      passed += admitted;
      from += found;
      if (found === most) {
        this.end();
      } else {
        const answer = decide(null, keys[from], 1, 0) === true ? 1 : 0;
        out[from++] = answer;
        passed += answer;
      }
    }
    return passed;
  }

  /** A lone limiter's whole decision for a key without waiters, straight after `cache.find` gave `at`. */
  decide(policy: TablePolicy, out: Decision | null, key: Key, cost: number, at: Offset): boolean {
    if (at === 0 && cost === 1 && this.deniesWhenFull === false && this.isAllOrdinary(policy) === true) {
      return this.decideNewKey(policy, out, key);
    }
    if (policy.cachesClock === true && this.tryCached(policy, at, cost) === true) {
      if (out !== null) this.describeCharged(policy, out, at);
      return true;
    }
    if (at === 0 && this.screensKeys === true) {
      this.begin(policy, key, this.screen(key), cost, true);
    } else {
      // This is `begin`, less the search for the key.
      this.readClock(policy.cachesClock);
      this.at = at;
      this.keyRefused = false;
      if (at === 0) this.recall(policy, key, cost);
      else if (this.isConverting === true) this.conversion.convert(at);
    }
    const allowed = this.decideBegun(policy, out, key, cost);
    this.end();
    if (this.observers !== undefined) reportDecision(this.observers, key, cost, allowed);
    return allowed;
  }

  protected locate(policy: TablePolicy, key: Key, status: KeyStatus, _cost: number, cacheClock: boolean): void {
    policy.refresh();
    this.readClock(cacheClock && policy.cachesClock);
    this.keyRefused = status === KeyStatus.Refused;
    if (status === KeyStatus.Pooled) {
      this.table.fingerprint.setUnknown();
      this.at = this.table.find();
    } else {
      this.at = this.cache.findAny(key);
    }
    if (this.isConverting === true) this.conversion.convert(this.at);
  }

  protected override addKey(key: Key, returning?: Bound): void {
    super.addKey(key, returning);
    if (this.isConverting === true) this.conversion.skip(this.at);
  }

  /** A record that is not converted yet may only seem to have expired. */
  protected override tidy(): void {
    if (this.isConverting === true) this.conversion.sweep(Sweep.PerCall);
    else reclaimPastGrace(this.table);
  }

  update(changes: Partial<Rate> & PeriodStart): void {
    const settings = updatedRate(this.policy.settings, changes);
    const from = this.policy.rate;
    const changed = rateToCompile(from, settings);
    const to = changed === undefined ? from : new CompiledRate(changed, from.revision + 1);
    this.readClock(false);
    if (to !== from) {
      this.conversion.add(from, to);
      this.conversion.sweep(Sweep.AtUpdate);
    }
    this.setRate(settings, to);
    this.reservations.limitChanged();
  }

  /** For the service's reloads, whose sizes can hold what is in force. */
  resize(sizes: TableSizes): void {
    this.prune();
    this.table.resize(sizes);
    // A fallback shares this object with its store on the server, which bounds the usage of an outage by `maxKeys`.
    Object.assign(this.settings, sizes);
    this.deniesWhenFull = sizes.whenFull === 'deny';
    this.toldFull = false;
    if (this.table.tracksKeys) this.owner.clock = undefined;
    this.setRate(this.policy.settings, this.policy.rate);
  }

  override prune(): number {
    const reclaimed = super.prune();
    if (this.table.size === 0) this.table.shrink();
    if (this.table.blocks?.size === 0) this.table.blocks.shrink();
    return reclaimed;
  }

  addStats(stats: Stats): void {
    stats.maxKeys += this.settings.maxKeys;
    // Each call on the fast path is allowed and uses the cached clock once, so those calls need no count of their own.
    stats.allowed += this.clock.reuseCount;
    this.table.addStats(stats);
  }

  private setRate(settings: RateSettings, rate: CompiledRate): void {
    this.policy.set(settings, rate);
    this.table.setRate(rate);
    if (this.policy.cachesClock) this.cache.favourReusedKeys();
    // Bound keys then take up the new rate.
    this.table.forgetOffsets();
  }

  protected hasRoom(): boolean {
    if (this.table.size < this.table.maxKeys) return true;
    // Choosing a key to drop compares the usage of many.
    if (this.isConverting === true) this.conversion.finish();
    return reclaimSome(this.table);
  }

  protected findRoomTime(): void {
    findNextExpiry(this.table);
    this.table.expiry.findSoonest();
  }

  protected eachTable(visit: (table: LimiterTable) => void): void {
    this.readClock(false);
    this.conversion.finish();
    visit(this.table);
  }

  private get isConverting(): boolean {
    return (this.table.flags & TableFlag.Converting) !== 0;
  }

  /** Whether a decision on a record is the algorithm's alone, and changes nothing but its usage and one count. */
  private isOrdinary(policy: TablePolicy, at: Offset): boolean {
    if (this.table.tracksKeys === true || this.blockStepsMs !== undefined || this.observers !== undefined) return false;
    return policy.metered === true && this.table.isPlain(at, policy) === true;
  }

  /** A unit call for a key without a record. This is all that a flood needs. */
  private decideNewKey(policy: TablePolicy, out: Decision | null, key: Key): boolean {
    const { table } = this;
    this.readClock(policy.cachesClock);
    if (out === null && this.toldFull === true && chargeAndEvict(table, policy.rate) === true) {
      table.counts[TableCount.Allowed]++;
      return true;
    }
    this.at = 0;
    this.keyRefused = false;
    this.recall(policy, key, 1);
    if (this.at === 0) this.addKey(key);
    const { at } = this;
    const allowed = admit(table, at, policy.rate, 1, Mode.Charge);
    table.expiry.include(table.cells, at);
    table.counts[allowed ? TableCount.Allowed : TableCount.Denied]++;
    if (out !== null) this.describe(policy, out, 1, allowed ? null : 'rate-limited');
    this.end();
    return allowed;
  }

  /**
   * Takes a run's charges back at the time that they were given, and makes them again now. That changes nothing for a
   * key whose usage would have lasted until now anyway.
   */
  private dateRunAgain(first: number): void {
    const { table, clock, policy, costs } = this;
    const { charged, runStart } = clock;
    for (let i = first; i < charged.length; i++) {
      const at = charged[i] as Offset;
      giveBack(table, at, table.rateOfKey(at, policy), costs?.[2 * i + 1] === runStart ? costs[2 * i] : 1);
    }
    table.now = clock.now;
    for (let i = first; i < charged.length; i++) {
      const at = charged[i] as Offset;
      force(table, at, table.rateOfKey(at, policy), costs?.[2 * i + 1] === runStart ? costs[2 * i] : 1);
    }
  }

  private describeRefusedUnit(policy: TablePolicy, out: Decision, at: Offset): void {
    const { table } = this;
    findRetry(table, at, policy.rate, 1);
    out.allowed = false;
    out.limit = policy.capacity;
    out.remaining = 0;
    out.retryAfterMs = Math.max(1, Math.ceil((result.retryAt - table.now) / 1000));
    findReset(table, at, policy.rate);
    out.resetAfterMs = Math.ceil((result.resetAt - table.now) / 1000);
    out.reason = 'rate-limited';
    out.limitedBy = null;
  }

  private mayUseCached(policy: TablePolicy, at: Offset, cost: number): boolean {
    if (at === 0 || cost === 0 || this.clock.reusesLeft <= 0 || policy.cachesClock === false) return false;
    return this.table.isPlain(at, policy);
  }
}
