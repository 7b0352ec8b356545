// How `combine` and `wait` reach a backend that answers with promises, without importing it.
import type { Decision } from '../core/decision.js';
import type { QueueSettings } from '../core/settings.js';
import type { AsyncGate } from '../core/types.js';
import type { Ask, Door, Tried, Waitable } from './door.js';
import type { Seat } from './seat.js';

/** What a remote limiter keeps under `MEMBER`. */
export interface RemoteMember extends Waitable {
  readonly backend: 'redis';
  /** The same for two members that share their state. */
  readonly id: string;
  /** Makes the gate for `seats`, the first of which is this member's. */
  combine(name: string, seats: readonly Seat<RemoteMember>[], maxKeyLength: number, queue: QueueSettings): AsyncGate;
}

/** The door of a remote gate. Waiters keep their order within this process. */
export class RemoteDoor<P> implements Door<P> {
  constructor(
    readonly seats: readonly Seat<Waitable>[],
    readonly maxKeyLength: number,
    private readonly send: (ask: Ask) => Promise<Tried<P>>,
    /** Gives back all that a permit took, for a waiter that left while its call was under way. */
    readonly undo: (permit: P) => void,
  ) {}

  attempt(ask: Ask, ticket: number): Promise<Tried<P>> | undefined {
    const queued = this.seats.findIndex(({ member }, seat) => {
      const first = member.lobby.first(ask.keys[seat]);
      return first !== undefined && first.ticket < ticket && ask.costs[seat] > 0;
    });
    if (queued < 0) return this.send(ask);
    this.peek();
    Object.assign(this.seats[queued].state, {
      allowed: false,
      reason: 'queued',
      retryAfterMs: 1,
    } satisfies Partial<Decision>);
    return undefined;
  }

  /** The states cannot be known without a round trip, so this gives the best case: new keys. */
  peek(): void {
    for (const { member, state } of this.seats) {
      const { burst } = member.info;
      Object.assign(state, { allowed: true, reason: null, remaining: burst, retryAfterMs: 0, resetAfterMs: 0 });
    }
  }
}
