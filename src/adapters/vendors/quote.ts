// What one call may cost one budget, and the longest replies that a sum of money pays for.
import { RateShieldError } from '../../core/errors.js';
import type { Dialect, Usage } from './dialect.js';
import { promptOf } from './request.js';
import { noUsage, WorstCase } from './worst-case.js';

/** A guess at the length of a reply leaves no more than this share of a budget unspent. */
const MAX_GUESSED_SHARE = 0.1;
/** The longest maximum that a request is given if it names none. OpenAI takes a maximum from its quota, used or not. */
const LONGEST_ADDED = 16_384;

/** A whole number. */
export type Price = (usage: Usage) => number;

export interface Offer {
  /** The money to hold. */
  readonly amount: number;
  /** The maximum for each reply, if the request's own must give way to it. */
  readonly output?: number;
}

export interface Quote {
  /** What the gate charges before the call is sent. */
  readonly cost: number;
  /** With less money than this the call is refused. */
  readonly least: number;
  /** The terms on which the call goes beside others, best first. */
  readonly offers: readonly Offer[];
  /** The maximum for each reply of a call that has `money`, which is less than any offer's, all to itself. */
  outputFor(money: number): number | undefined;
}

/** For a call whose reply tells its usage. `maxAdded` bounds the total of a maximum that the request did not name. */
export function quoteOf(price: Price, worst: WorstCase, usual: Usage, budget: number, maxAdded: number): Quote {
  const { prompt, reach } = worst;
  const { leastOutput, replies } = reach;
  const shown = (output: number): number => Math.max(...worst.usages(output).map(price));
  const full = (output: number): number => Math.max(...worst.fullUsages(output).map(price));
  const usualOutput = Math.ceil(usual.output / replies);
  const guess = Math.min(shown(usualOutput), Math.ceil(MAX_GUESSED_SHARE * budget));
  // The price of another route may depend on what only the reply tells, such as seconds of sound.
  const floor = prompt.isText ? 0 : 1;
  const least = Math.max(floor, guess, shown(Math.min(leastOutput ?? 0, worst.output)));
  const cost = Math.max(floor, Math.min(price(usual), least));
  const whole = { amount: Math.max(least, full(worst.output)) };
  if (leastOutput === undefined) return { cost, least, offers: [whole], outputFor: () => undefined };

  const isNamed = prompt.maxOutput !== undefined;
  const added = Math.max(leastOutput, Math.min(LONGEST_ADDED, Math.floor(maxAdded / replies)));
  const longest = isNamed ? worst.output : added;
  return {
    cost,
    least,
    offers: isNamed ? [whole] : [whole, { amount: Math.max(least, full(added)), output: added }],
    outputFor(money: number): number | undefined {
      if (shown(worst.output) <= money) return undefined;
      let [low, high] = [Math.min(leastOutput, longest), longest];
      while (low < high) {
        const middle = Math.ceil((low + high) / 2);
        if (shown(middle) <= money) low = middle;
        else high = middle - 1;
      }
      return low;
    },
  };
}

/** For a call whose usage is never told. It pays the price of its request, or else its worst case. */
export function prepaidQuoteOf(price: Price, worst: WorstCase, dialect: Dialect, name: string): Quote {
  const { prompt } = worst;
  const nothing = noUsage(prompt);
  const fee = price(nothing);
  const dependsOnTokens = worst.usages(worst.output).some((usage) => price(usage) !== fee);
  // A fee that every route pays on top of its tokens is not the price of this one.
  let cost = fee;
  if (fee === 0 || (dependsOnTokens && fee <= price({ ...nothing, route: '' }))) {
    const parts = dialect.parts(prompt.request, prompt.route);
    if (parts.length === 0) throw unpriced(name, prompt.route);
    for (const request of parts) {
      const part = new WorstCase(dialect, promptOf(dialect, { name: prompt.route, isText: true }, request));
      if (part.isOpen || part.prompt.maxOutput === undefined) throw unpriced(name, prompt.route);
      const priceOf = (usage: Usage): number => price({ ...usage, request: prompt.request });
      cost += Math.max(...part.usages(part.output).map(priceOf)) - priceOf(noUsage(part.prompt));
    }
  }
  return { cost, least: cost, offers: [{ amount: cost }], outputFor: () => undefined };
}

function unpriced(name: string, route: string): RateShieldError {
  const message =
    `The vendor will not tell what this call of "${route}" uses, and its request sets no bound on that. ` +
    `Make the cost of "${name}" give it a price by its route and request. Nothing was sent or charged.`;
  const error = new RateShieldError('RATESHIELD_NEVER_ALLOWED', message);
  return Object.assign(error, { limitedBy: `${name}-unpriced`, retryAfterMs: Number.POSITIVE_INFINITY });
}
