// The gate of one model in one account, and what has been learned of its limits.

import type { Peek } from '../../core/decision.js';
import { requestsAreIsolated } from '../../core/host.js';
import type { AsyncCombinedGate, CombinedGate, GateCost, Key } from '../../core/types.js';
import { combine } from '../../limiter/combine.js';
import { UpstreamGate } from '../../limiter/upstream.js';
import type { TryListener } from '../../wait/waiter.js';
import { Backoff } from '../fetch/backoff.js';
import { parseNumber, retryAfterMs } from '../fetch/headers.js';
import { Line, type Turn } from '../fetch/line.js';
import type { FollowSettings } from '../fetch/remaining.js';
import type { Fetch } from '../fetch/request.js';
import { type Timer, timerOf } from '../fetch/timer.js';
import { spent } from './budget.js';
import { NOTHING, type Usage } from './dialect.js';
import type { Estimator, Prompt } from './estimate.js';
import { MAX_LIMIT, type VendorSettings } from './options.js';

export type ModelGate = CombinedGate | AsyncCombinedGate;

const MAX_PAUSE_MS = 3_600_000;

export class Model {
  /** A view, which is replaced when the vendor tells other limits. */
  gate: ModelGate;
  upstream: UpstreamGate;
  /** The calls that are waiting or running. The first account counts those of all. */
  calls: number = 0;
  readonly send: Fetch;
  readonly backoff: Backoff = new Backoff();
  readonly follow: FollowSettings;
  readonly timer: Timer;
  /** Its key in the vendor's limiters. */
  private readonly name: string;
  private readonly ceilings: Readonly<Record<string, number>>;
  private limits: Readonly<Record<string, number>>;
  /** The calls that wait for the limits to be known. */
  private readonly line: Line;
  private isKnown: boolean;
  /** What the calls that were sent before that add up to, where a small account's limits are 1. */
  private blindShare: number = 0;

  constructor(
    private readonly settings: VendorSettings,
    name: string,
    account: number,
    readonly estimator: Estimator,
  ) {
    const { dialect, limiters, report } = settings;
    this.name = settings.accounts.length === 1 ? name : `${account}:${name}`;
    this.send = settings.accounts[account];
    this.ceilings = settings.limitsOf(name);
    this.limits = this.ceilings;
    this.isKnown = Object.values(this.limits).every(Number.isFinite);
    this.gate = combineMembers(settings, this.name).with(viewOf(this.limits));
    this.upstream = new UpstreamGate(this.gate);
    this.timer = timerOf(this.gate);
    this.line = new Line(this.upstream, this.gate);
    const remaining = Object.keys(limiters).map((limit) => ({
      member: this.upstream.indexOf(limit),
      read: (headers: Headers) => parseNumber(headers.get(dialect.header(limit, 'remaining'))),
    }));
    this.follow = { remaining, headroom: dialect.headroom, report };
  }

  /** Resolves when the call may go to the gate, to a function to call once it has been answered or has failed. */
  async admit(prompt: Prompt, turn: Turn, onTry: TryListener): Promise<() => void> {
    const { dialect } = this.settings;
    const cost = Object.entries(this.vendorCostOf(this.estimator.estimate(prompt), prompt));
    const share = Math.max(...cost.map(([limit, amount]) => amount / dialect.smallLimits[limit]));
    const take = (): void => {
      this.blindShare += share;
    };
    if (this.hasRoom()) take();
    else await Promise.all([this.line.hold(turn, take), onTry(false)]);
    return () => {
      this.blindShare -= share;
      this.line.serve(() => this.hasRoom());
    };
  }

  /** The longest maximum output that the vendor's limits could ever let through. */
  get longestMaximum(): number {
    return Math.floor((this.limits.tokens ?? Number.POSITIVE_INFINITY) * (1 - this.settings.dialect.headroom));
  }

  msLeft({ deadline }: Turn): number {
    return Math.max(0, deadline - this.upstream.nowMs());
  }

  /** What a call takes of each member. `others` is the work of other models, which have limits and prices of their own. */
  costOf(usage: Usage, prompt: Prompt, others: readonly Usage[] = []): Record<string, number> {
    const cost = this.vendorCostOf(usage, prompt);
    for (const [name, { cost: rule }] of Object.entries(this.settings.members)) {
      if (typeof rule === 'function')
        cost[name] = Math.ceil(others.reduce((sum, other) => sum + rule(other), rule(usage)));
    }
    return cost;
  }

  /** Like `costOf`, but a mere guess never makes a call too large for the vendor's limit. */
  reservationOf(estimate: Usage, prompt: Prompt): Record<string, number> {
    const cost = this.costOf(estimate, prompt);
    for (const [name, least] of Object.entries(this.vendorCostOf({ ...estimate, ...NOTHING }, prompt))) {
      cost[name] = Math.max(least, Math.min(cost[name], this.limits[name]));
    }
    return cost;
  }

  /** What a failed call is settled to. The vendors count it as a request. */
  refund(): Record<string, number> {
    return Object.fromEntries(this.upstream.rateNames.filter((name) => name !== 'requests').map((name) => [name, 0]));
  }

  /**
   * Throws if one of the named members has no room in time. The gate would wait until the deadline if another process
   * might give something back, which an estimate of the usual cost gives no reason to expect.
   */
  async checkMembers(names: readonly string[], key: Key, cost: GateCost, maxWaitMs: number): Promise<void> {
    if (names.length === 0 || this.gate.scope === 'thread') return;
    const { members } = await this.gate.peek(key, cost);
    const isSpent = ({ reason, retryAfterMs }: Peek): boolean => reason === 'rate-limited' && retryAfterMs > maxWaitMs;
    const limitedBy = names.find((name) => isSpent(members[name]));
    if (limitedBy !== undefined) throw spent(limitedBy, members[limitedBy]);
  }

  /** Takes the limits from a reply. A server that serves a call and tells none is taken to have none. */
  learn({ ok, headers }: Response): void {
    const limits = { ...this.limits };
    this.isKnown ||= ok;
    for (const name of Object.keys(limits)) {
      const told = Math.floor(parseNumber(headers.get(this.settings.dialect.header(name, 'limit'))) ?? 0);
      if (told === 0) continue;
      limits[name] = Math.min(told, this.ceilings[name], MAX_LIMIT);
      this.isKnown = true;
    }
    if (Object.keys(limits).every((name) => limits[name] === this.limits[name])) return;
    this.limits = limits;
    this.gate = this.gate.with(viewOf(limits));
    this.upstream = new UpstreamGate(this.gate);
  }

  /** Pauses this model for every process on the backend, if the reply is a rejection. */
  async pauseFor(key: Key, { status, headers }: Response, round: number): Promise<void> {
    // A key that was revoked always has room, and would take every call from the other accounts.
    const isRevoked = status === 401 && this.settings.accounts.length > 1;
    if (status !== 429 && status !== 503 && status !== 529 && !isRevoked) return this.backoff.served(round);
    const pauseMs = Math.min(retryAfterMs(headers) || this.backoff.rejected(round), MAX_PAUSE_MS);
    await this.upstream.rejected(key, 0, 'local');
    try {
      if (pauseMs > 0) await this.settings.limiters.requests.block(this.name, pauseMs);
    } catch {
      // A store that fails has told its own `onError`, and its fallback has made the block in this process.
    }
  }

  private vendorCostOf(usage: Usage, { isText, maxOutput = 0 }: Prompt): Record<string, number> {
    const { dialect } = this.settings;
    return isText ? dialect.cost(usage, maxOutput) : dialect.cost({ ...usage, ...NOTHING }, 0);
  }

  private hasRoom(): boolean {
    // An isolated request cannot wait for another, which may stop with no sign.
    return this.isKnown || this.blindShare < 1 || requestsAreIsolated;
  }
}

function viewOf(limits: Readonly<Record<string, number>>): Record<string, { limit: number }> {
  return Object.fromEntries(Object.entries(limits).map(([name, limit]) => [name, { limit }]));
}

export function combineMembers({ name, limiters, members }: VendorSettings, model: string): ModelGate {
  const vendors = Object.entries(limiters).map(([limit, limiter]) => [limit, { limiter, key: model }]);
  // A cost that follows from the usage is passed with each call.
  const users = Object.entries(members).map(([member, { cost, ...rest }]) => [
    member,
    typeof cost === 'function' ? rest : { ...rest, cost },
  ]);
  const options = { name: `${name}-${model}`.slice(0, 128), fairness: 'cost' } as const;
  return combine(Object.fromEntries([...vendors, ...users]), options);
}
