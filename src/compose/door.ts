import type { Key, PolicyInfo } from '../core/types.js';
import type { Lobby } from './lobby.js';
import type { Seat } from './seat.js';

/** A call's key, and the key and cost that it has for each member. */
export interface Ask {
  readonly key: Key;
  readonly keys: readonly Key[];
  readonly costs: readonly number[];
}

/** A member, as far as waiting is concerned. */
export interface Waitable {
  readonly backend: 'memory' | 'shared' | 'redis';
  readonly info: PolicyInfo;
  readonly lobby: Lobby;
}

/** What a waiting room waits at. `P` is its kind of permit. */
export interface Door<P> {
  readonly seats: readonly Seat<Waitable>[];
  /** Throws for an invalid key. */
  ask(key: Key, cost: number): Ask;
  /** Charges the call, or charges nothing and leaves each member's answer in its seat's `state`. */
  attempt(ask: Ask, ticket: number): P | undefined;
  /** Charges nothing, and leaves in each seat's `state` the answer that the member alone would give. */
  peek(ask: Ask): void;
}
