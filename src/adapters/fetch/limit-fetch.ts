import { type ErrorCode, invalid, type RateShieldError } from '../../core/errors.js';
import { isServerless } from '../../core/host.js';
import { checkKey, waitSettings } from '../../core/options.js';
import type { AsyncPermitSource, GateCost, GateWaitOptions, Key, PermitSource } from '../../core/types.js';
import { reportOutcome } from '../../gate/outcome.js';
import { RecentKeys } from '../../gate/recent-keys.js';
import { STATE } from '../../limiter/base.js';
import { UpstreamGate } from '../../limiter/upstream.js';
import { Allowance } from './allowance.js';
import { Backoff } from './backoff.js';
import { announcedIn, retryAfterMs } from './headers.js';
import { newTurn, type Turn } from './line.js';
import { type FetchSettings, fetchSettings, type LimitFetchOptions } from './options.js';
import { RemainingFollower } from './remaining.js';
import { type Fetch, hidesText, type Input, ignore, isProbe, signalOf, textOf } from './request.js';
import { Settlement } from './settlement.js';
import { type Timer, timerOf } from './timer.js';
import { hasBody, watchBody } from './watch-body.js';

/** What the permits of all backends have in common. */
interface AnyPermit {
  release(): unknown;
  settle(actualCost: GateCost): unknown;
}

interface AnySource {
  readonly [STATE]: { readonly core: object };
  readonly maxKeyLength: number;
  wait(key: Key, options: GateWaitOptions): Promise<AnyPermit>;
}

/** What the upstream has said to one key's requests. */
interface Heard {
  readonly allowance: Allowance;
  readonly backoff: Backoff;
}

/** A request that may be sent, with its number in the allowance and its round of the backoff. */
interface Sent {
  readonly permit: AnyPermit;
  readonly number: number;
  readonly round: number;
  readonly at: number;
}

/** By gate, since every tenant may have a `limitFetch` of its own. */
const heardByGate: WeakMap<object, RecentKeys<Heard>> = /* @__PURE__ */ new WeakMap();

const REFUSALS: readonly ErrorCode[] = [
  'RATESHIELD_DEADLINE',
  'RATESHIELD_QUEUE_FULL',
  'RATESHIELD_NEVER_ALLOWED',
  'RATESHIELD_CLOSED',
];

/** A `fetch` that waits at `gate` before each request, and keeps it in step with the upstream. It never retries. */
export function limitFetch(gate: PermitSource | AsyncPermitSource, options: LimitFetchOptions = {}): Fetch {
  const upstream = new UpstreamGate(gate);
  const settings = fetchSettings(options, upstream, gate.maxKeyLength);
  const holdsSlot = upstream.rateNames.length < gate.policies.length;
  const limited = new LimitedFetch(gate as unknown as AnySource, upstream, settings, holdsSlot, timerOf(gate));
  return (input, init) => limited.fetch(input, init);
}

class LimitedFetch {
  constructor(
    private readonly source: AnySource,
    private readonly gate: UpstreamGate,
    private readonly settings: FetchSettings,
    private readonly holdsSlot: boolean,
    private readonly timer: Timer,
  ) {}

  async fetch(input: Input, init?: RequestInit): Promise<Response> {
    const { key: keyRule, cost: costRule, priority: priorityRule, maxWaitMs, onRefusal, send } = this.settings;
    if (isProbe(input)) return send(input, init);
    const shown = this.settings.readsRequest && hidesText(input, init) ? { ...init, body: await textOf(input) } : init;
    const key = typeof keyRule === 'function' ? keyRule(input, shown) : keyRule;
    const cost = typeof costRule === 'function' ? costRule(input, shown) : costRule;
    const priority = typeof priorityRule === 'function' ? priorityRule(input, shown) : priorityRule;
    const options = waitSettings({ cost, priority, maxWaitMs, signal: signalOf(input, init) });
    const heard = this.heardOf(key);
    let sent: Sent;
    try {
      sent = await this.wait(key, cost, heard, newTurn(this.gate, priority, options.maxWaitMs, options.signal));
    } catch (error) {
      if (onRefusal === undefined || options.signal?.aborted || !isRefusal(error)) throw error;
      return onRefusal(error);
    }

    const { permit } = sent;
    let follower: RemainingFollower | undefined;
    let response: Response;
    let rejected: boolean;
    try {
      if (this.settings.remaining.length > 0) follower = new RemainingFollower(this.gate, this.settings, key, cost);
      response = await send(input, init);
      rejected = await this.hear(key, heard, sent, response);
    } catch (error) {
      heard.allowance.answered(sent.number);
      follower?.close();
      if (!options.signal?.aborted) reportOutcome(permit, 'failed');
      permit.release();
      throw error;
    }
    try {
      return this.finish(permit, response, rejected, follower?.follow(response.headers));
    } catch (error) {
      permit.release();
      throw error;
    }
  }

  private heardOf(key: Key): Heard {
    const { gate, source } = this;
    if (typeof key !== 'object') checkKey(key, source.maxKeyLength);
    const { core } = source[STATE];
    const byKey = heardByGate.get(core) ?? new RecentKeys<Heard>();
    heardByGate.set(core, byKey);
    const heard = byKey.get(key) ?? { allowance: new Allowance(gate, source, key), backoff: new Backoff() };
    byKey.set(key, heard);
    return heard;
  }

  /** What the upstream says while a request waits at the gate may turn the request back. */
  private async wait(key: Key, cost: GateCost, { allowance, backoff }: Heard, turn: Turn): Promise<Sent> {
    const { gate, source } = this;
    const { priority, signal, deadline } = turn;
    for (;;) {
      const held = allowance.hold(turn);
      if (held !== undefined) await held;
      try {
        const maxWaitMs = Math.max(0, deadline - gate.nowMs());
        const permit = await source.wait(key, { cost, priority, signal, maxWaitMs });
        const pauseMs = gate.unblockedPauseMs();
        const number = pauseMs > 0 ? 0 : allowance.take();
        if (number > 0) return { permit, number, round: backoff.round, at: gate.nowMs() };
        if (pauseMs > 0) gate.pauseKey(key, pauseMs);
        reportOutcome(permit, 'unused');
        void this.settle(permit, gate.refundOf(gate.rateNames));
        permit.release();
      } finally {
        if (held !== undefined) allowance.arrived();
      }
    }
  }

  /** Acts on what the response says of the upstream's limit, and returns whether it is a rejection. */
  private async hear(key: Key, { allowance, backoff }: Heard, sent: Sent, response: Response): Promise<boolean> {
    const { maxPauseMs, pause, refund, rejectionStatuses } = this.settings;
    const { status, headers } = response;
    const announced = announcedIn(headers);
    const askedMs = status >= 400 && this.settings.retryAfterMs ? await this.askForWait(response) : undefined;
    const isSpent = announced?.remaining === 0;
    const namesWait = headers.has('retry-after') || headers.has('retry-after-ms');
    // A 403 or 503 that names no wait is a lack of rights or an outage, which says nothing about the rate.
    const rejected =
      status === 429 ||
      askedMs !== undefined ||
      rejectionStatuses.includes(status) ||
      ((status === 403 || status === 503) && (namesWait || isSpent));
    reportOutcome(sent.permit, rejected ? 'rejected' : status > 501 ? 'failed' : 'served');
    let resetMs = announced?.resetMs ?? 0;
    if (rejected) {
      const guessMs = (): number => {
        if (this.gate.adaptsRate || allowance.excuses()) return 0;
        const pauseMs = Math.min(backoff.rejected(sent.round), maxPauseMs);
        if (pauseMs > 0) allowance.startSlowly(pauseMs);
        return pauseMs;
      };
      const waitMs = (askedMs ?? retryAfterMs(headers)) || (isSpent ? resetMs : guessMs());
      if (isSpent) resetMs = waitMs;
      // The pause must start before the refund and the release, which would let the next waiter go.
      await this.gate.rejected(key, Math.min(waitMs, maxPauseMs), pause);
      await this.settle(sent.permit, refund);
    } else backoff.served(sent.round);
    allowance.answered(
      sent.number,
      status,
      announced && { ...announced, resetMs: Math.min(resetMs, maxPauseMs) },
      sent.at,
    );
    return rejected;
  }

  private async askForWait(response: Response): Promise<number | undefined> {
    const copy = response.clone();
    try {
      const waitMs = await this.settings.retryAfterMs?.(copy);
      if (waitMs === undefined || waitMs === null) return undefined;
      if (typeof waitMs === 'number' && waitMs >= 0) return Math.ceil(waitMs);
      throw invalid('RATESHIELD_INVALID_TIME', 'result of retryAfterMs', waitMs, 'Return 0 or more ms, or undefined.');
    } catch (error) {
      this.settings.report(error);
      return undefined;
    } finally {
      // An unread copy would keep the body in memory, and the connection open.
      copy.body?.cancel().catch(ignore);
    }
  }

  /** Settles and releases the permit, at once or when the body ends. */
  private finish(
    permit: AnyPermit,
    response: Response,
    rejected: boolean,
    following?: Promise<void>,
  ): Response | Promise<Response> {
    const settlement = rejected ? undefined : new Settlement(this.gate, this.settings, response);
    const end = this.ender(permit, settlement, following);
    const body = settlement?.body;
    if (hasBody(response) && (this.holdsSlot || body !== undefined))
      return watchBody(response, this.timer, end, body?.write);
    const ended = end();
    return isServerless ? ended.then(() => response) : response;
  }

  /** Apart from `finish`, so that the closure does not keep an abandoned response from being collected. */
  private ender(permit: AnyPermit, settlement?: Settlement, following?: Promise<void>): () => Promise<void> {
    const end = async (): Promise<void> => {
      // The next waiter must not take the slot before the members are lowered.
      if (following !== undefined) await following;
      await Promise.all([this.settle(permit, settlement?.end()), permit.release()]);
    };
    return () => end().catch(this.settings.report);
  }

  private async settle(permit: AnyPermit, actual: GateCost | undefined): Promise<void> {
    if (actual === undefined) return;
    try {
      await permit.settle(actual);
    } catch (error) {
      this.settings.report(error);
    }
  }
}

/** By code, since the gate may come from the package's other build, with its own class of errors. */
export function isRefusal(error: unknown): error is RateShieldError {
  return REFUSALS.includes((error as RateShieldError | undefined)?.code as ErrorCode);
}
