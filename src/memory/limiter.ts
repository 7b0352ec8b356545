import type { Decide } from '../compose/front.js';
import { checkCost, checkOut, checkSignal } from '../core/checks.js';
import type { Decision } from '../core/decision.js';
import { limiterSettings } from '../core/settings.js';
import type { Key, Limiter, LimiterOptions } from '../core/types.js';
import { LocalMeter } from './local-meter.js';
import { MeterFront } from './meter-front.js';

class MemoryLimiter extends MeterFront {
  readonly #meter: LocalMeter;
  readonly #decide: Decide = this.#decideInFull.bind(this);

  constructor(meter: LocalMeter) {
    super(meter);
    this.#meter = meter;
  }

  allow(key: Key, cost: number = 1, signal?: AbortSignal): boolean {
    const meter = this.#meter;
    if (cost === 1 && signal === undefined && meter.takeEveryday(meter.recall(key)) === true) return true;
    return this.#decide(null, key, cost, signal) === true;
  }

  checkInto(out: Decision, key: Key, cost: number = 1, signal?: AbortSignal): Decision {
    if (typeof out !== 'object' || out === null) checkOut(out);
    const meter = this.#meter;
    const at = cost === 1 && signal === undefined ? meter.recall(key) : 0;
    if (meter.takeEveryday(at) === true) meter.describeTaken(out, at);
    else this.#decide(out, key, cost, signal);
    return out;
  }

  #decideInFull(out: Decision | null, key: Key, cost: number, signal: AbortSignal | undefined): boolean {
    if (signal !== undefined) checkSignal(signal);
    if (cost !== 1) checkCost(cost);
    const meter = this.#meter;
    return meter.lobby.lines.size === 0 ? meter.decide(out, key, cost) : this.keeper().decide(out, key, cost);
  }
}

/** A rate limiter for one thread. */
export function createLimiter(options: LimiterOptions): Limiter {
  return new MemoryLimiter(new LocalMeter(limiterSettings(options, 'createLimiter')));
}
