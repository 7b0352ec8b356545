import { randomInt } from 'node:crypto';
import { AlgorithmId } from '../../algorithms/rate.js';
import { copyDecision, createDecision, type Decision } from '../../core/decision.js';
import type { RateShieldError } from '../../core/errors.js';
import { type LimiterSettings, type RateSettings, updatedRate } from '../../core/options.js';
import type { Stats } from '../../core/stats.js';
import type { Key, PeriodStart, Rate } from '../../core/types.js';
import { reportDecision } from '../../gate/observers.js';
import { Reservations } from '../../gate/reservations.js';
import { KeyStatus, RESERVATION_MS, type TransactionMember } from '../../gate/store.js';
import type { Bound } from '../../table/evicted-usage.js';
import { findNextExpiry, reclaimSome } from '../../table/expiry.js';
import type { LimiterTable } from '../../table/limiter-table.js';
import { reconcileTime } from '../../table/rewind.js';
import { TablePolicy } from '../table-policy.js';
import type { TableReceipt } from '../table-receipt.js';
import { TableStore } from '../table-store.js';
import type { AllowedCounter } from './allowed-counter.js';
import { HeaderLock, KeyQuota, type RateRevision, SharedRate } from './header.js';
import { ShardKeyCache } from './key-cache.js';
import type { ShardViews } from './layout.js';
import type { ShardLocks } from './locks.js';
import { type Shard, ShardCell } from './shard.js';
import { Transaction } from './transaction.js';
import type { UndoRecords } from './undo.js';

/**
 * One thread's store on shards that other threads or processes use too. Finding or adding a key, deciding and
 * evicting all happen under the one lock of the key's shard.
 */
export abstract class ShardedStore extends TableStore {
  readonly id: string;
  readonly policy: TablePolicy;
  readonly fastPath: undefined = undefined;
  readonly undo: UndoRecords;
  /** Called when a call finds that another store has changed the rate. */
  onRateChange: (() => void) | undefined = undefined;
  private readonly cache: ShardKeyCache;
  private readonly shards: readonly Shard[];
  private readonly allowed: AllowedCounter;
  private readonly locks: ShardLocks;
  private readonly sharedRate: SharedRate;
  private readonly quota: KeyQuota;
  /** The fast path's time. A stalled thread could not date its charges again before others acted, so each call reads it. */
  private readonly reading = { reusesLeft: 0, millisecond: Number.NaN, minute: 0, charged: new Int32Array(2) };
  /** The fast path reclaims nothing and leaves the shard's time alone, so some calls pass it by. */
  private unitCalls: number = 0;
  /** Tells this store's reservations from those of other threads. */
  private readonly ownerId: number = randomInt(1, 2 ** 30);
  private readonly scratch: Decision = createDecision();
  private shard: Shard;
  /** Whether the present call, or else the next, keeps an undo record. */
  private isUndoable: boolean;
  private locked: boolean = false;
  private revision: number = -1;
  private meteredRate: RateSettings;

  /** With `undoesAll`, every call but those of the fast path keeps an undo record. */
  constructor(
    settings: LimiterSettings,
    id: string,
    views: ShardViews,
    locks: ShardLocks,
    allowed: AllowedCounter,
    undo: UndoRecords,
    private readonly undoesAll: boolean,
  ) {
    super(settings, new Reservations());
    const count = views.shards.length;
    // Under a shard's lock, the rate must stay that of the shard.
    const refresh = (): void => {
      if (!this.locked) this.refreshRate();
    };
    this.policy = new TablePolicy({ name: settings.name, clock: this.reading, refresh });
    this.id = id;
    this.cache = new ShardKeyCache(views.fingerprint, count);
    this.shards = views.shards;
    this.shard = views.shards[0];
    this.table = this.shard.table;
    this.allowed = allowed;
    this.locks = locks;
    this.undo = undo;
    this.isUndoable = undoesAll;
    this.sharedRate = new SharedRate(views.header, locks, count + HeaderLock.Rate, settings.rate);
    this.quota = new KeyQuota(views.header, locks, count, settings.maxKeys);
    this.meteredRate = settings.rate;
    this.refreshRate();
  }

  /** By what this store's repair finds a transaction's coordinator. */
  abstract addressOf(coordinator: ShardedStore): string;

  /** The decision for a key that has no waiters in this thread. */
  decide(policy: TablePolicy, out: Decision | null, key: Key, cost: number): boolean {
    const shard = this.shards[this.cache.select(key)];
    const mayBeQuick = cost === 1 && policy.cachesClock === true && (++this.unitCalls & 63) !== 0;
    if (mayBeQuick && this.observers === undefined && this.tryUnit(policy, out, key, shard) === true) return true;
    return this.decideInFull(policy, out, key, cost, shard);
  }

  private decideInFull(policy: TablePolicy, out: Decision | null, key: Key, cost: number, shard: Shard): boolean {
    if (this.screensKeys === false) {
      this.beginInShard(policy, shard, KeyStatus.Known, cost);
      this.cache.note(key, this.at, this.quota.claimed);
      if (this.at === 0) this.recall(policy, key, cost);
    } else {
      this.begin(policy, key, this.screen(key), cost, false);
    }
    let allowed: boolean;
    try {
      allowed = this.decideBegun(policy, out, key, cost);
    } finally {
      this.end();
    }
    if (this.observers !== undefined) reportDecision(this.observers, key, cost, allowed);
    return allowed;
  }

  protected locate(policy: TablePolicy, key: Key, status: KeyStatus, cost: number): void {
    const shard = status === KeyStatus.Pooled ? this.cache.selectUnknown() : this.cache.select(key);
    this.beginInShard(policy, this.shards[shard], status, cost);
  }

  reserve(seniority: number | undefined): void {
    const { table, at, ownerId } = this;
    if (seniority !== undefined) table.blocksFor(at).reserve(ownerId, seniority, RESERVATION_MS);
    else if (table.hasBlocks) table.blocksFor(at).dropReservation(ownerId);
  }

  protected override isReservedElsewhere(seniority: number = Number.POSITIVE_INFINITY): boolean {
    return this.table.blocksFor(this.at).isReserved(this.ownerId, seniority);
  }

  createTransaction(members: readonly TransactionMember[]): Transaction {
    return new Transaction(members as readonly TransactionMember<ShardedStore>[]);
  }

  coordinate(transaction: Transaction): void {
    this.keepUndo();
    this.undo.coordinate(this.shard, transaction);
  }

  follow(transaction: Transaction, address: Int32Array): void {
    this.keepUndo();
    this.undo.follow(this.shard, transaction, address);
  }

  commit(): void {
    this.undo.commit(this.shard);
  }

  // A log gives back one hit at a time, so these two keep an undo record outside a transaction too.
  override adjust(policy: TablePolicy, key: Key, amount: number): void {
    if (amount < 0 && this.table.algorithmId === AlgorithmId.SlidingLog) this.keepUndo();
    super.adjust(policy, key, amount);
  }

  override settle(receipt: TableReceipt, actual: number): void {
    if (actual < receipt.cost && this.table.algorithmId === AlgorithmId.SlidingLog) this.isUndoable = true;
    super.settle(receipt, actual);
  }

  override end(): void {
    if (this.isUndoable === true) this.undo.discard(this.shard);
    this.isUndoable = this.undoesAll;
    this.leaveShard();
  }

  /** Apart from `end`, so that V8 inlines all that it calls. */
  private leaveShard(): void {
    try {
      super.end();
      if (!this.keepsSparePlace()) this.releaseQuota();
    } catch (error) {
      // The call has been decided, so it must not fail. The shard's next call gives the spare place back.
      if ((error as RateShieldError).code !== 'RATESHIELD_LOCK_TIMEOUT') throw error;
    } finally {
      this.unlockShard();
    }
  }

  update(changes: Partial<Rate> & PeriodStart): void {
    this.changeRate((rate) => updatedRate(rate, changes));
  }

  /** Takes effect in one write, after everything that can fail or take long. */
  protected changeRate(change: (rate: RateSettings) => RateSettings): void {
    // Only the last change's time is kept, so every shard must have had the one before.
    this.eachTable(() => {});
    this.adoptRate(this.sharedRate.update(change, this.clock.now));
    this.reservations.limitChanged();
  }

  addStats(stats: Stats): void {
    stats.maxKeys += this.settings.maxKeys;
    stats.allowed += this.allowed.total();
    const { keys } = stats;
    this.eachTable((table) => table.addStats(stats));
    // Shards are read one after another, so quota that moved between two of them may be seen twice.
    stats.keys = Math.min(stats.keys, keys + this.settings.maxKeys);
  }

  /** `begin` has claimed a place if there was one, so that nothing waits for a lock once a call may have charged. */
  protected hasRoom(): boolean {
    return this.quota.claimOf(this.shard.index) > this.table.size || reclaimSome(this.table);
  }

  protected findRoomTime(): void {
    findNextExpiry(this.table);
    const { table } = this.table.size < this.table.maxKeys ? this.soonestShard() : this.shard;
    table.expiry.findSoonest();
  }

  protected eachTable(visit: (table: LimiterTable) => void): void {
    for (const shard of this.shards) {
      this.lockShard(shard, this.policy);
      try {
        visit(shard.table);
      } finally {
        this.end();
      }
    }
  }

  /** The fast path, as in a private store. It writes only the lock and the key's record, which threads contend for. */
  private tryUnit(policy: TablePolicy, out: Decision | null, key: Key, shard: Shard): boolean {
    const { table, state, index } = shard;
    const { clock, locks, cache, reading } = this;
    clock.read();
    if (locks.lock(index) === true) this.repair(shard);
    const current =
      this.sharedRate.revision === this.revision && state[ShardCell.Revision] === this.policy.rate.revision;
    const at = cache.find(table);
    table.now = Math.max(clock.now, state[ShardCell.Time]);
    reading.reusesLeft = 1;
    if (table.algorithmId === AlgorithmId.SlidingLog) reading.millisecond = Math.floor(table.now / 1000) * 1000;
    if (table.algorithmId === AlgorithmId.Calendar) reading.minute = (table.now / 60_000_000) | 0;
    policy.refresh();
    const charged = current && table.isPlain(at, policy) === true && policy.unitPath.tryCharge(table, at) === true;
    if (charged) {
      this.allowed.increment();
      if (table.tracksKeys === true) table.touch(at, true);
      // Into our own object, because a write to the caller's could throw with the lock held.
      if (out !== null) policy.unitPath.describe(this.scratch, table, at);
    }
    locks.unlock(index);
    cache.note(key, at, this.quota.claimed);
    if (charged && out !== null) copyDecision(out, this.scratch);
    return charged;
  }

  private beginInShard(policy: TablePolicy, shard: Shard, status: KeyStatus, cost: number): void {
    this.keyRefused = status === KeyStatus.Refused;
    this.lockShard(shard, policy);
    this.at = this.cache.find(this.table);
    if (this.at === 0 && this.mayAdd(policy, cost)) this.makeRoom(policy, shard);
    if (this.isUndoable === true) this.undo.save(shard, this.at);
  }

  protected override addKey(key: Key, returning?: Bound): void {
    super.addKey(key, returning);
    if (this.isUndoable === true) this.undo.save(this.shard, this.at);
  }

  protected override recall(policy: TablePolicy, key: Key, cost: number): void {
    super.recall(policy, key, cost);
    if (this.isUndoable === true) this.undo.save(this.shard, this.at);
  }

  private keepUndo(): void {
    if (this.isUndoable === false) this.undo.save(this.shard, this.at);
    this.isUndoable = true;
  }

  /** Leaves the key's shard locked, or none if it throws. */
  private makeRoom(policy: TablePolicy, shard: Shard): void {
    try {
      for (let other = this.shardToFree(undefined); other !== undefined; other = this.shardToFree(other)) {
        // A shard with no key of its own to evict must evict another shard's, and take over its quota.
        const mustEvict = this.table.size === 0 && !this.deniesWhenFull && !this.mayHaveExpired(other);
        this.unlockShard();
        this.lockShard(other, policy);
        if (!reclaimSome(other.table)) {
          if (mustEvict && other.table.size > 0) this.evictFrom(other.table);
          else findNextExpiry(other.table);
        }
        this.releaseQuota();
        this.unlockShard();
        this.lockShard(shard, policy);
        this.at = this.cache.find(this.table);
        if (this.at !== 0) return;
      }
    } catch (error) {
      if (this.locked) this.unlockShard();
      throw error;
    }
  }

  /**
   * An evicted key that is refused leaves a place empty. If that went to another shard, a shard would shrink with each
   * refusal, and be left with more evicted keys than it has bounds for.
   */
  private keepsSparePlace(): boolean {
    const { size, evicted } = this.shard.table;
    return evicted?.isInUse === true && size > 0 && this.quota.claimOf(this.shard.index) === size + 1;
  }

  private releaseQuota(): void {
    const { quota, shard } = this;
    if (quota.claimOf(shard.index) > shard.table.size) quota.release(shard.index, shard.table.size);
  }

  private mayAdd(policy: TablePolicy, cost: number): boolean {
    if (this.keyRefused) return false;
    if (this.table.evicted?.isInUse) return true;
    if (!policy.metered) return false;
    // Under 'deny' every answer depends on whether there is room.
    return this.deniesWhenFull || (cost > 0 && cost <= policy.capacity);
  }

  /** When the key quota is used up: the shard in which to make room before a new key is decided. */
  private shardToFree(visited: Shard | undefined): Shard | undefined {
    const { table, quota } = this;
    const { index } = this.shard;
    if (quota.claimOf(index) > table.size || table.size === table.maxKeys) return undefined;
    if (quota.claim(index) || reclaimSome(table)) return undefined;
    const soonest = this.soonestShard();
    if (this.mayHaveExpired(soonest)) return soonest;
    // A refusal must say truly when there will be room, and the soonest bound may be stale.
    if (this.deniesWhenFull) return soonest === visited ? undefined : soonest;
    return table.size > 0 ? undefined : this.fullestShard();
  }

  private fullestShard(): Shard {
    return this.shards.reduce((a, b) => (this.quota.claimOf(b.index) > this.quota.claimOf(a.index) ? b : a));
  }

  /** Reads other shards without their locks, which is safe for a hint. */
  private soonestShard(): Shard {
    const { shards } = this;
    let soonest = this.shard;
    for (let i = 0; i < shards.length; i++) {
      if (shards[i].table.expiry.isSoonerThan(soonest.table.expiry)) soonest = shards[i];
    }
    return soonest;
  }

  private mayHaveExpired({ table }: Shard): boolean {
    return table.expiry.mayHaveExpired(this.clock);
  }

  /** Locks a shard, and brings its time and rate up to date. */
  protected lockShard(shard: Shard, policy: TablePolicy): void {
    const { table, state } = shard;
    // The user's clock may throw or call back, so it is read outside the lock. The system's is read inside, where
    // no thread can have seen a later time.
    if (this.clock.system === undefined) this.readClock(false);
    for (;;) {
      // Reading a new rate may time out, so that too is done outside the lock.
      this.refreshRate();
      if (this.locks.lock(shard.index)) this.repair(shard);
      if (this.sharedRate.revision === this.revision) break;
      this.locks.unlock(shard.index);
    }
    this.shard = shard;
    this.table = table;
    this.locked = true;
    policy.refresh();
    if (this.clock.system !== undefined) this.clock.read();
    if (this.clock.followsWallClock) {
      table.now = state[ShardCell.Time];
      reconcileTime(table, this.clock);
      state[ShardCell.Time] = table.now;
    }
    const { revision } = this.policy.rate;
    if (state[ShardCell.Revision] !== revision)
      shard.changeRate(this.meteredRate, revision, Math.min(this.sharedRate.changedAt, this.clock.now));
    state[ShardCell.Time] = Math.max(state[ShardCell.Time], this.clock.now);
    table.now = state[ShardCell.Time];
  }

  private unlockShard(): void {
    this.locked = false;
    this.locks.unlock(this.shard.index);
  }

  /** For a shard whose last holder never released it. */
  private repair(shard: Shard): void {
    this.undo.resolve(shard);
    shard.repair();
  }

  private refreshRate(): void {
    if (this.sharedRate.revision !== this.revision) this.readRate();
  }

  private readRate(): void {
    this.adoptRate(this.sharedRate.read());
    this.onRateChange?.();
  }

  private adoptRate({ revision, settings, metered, rate }: RateRevision): void {
    this.revision = revision;
    this.meteredRate = metered;
    this.policy.set(settings, rate);
    for (const { table } of this.shards) table.setRate(rate);
  }
}
