// The limit on work in flight for one thread.

import { type Offset, PRIVATE_ALLOCATOR } from '../../algorithms/cells.js';
import { LogPool } from '../../algorithms/log-pool.js';
import { cleanUpLapsed, releaseIfCancelled } from '../../core/cancellation.js';
import type { Decision, Reason } from '../../core/decision.js';
import { isWorkerd } from '../../core/host.js';
import { warnIfServerless } from '../../core/not-shared.js';
import {
  checkKey,
  checkOptionNames,
  limitOption,
  QUEUE_OPTIONS,
  queueSettings,
  TABLE_OPTIONS,
  tableSettings,
} from '../../core/options.js';
import { Counters, type Stats } from '../../core/stats.js';
import type { InFlight, InFlightOptions, Key, PolicyInfo, ViewOptions } from '../../core/types.js';
import { Reservations } from '../../gate/reservations.js';
import { KeyStatus, type Policy, type Receipt, type SyncStore } from '../../gate/store.js';
import { loneSpec } from '../../limiter/base.js';
import { type SyncCore, SyncPermitSource, syncCore } from '../../limiter/sync.js';
import { KeyFingerprint } from '../../table/fingerprint.js';
import { HashTable } from '../../table/hash-table.js';

/** A limit on how many permits each key holds at once. For one limit over all keys, give it a constant key. */
export function createInFlight(options: InFlightOptions): InFlight {
  checkOptionNames(options, ['limit', ...TABLE_OPTIONS, ...QUEUE_OPTIONS], 'createInFlight');
  const settings = { ...tableSettings(options), ...queueSettings(options) };
  const core = syncCore(loneSpec(new InFlightStore(settings, limitOption(options.limit), new Reservations())));
  warnIfServerless();
  return new InFlightLimit(core, core.policies);
}

export class InFlightLimit extends SyncPermitSource implements InFlight {
  update(changes: { limit: number }): void {
    this.checkNotView('update');
    (this.loneStore as InFlightStore).update(changes);
  }

  protected createView(core: SyncCore, policies: readonly Policy[]): InFlightLimit {
    return new InFlightLimit(core, policies);
  }
}

/**
 * Counts the permits that each key holds, in its record's one cell. A key is in the table exactly while it holds
 * one, so nothing is ever evicted, and a full table refuses new keys.
 */
export class InFlightStore implements SyncStore {
  readonly isAsync: false = false;
  readonly backend: 'memory' | 'file' = 'memory';
  readonly scope: 'thread' | 'machine' = 'thread';
  readonly id: string = '';
  readonly fastPath: undefined = undefined;
  readonly policy: { info: PolicyInfo };
  /** Slots of the present key that are held outside this table. A subclass sets it in `begin`. */
  protected heldElsewhere: number = 0;
  readonly table: HashTable;
  private readonly counters: Counters = new Counters();
  private held: number = 0;
  private at: Offset = 0;

  constructor(
    readonly settings: SyncStore['settings'],
    limit: number,
    readonly reservations: Reservations,
  ) {
    const emptyPool = new LogPool(0, PRIVATE_ALLOCATOR.allocate);
    this.table = new HashTable(
      1,
      settings.maxKeys,
      new KeyFingerprint(settings.maxKeyLength),
      emptyPool,
      PRIVATE_ALLOCATOR,
    );
    this.policy = { info: inFlightInfo(settings.name, limit) };
  }

  update(changes: { limit: number }): void {
    checkOptionNames(changes, ['limit'], 'update');
    this.policy.info = inFlightInfo(this.settings.name, limitOption(changes.limit));
    this.reservations.limitChanged();
  }

  /** For the service's reloads, whose `maxKeys` is no less than the keys that hold permits. */
  resize({ maxKeys }: { readonly maxKeys: number }): void {
    this.table.maxKeys = maxKeys;
    Object.assign(this.settings, { maxKeys });
  }

  createView(overrides: ViewOptions): Policy {
    const { policy } = this;
    if (overrides.limit !== undefined) limitOption(overrides.limit);
    let own: PolicyInfo | undefined;
    let base: PolicyInfo | undefined;
    return {
      overrides,
      get info(): PolicyInfo {
        const { limit } = overrides;
        const { info } = policy;
        if (limit === undefined) return info;
        if (own?.limit !== limit || base !== info) own = inFlightInfo(info.name, limit + 0);
        base = info;
        return own;
      },
    };
  }

  screen(key: Key): KeyStatus {
    checkKey(key, this.settings.maxKeyLength);
    if (isWorkerd) cleanUpLapsed();
    return KeyStatus.Known;
  }

  begin(_policy: Policy, key: Key): void {
    this.table.fingerprint.set(key);
    this.at = this.table.find();
  }

  test({ info }: Policy): Reason | null {
    const { table, at } = this;
    if (info.limit === 0) return 'cost-too-high';
    if (at === 0 && table.size === table.maxKeys) return 'table-full';
    return table.cells[at] + this.heldElsewhere < info.limit ? null : 'in-flight';
  }

  charge(): void {
    if (this.at === 0) this.at = this.table.add();
    this.table.cells[this.at]++;
    this.held++;
  }

  receipt(_policy: Policy, key: Key): Receipt {
    const { table, at } = this;
    const release = (): void => {
      this.held--;
      if (--table.cells[at] === 0) table.remove(at);
      this.reservations.freed(key);
    };
    return { release: isWorkerd ? releaseIfCancelled(release) : release };
  }

  used(): number {
    return this.table.cells[this.at] + this.heldElsewhere;
  }

  count(reason: Reason | null): void {
    this.counters.count(reason);
  }

  describe({ info: { limit } }: Policy, out: Decision, _cost: number, reason: Reason | null): void {
    out.allowed = reason === null;
    out.limit = limit;
    out.remaining = reason === 'table-full' ? 0 : Math.max(0, limit - this.table.cells[this.at] - this.heldElsewhere);
    // A slot may come free at any moment.
    out.retryAfterMs = reason === null ? 0 : 1;
    if (limit === 0) out.retryAfterMs = Number.POSITIVE_INFINITY;
    out.resetAfterMs = 0;
    out.reason = reason;
    out.limitedBy = null;
  }

  end(): void {
    this.at = 0;
  }

  /** Work that is running cannot be forgotten. */
  reset(): boolean {
    return false;
  }

  prune(): number {
    if (this.table.size === 0) this.table.shrink();
    return 0;
  }

  addStats(stats: Stats): void {
    stats.keys += this.table.size;
    stats.maxKeys += this.table.maxKeys;
    stats.inFlight += this.held;
    this.counters.addTo(stats);
  }
}

export function inFlightInfo(name: string, limit: number): PolicyInfo {
  return Object.freeze({ name, algorithm: 'in-flight', limit, windowMs: 0, burst: limit });
}
