// Gives each limit of the rules its limiter, and carries limiters with their usage and blocks from one set to the next.

import { isDeepStrictEqual } from 'node:util';
import type { TableStore } from '../../backends/table-store.js';
import { type LimiterSettings, limiterSettings, tableSettings } from '../../core/options.js';
import type { LimiterOptions, ViewOptions } from '../../core/types.js';
import { COMBINABLE, type Combinable } from '../../limiter/base.js';
import { type AnyInFlight, type AnyLimiter, type Backend, type RateOptions, TRIAL_SUFFIX } from '../storage/backend.js';
import { fileSizes } from '../storage/file-sizes.js';
import type { Demand } from '../storage/gates.js';
import { replaceLimit, replaceRate } from '../storage/replace-rate.js';
import { resize } from '../storage/resize.js';
import { isInFlight, type LimitSpec } from './rules.js';
import { viewForKey } from './views.js';

export interface Limit extends LimitSpec {
  readonly limiter: AnyLimiter | AnyInFlight;
}

export interface RateLimit extends LimitSpec {
  readonly limiter: AnyLimiter;
}

export interface LimitDemand extends Demand {
  readonly limit: Limit;
}

/** `view` is that of the rule or of the call. A named key's own view comes before it. */
export function demandOn(limit: Limit, key: string, cost: number, view: ViewOptions | undefined): LimitDemand {
  const isGlobal = limit.key === 'global';
  return { limit, limiter: limit.limiter, key, isGlobal, cost, view: viewForKey(limit, key, view) };
}

export function isRateLimit(limit: Limit): limit is RateLimit {
  return !isInFlight(limit);
}

export function canTakeOver(spec: LimitSpec, old: Limit): boolean {
  return (
    old.shadow === spec.shadow && isDeepStrictEqual(fixedOptions(old, old.limiter), fixedOptions(spec, old.limiter))
  );
}

/** Takes over the limiter of `old` if it can. The limiter keeps its old rate and sizes until `updateLimit`. */
export function openLimit(spec: LimitSpec, backend: Backend, largeLimits: number, old?: Limit): Limit {
  if (old !== undefined) {
    const { limiter } = old;
    if (canTakeOver(spec, old)) return { ...spec, limiter };
    // Two open limiters of one name on Redis bring a warning. A closed one still decides.
    limiter.close();
  }
  const { options } = spec;
  const name = spec.shadow ? spec.name + TRIAL_SUFFIX : spec.name;
  const limiter = isInFlight(spec)
    ? backend.createInFlight({ name, limit: options.limit, maxKeys: options.maxKeys })
    : backend.createLimiter({ ...(options as LimiterOptions), name }, largeLimits);
  return { ...spec, limiter };
}

export function updateLimit(limit: Limit): void {
  const { options } = limit;
  resize(limit.limiter, options);
  if (!isRateLimit(limit)) {
    replaceLimit(limit.limiter, options.limit);
    return;
  }
  const { limiter } = limit;
  replaceRate(limiter, options as RateOptions);
  if (limiter.isAsync) return;
  const { store } = (limiter as AnyLimiter & { [COMBINABLE]: Combinable })[COMBINABLE];
  (store as TableStore).changeBlockSteps(settingsOf(limit).blockStepsMs);
}

export function settingsOf({ name, options }: Pick<LimitSpec, 'name' | 'options'>): LimiterSettings {
  return limiterSettings(options as LimiterOptions, name);
}

/** The options that a limiter cannot change. In Redis, a new limiter finds the usage of the old one. */
function fixedOptions(spec: LimitSpec, { scope, isAsync }: Limit['limiter']): unknown[] {
  const isFile = scope === 'machine';
  if (isInFlight(spec)) return [isFile && tableSettings(spec.options).maxKeys];
  const { rate, whenFull, blockStepsMs } = settingsOf(spec);
  const table = isFile && [fileSizes(spec.options as RateOptions), whenFull];
  return [rate.algorithm, rate.align, rate.calendar?.unit, table, isAsync && blockStepsMs];
}
