// The seam between gates and backends. A store holds the usage of one limit's keys, and a gate decides over stores.
//
// A synchronous store is driven step by step, so that a gate can test all its members before it charges any. An
// asynchronous store gets a whole decision as one request, and must make it all-or-nothing itself.
//
// Waiters of other threads or processes are not in this thread's `Reservations`. So a store that they share keeps one
// reservation for each key: that of the thread whose first waiter there has the most seniority (`seniorityOf`). It
// refuses other threads' calls as `'queued'`, unless they have more. Each try renews it.
//
// Every call brings a `Policy`, so one store can serve several limits. A token bucket also remembers the limit that last
// charged it, and refills by that.
import type { Offset } from '../algorithms/cells.js';
import type { Decision, Reason } from '../core/decision.js';
import type { QueueSettings, RateSettings, TableSettings } from '../core/options.js';
import type { Stats } from '../core/stats.js';
import type { GateKey, Key, LimiterInfo, PolicyInfo, ViewOptions } from '../core/types.js';
import type { Observable } from './observers.js';
import type { Adaptive } from './outcome.js';
import type { Reservations } from './reservations.js';

/** What a view has in place of its limiter's settings. Under an adaptive limit, `limit` and `burst` change. */
export interface Overrides extends ViewOptions {
  readonly adaptive?: Adaptive;
  /** Set with `adaptive`: the overrides that the view was given. */
  readonly own?: ViewOptions;
}

/** A limit in force. Each store has its own subtype. `update` changes it in place, and replaces `info`. */
export interface Policy {
  readonly info: PolicyInfo;
  /** Set for a view. */
  readonly overrides?: Overrides | undefined;
  /** Set for a rate. */
  readonly settings?: RateSettings;
  /** Makes the views of a limiter's own policy read their overrides again. */
  outdateViews?(): void;
  /** Brings a view up to date with its limiter. `info` and `begin` do so themselves; the fast path does not. */
  refresh?(): void;
}

/**
 * A call's key, and the key, cost and policy that it has for each member of the gate.
 *
 * What awaits a server is made by classes, and not by literals. A burst of calls is all alive at once, from which V8
 * concludes that a literal's objects last. It then makes them in the old generation, where they cost far more.
 */
export class Call {
  constructor(
    readonly key: Key,
    readonly keys: readonly Key[],
    readonly costs: readonly number[],
    readonly policies: readonly Policy[],
  ) {}
}

/** What `knownKey` made of a key. */
export const enum KeyStatus {
  Known,
  Refused,
  /** Limited as one key with all other unknown keys. */
  Pooled,
}

/** Whose state a block or a reset changes: the key's own, or that of the pool which it is limited in. */
export function statusForChange(store: Store, key: Key): KeyStatus {
  return store.settings.unknownKeys === 'share' ? store.screen(key) : KeyStatus.Known;
}

/** A shared reservation lapses this long after its last renewal, in case its holder has left or died. */
export const RESERVATION_MS: number = 1000;

/** The lower goes first: by priority, and then by `sinceMs`. It fits 48 bits, so priorities count from -32 to 31. */
export function seniorityOf(priority: number, sinceMs: number): number {
  const level = Math.min(Math.max(31 - priority, 0), 63);
  return level * 2 ** 42 + Math.min(Math.max(Math.floor(sinceMs), 0), 2 ** 42 - 1);
}

export interface Store extends Observable {
  readonly isAsync: boolean;
  readonly backend: LimiterInfo['backend'];
  readonly scope: LimiterInfo['scope'];
  readonly settings: TableSettings &
    QueueSettings & { readonly knownKey?: unknown; readonly unknownKeys?: unknown; readonly blockStepsMs?: unknown };
  /** The same for two stores that share their state, or empty if the state is private. Locks are taken in its order. */
  readonly id: string;
  /** The limiter's own policy. */
  readonly policy: Policy;
  readonly reservations: Reservations;
  /** Another policy over the same usage. Throws for invalid overrides. */
  createView(overrides: Overrides): Policy;
  /** For a store that processes share: the same limit with usage of its own, which they find by `suffix`. A trial counts there. */
  createTwin?(suffix: string): Store;
  /** Runs `knownKey`, which may throw. */
  screen(key: Key): KeyStatus;
  addStats(stats: Stats): void;
}

/**
 * A decision is `screen`, `begin`, `test`, perhaps `charge`, and `end`. From `begin` to `end` the store is on one key at
 * one instant, holds its lock if it has one, and runs none of the user's code. Its `screen` throws for an invalid key.
 */
export interface SyncStore extends Store {
  readonly isAsync: false;
  readonly fastPath: FastPath | undefined;
  /** Reads the clock and finds the key. With `cacheClock`, later calls on the fast path may reuse the reading. */
  begin(policy: Policy, key: Key, status: KeyStatus, cost: number, cacheClock: boolean): void;
  /** Why the cost does not fit, or null. Only a waiter has `seniority`. */
  test(policy: Policy, cost: number, seniority?: number): Reason | null;
  /** Shared stores only: makes or renews this thread's reservation, or drops it if `seniority` is undefined. */
  reserve?(seniority: number | undefined): void;
  /** Charges a cost that `test` passed. */
  charge(policy: Policy, key: Key, cost: number): void;
  /** After `charge`, for a permit. */
  receipt(policy: Policy, key: Key, status: KeyStatus, cost: number): Receipt;
  count(reason: Reason | null): void;
  describe(policy: Policy, out: Decision, cost: number, reason: Reason | null): void;
  /** The key's usage, in the policy's units. */
  used(policy: Policy): number;
  /** Rate limits only: applies `blockFor`, after `test` gave `'rate-limited'`. */
  startBlock?(key: Key): void;
  /** Rate limits only: charges `amount` whether or not it fits, or gives back a negative one. */
  adjust?(policy: Policy, key: Key, amount: number): void;
  end(): void;
  /** For a store that outlives its thread. `members` are all such stores of a gate, in the order of their locks. */
  createTransaction?(members: readonly TransactionMember[]): Transaction;

  // These are whole operations, which are called outside `begin` and `end`. Without `status`, they screen the key.
  reset(key: Key, status?: KeyStatus): boolean;
  block?(key: Key, durationMs: number, status?: KeyStatus): boolean;
  unblock?(key: Key, status?: KeyStatus): boolean;
  prune(): number;
}

export interface TransactionMember<S extends SyncStore = SyncStore> {
  readonly store: S;
  /** Its place in the gate. */
  readonly index: number;
}

/** If the thread ends between `begin` and `commit`, all members go back to what they were. All must be locked. */
export interface Transaction {
  readonly members: readonly TransactionMember[];
  begin(): void;
  commit(): void;
  /** A whole operation: settles every member that has a cost, or none. */
  settle(receipts: readonly Receipt[], costs: readonly (number | undefined)[]): void;
}

/** One store's part of a permit. */
export interface Receipt {
  /** A rate limit's receipt says what it charged. */
  readonly key?: Key;
  readonly cost?: number;
  readonly chargedAt?: number;
  settle?(actualCost: number): void;
  release?(): void;
}

/**
 * Charges keys that are already in the table and far from their limit, on a cached clock reading. It never refuses: a
 * `false` means that the full decision must be made. `at` is the offset of a key's record, or 0 for none.
 */
export interface FastPath {
  /** Counts removed records. While it stays the same, an offset stays valid. */
  readonly removals: number;
  /** Throws for an invalid key. */
  find(key: Key): Offset;
  /** Like `find`, but gives 0 unless both the key's offset and a clock reading are cached. */
  findCached(key: GateKey): Offset;
  /** Charges a cost of 1, in the fewest steps. */
  tryUnit(policy: Policy, at: Offset): boolean;
  /** Takes back what `tryUnit` has just charged. */
  undoUnit(policy: Policy, at: Offset): void;
  /** Reads the clock if the cached reading is used up. It may remove records. */
  renewClock(): void;
  testCached(policy: Policy, at: Offset, cost: number): boolean;
  tryCached(policy: Policy, at: Offset, cost: number): boolean;
  /** Straight after `tryUnit` or `tryCached` has charged. */
  describeCharged(policy: Policy, out: Decision, at: Offset): void;
}

export const enum Intent {
  /** Charges nothing. */
  Peek,
  /** Charges if every member allows. */
  Charge,
  /** The same, and applies `blockFor` to each member that is over its rate, unless one is blocked already. */
  ChargeOrBlock,
}
