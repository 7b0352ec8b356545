import type { Key } from '../core/types.js';

/** Where a limiter or gate keeps what `limitFetch` needs. Registered, as `MEMBER` is. */
export const UPSTREAM_REJECTED: unique symbol = /* @__PURE__ */ Symbol.for('rateshield.upstreamRejected');

export interface HearsUpstream {
  /** Counts an upstream's rejection, and holds back the key's waiters for `pauseMs`. */
  [UPSTREAM_REJECTED](key: Key, pauseMs: number): void;
}
