import { checkCost, checkOut, checkSignal } from '../core/checks.js';
import type { Decision } from '../core/decision.js';
import { limiterSettings } from '../core/settings.js';
import type { Key, Limiter, LimiterOptions } from '../core/types.js';
import { LocalMeter } from './local-meter.js';
import { MeterFront } from './meter-front.js';

class MemoryLimiter extends MeterFront {
  readonly #meter: LocalMeter;

  constructor(meter: LocalMeter) {
    super(meter);
    this.#meter = meter;
  }

  allow(key: Key, cost: number = 1, signal?: AbortSignal): boolean {
    if (signal !== undefined) checkSignal(signal);
    if (cost !== 1) checkCost(cost);
    const meter = this.#meter;
    const at = meter.find(key);
    return meter.quickTake(at, cost) || this.#decide(null, key, at, cost);
  }

  checkInto(out: Decision, key: Key, cost: number = 1, signal?: AbortSignal): Decision {
    if (signal !== undefined) checkSignal(signal);
    if (cost !== 1) checkCost(cost);
    checkOut(out);
    const meter = this.#meter;
    const at = meter.find(key);
    if (meter.quickTake(at, cost)) meter.describeTaken(out, at);
    else this.#decide(out, key, at, cost);
    return out;
  }

  #decide(out: Decision | null, key: Key, at: number, cost: number): boolean {
    const meter = this.#meter;
    return meter.lobby.lines.size === 0 ? meter.decide(out, key, at, cost) : this.keeper().decide(out, key, cost);
  }
}

/** A rate limiter for one thread. */
export function createLimiter(options: LimiterOptions): Limiter {
  return new MemoryLimiter(new LocalMeter(limiterSettings(options, 'createLimiter')));
}
