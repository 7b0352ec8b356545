import type { Decision } from '../core/decision.js';
import type { Key, PolicyInfo } from '../core/types.js';
import type { Waitable } from './door.js';

/**
 * How long it takes at least, to within 1 ms, until a key in `state` has admitted costs that add up to `total`, the
 * first of which is due in `firstMs`. It is the true time for a token bucket, and for unit costs in a fixed window.
 */
export function leastWaitMs(policy: PolicyInfo, state: Decision, total: number, firstMs: number): number {
  const { limit, windowMs, burst } = policy;
  const { remaining, resetAfterMs } = state;
  if (total <= remaining || limit === 0) return firstMs;
  const wholeWindowsMs = (Math.ceil((total - remaining) / limit) - 1) * windowMs;
  switch (policy.algorithm) {
    case 'token-bucket':
      return Math.max(firstMs, resetAfterMs + Math.floor(((total - burst) * windowMs) / limit));
    case 'fixed-window':
      return Math.max(firstMs, resetAfterMs + wholeWindowsMs);
    case 'sliding-window':
      // From the start of this window, the n-th unit past the limit cannot pass before n / limit windows are over.
      if (total < limit) return firstMs;
      return Math.max(firstMs, resetAfterMs - 2 * windowMs + Math.floor(((total + 1) * windowMs) / limit));
    case 'sliding-log':
      return Math.max(wholeWindowsMs, firstMs + (Math.ceil(total / limit) - 1) * windowMs);
    default:
      return firstMs;
  }
}

/** Amends a member's answer to a call that does not wait: a key with waiters has nothing left until they are served. */
export function showQueue(member: Waitable, key: Key, cost: number, state: Decision): void {
  const first = member.lobby.first(key);
  if (first === undefined) return;
  if (!state.allowed) {
    const waitMs = leastWaitMs(member.info, state, first.backlog(member.lobby) + cost, first.dueInMs());
    state.retryAfterMs = Math.max(state.retryAfterMs, waitMs);
  }
  state.remaining = 0;
}
