// The rules in force, with a limiter for each limit. It gives a request its gates, and keeps usage across reloads.

import type { Backend, RateOptions } from '../storage/backend.js';
import { countLarge } from '../storage/file-sizes.js';
import { Gates } from '../storage/gates.js';
import { checkRoom } from '../storage/resize.js';
import { type RuleDemand, RuleGates } from './gates.js';
import { canTakeOver, type Limit, openLimit, type RateLimit, updateLimit } from './limits.js';
import { type Client, matchRules } from './matching.js';
import { isInFlight, matchesEverything, type Rules } from './rules.js';

export class RuleSet {
  readonly limits: ReadonlyMap<string, Limit>;
  /** The gates of every request, if the first rule has no conditions. */
  readonly unconditional: RuleGates | undefined;
  /** Whether `match` needs a `Client`. */
  readonly asksClient: boolean;
  readonly gates: Gates = new Gates();
  readonly #gatesByRule: readonly RuleGates[];
  readonly #unmatched: RuleGates = new RuleGates([], false, [], this.gates);

  /**
   * Takes over the limiters of `previous`, with their usage, wherever the name and the kind of table are the same. The
   * rules must have passed `previous.checkRoom`.
   */
  constructor(
    readonly rules: Rules,
    backend: Backend,
    previous?: RuleSet,
  ) {
    const large = countLarge(rules.limits.flatMap((spec) => (isInFlight(spec) ? [] : (spec.options as RateOptions))));
    try {
      this.limits = new Map(
        rules.limits.map((spec) => [spec.name, openLimit(spec, backend, large, previous?.limits.get(spec.name))]),
      );
      this.#gatesByRule = rules.rules.map((_, index) => this.#buildGates([index]));
      // Limits that cannot be charged together must stop the load, and not a request.
      for (const gates of this.#gatesByRule.filter(({ enforced }) => enforced.length > 1)) {
        gates.prepare(gates.enforced, gates.keysOf('an address', undefined, String));
      }
    } catch (error) {
      // Opening a file again has given it the new rate, for the old limiter too.
      for (const limit of previous?.limits.values() ?? []) if (limit.limiter.scope === 'machine') updateLimit(limit);
      throw error;
    }
    this.unconditional = rules.rules.slice(0, 1).some(matchesEverything) ? this.#gatesByRule[0] : undefined;
    this.asksClient = rules.rules.some(({ address, headers }) => address !== undefined || headers !== undefined);
    // Last, so that a failure above leaves the previous rules untouched.
    for (const [name, { limiter }] of previous?.limits ?? []) {
      const limit = this.limits.get(name);
      if (limit === undefined) limiter.close();
      else if (limit.limiter === limiter) updateLimit(limit);
    }
  }

  /** Throws if a limit of the next rules has no room for what is in force. */
  checkRoom(next: Rules): void {
    for (const spec of next.limits) {
      const old = this.limits.get(spec.name);
      if (old !== undefined && canTakeOver(spec, old)) checkRoom(old.limiter, spec.options);
    }
  }

  /** The gates for a request. `target` is the path as it was sent, with or without its query. */
  match(host: string, method: string, target: string, client?: Client): RuleGates {
    return this.#gatesOf(matchRules(this.rules.rules, host, method, target, client));
  }

  /** The gates for a request that is described in two ways, and answers to the rules of both. */
  union(first: RuleGates, second: RuleGates): RuleGates {
    return this.#gatesOf([...new Set([...first.ruleIndexes, ...second.ruleIndexes])].sort((a, b) => a - b));
  }

  #gatesOf(indexes: readonly number[]): RuleGates {
    if (indexes.length === 0) return this.#unmatched;
    return indexes.length === 1 ? this.#gatesByRule[indexes[0]] : this.#buildGates(indexes);
  }

  /** Each limit of the rules is charged once, at the highest of their costs and under the lowest of their views. */
  #buildGates(indexes: readonly number[]): RuleGates {
    const rules = indexes.map((index) => this.rules.rules[index]);
    if (rules.some(({ deny }) => deny)) return new RuleGates(indexes, true, [], this.gates);
    const demands = new Map<string, RuleDemand>();
    for (const { limits, cost, views } of rules) {
      for (const name of limits) {
        const demand = { limit: this.limits.get(name) as RateLimit, cost, view: views?.get(name) };
        const earlier = demands.get(name) ?? demand;
        const lower = amountOf(demand) < amountOf(earlier) ? demand : earlier;
        demands.set(name, { ...lower, cost: Math.max(cost, earlier.cost) });
      }
    }
    return new RuleGates(indexes, false, [...demands.values()], this.gates);
  }
}

function amountOf({ limit, view }: RuleDemand): number {
  return view?.limit ?? limit.options.limit;
}
