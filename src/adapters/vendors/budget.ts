// Keeps calls, in any number of processes, from overdrawing a budget.
//
// The gate charges a budget the price of a usual reply, but a reply may be as long as its request lets it be. So a call
// first holds the most that it can cost, until it is settled. It goes if all holds fit in what is left. If its own
// cannot, it goes alone, with a maximum output that the money pays for. What is left is read after the hold is made, so
// every other call is in one or the other, or sees this hold.
//
// Charging the budget itself with the most would be simpler. But then a dead process would leave that charge for the
// rest of the month, and nobody could tell a budget that is spent from one that is held.
import type { Peek } from '../../core/decision.js';
import { RateShieldError } from '../../core/errors.js';
import type { Key } from '../../core/types.js';
import { KeyStatus, statusForChange } from '../../gate/store.js';
import { UpstreamGate } from '../../limiter/upstream.js';
import type { Turn } from '../fetch/line.js';
import type { Usage } from './dialect.js';
import { type Hold, Holds, type Terms } from './holds.js';
import type { Model } from './model.js';
import { MAX_LIMIT, MINUTE_MS, type VendorMember, type VendorSettings } from './options.js';
import { prepaidQuoteOf, type Quote, quoteOf } from './quote.js';
import type { WorstCase } from './worst-case.js';

export interface Claim {
  /** What the gate is to charge the budget. */
  readonly cost: number;
  readonly hold?: Hold;
  /** The maximum for each reply, if the request's own must give way to it. */
  readonly output?: number;
}

/** A limit for each minute is no budget, since it soon makes up for an overrun. */
export function budgetsOf(settings: VendorSettings): Budget[] {
  return Object.entries(settings.members).flatMap(([name, { cost, limiter }]) =>
    typeof cost === 'function' && limiter.policies[0].windowMs > MINUTE_MS
      ? new Budget(settings, name, limiter, cost)
      : [],
  );
}

export class Budget {
  private readonly upstream: UpstreamGate;
  private readonly holds: Holds;

  constructor(
    private readonly settings: VendorSettings,
    readonly name: string,
    private readonly limiter: VendorMember['limiter'],
    private readonly rule: (usage: Usage) => number,
  ) {
    this.upstream = new UpstreamGate(limiter);
    this.holds = new Holds(settings, name, this.upstream.storeOf(0));
  }

  /** Resolves when the call may go to the gate. */
  async claim(model: Model, worst: WorstCase, tenant: Key, turn: Turn): Promise<Claim> {
    const { name, holds, limiter } = this;
    const { cost, least, offers, outputFor } = this.quote(model, worst);
    const key = model.upstream.resolve(tenant, { [name]: cost }).keys[model.upstream.indexOf(name)];
    const holder = statusForChange(this.upstream.storeOf(0), key) === KeyStatus.Pooled ? 'unknown keys' : key;
    const isSpent = ({ retryAfterMs }: Peek): boolean => retryAfterMs > model.msLeft(turn);
    const terms = (): Terms => ({ priority: turn.priority, signal: turn.signal, maxWaitMs: model.msLeft(turn) });
    let state = await limiter.peek(key, least);
    if (offers[0].amount === 0 || state.limit === Infinity) return { cost };
    if (state.retryAfterMs === Infinity) throw spent(name, state);
    // This spares a spent tenant's calls the wait for each other. A refund may have come between the first two looks.
    if (isSpent(state) && !(await holds.areAny(holder))) {
      state = await limiter.peek(key, least);
      if (isSpent(state)) throw spent(name, state);
    }
    for (;;) {
      const room = state.remaining;
      const wanted = state.allowed ? offers.find(({ amount }) => amount <= room) : undefined;
      // A call that goes alone holds the whole budget, since more of it may be left by the time that its turn comes.
      const amount = wanted?.amount ?? Math.max(room, state.limit);
      const hold = await holds.take(holder, amount, Math.max(room, amount), terms());
      try {
        state = await limiter.peek(key, least);
        const money = Math.min(amount, state.remaining - hold.others);
        // What others hold comes back, so it is a reason to wait and not to take a worse offer.
        const offer = offers.find((one) => one.amount <= Math.min(amount, state.remaining));
        if (state.allowed && offer !== undefined && offer.amount <= money) return { cost, hold, output: offer.output };
        if (hold.others === 0) {
          if (state.allowed) return { cost, hold, output: outputFor(money) };
          if (isSpent(state)) throw spent(name, state);
          await this.refill(key, least, terms());
          state = await limiter.peek(key, least);
        }
      } catch (error) {
        await hold.release();
        throw error;
      }
      await hold.release();
    }
  }

  private quote(model: Model, worst: WorstCase): Quote {
    const { name } = this;
    const price = (usage: Usage): number => {
      const amount = Math.min(Math.ceil(this.rule(usage)), MAX_LIMIT);
      model.upstream.checkCost({ [name]: amount });
      return amount;
    };
    if (!worst.reach.tellsUsage) return prepaidQuoteOf(price, worst, this.settings.dialect, name);
    const usual = model.estimator.estimate(worst.prompt);
    return quoteOf(price, worst, usual, this.limiter.policies[0].burst, model.longestMaximum);
  }

  /** Waits until the budget has `amount` again. */
  private async refill(key: Key, amount: number, terms: Terms): Promise<void> {
    try {
      await (await this.limiter.wait(key, { ...terms, cost: amount })).settle(0);
    } catch (error) {
      throw terms.signal?.aborted ? error : Object.assign(error as Error, { limitedBy: this.name });
    }
  }
}

export function spent(limitedBy: string, { retryAfterMs }: Peek): RateShieldError {
  const [code, when] =
    retryAfterMs === Infinity
      ? (['RATESHIELD_NEVER_ALLOWED', 'at all'] as const)
      : (['RATESHIELD_DEADLINE', 'within maxWaitMs'] as const);
  const message = `"${limitedBy}" cannot allow the call ${when}. Nothing was charged.`;
  return Object.assign(new RateShieldError(code, message), { limitedBy, retryAfterMs });
}
