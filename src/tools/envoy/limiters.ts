// The limiters of the rules in force. Each rule has its own, so that a flood of one rule's keys evicts no other's, and
// so that one gate can hold all the rules of a request.
import type { AnyLimiter, Backend } from '../storage/backend.js';
import { replaceRate } from '../storage/replace-rate.js';
import { checkRoom, resize } from '../storage/resize.js';
import type { LimiterSpec } from './rule-tree.js';

export class Limiters {
  /** `countLarge` of the rules in force. */
  largeLimits: number = 0;
  readonly #backend: Backend;
  readonly #byName: Map<string, AnyLimiter> = new Map();
  readonly #withManyKeys: Set<AnyLimiter> = new Set();
  /** The backend puts these rates in force itself, once a start can no longer fail. */
  readonly #createdWith: WeakSet<object> = new WeakSet();

  constructor(backend: Backend) {
    this.#backend = backend;
  }

  /** Makes the limiter if this is its first use. */
  get({ options }: LimiterSpec): AnyLimiter {
    let limiter = this.#byName.get(options.name);
    if (limiter === undefined) {
      limiter = this.#backend.createLimiter(options, this.largeLimits);
      this.#byName.set(options.name, limiter);
      this.#createdWith.add(options);
      if (options.maxKeys !== 1) this.#withManyKeys.add(limiter);
    }
    return limiter;
  }

  isOpen({ options }: LimiterSpec): boolean {
    return this.#byName.has(options.name);
  }

  withManyKeys(): AnyLimiter[] {
    return [...this.#withManyKeys];
  }

  close(): Promise<unknown> {
    return Promise.all(Array.from(this.#byName.values(), (limiter) => limiter.close()));
  }

  /** Throws if a rule has no room for what is in force. */
  checkRoom({ options }: LimiterSpec): void {
    const limiter = this.#byName.get(options.name);
    if (limiter !== undefined) checkRoom(limiter, options, 'max_keys');
  }

  /** Gives the limiters of `specs` their new rates and sizes, with their usage, and closes all others. */
  keepOnly(specs: readonly LimiterSpec[]): void {
    const wanted = new Map(specs.map(({ options }) => [options.name, options]));
    for (const [name, limiter] of this.#byName) {
      const options = wanted.get(name);
      if (options === undefined) {
        limiter.close();
        this.#byName.delete(name);
        this.#withManyKeys.delete(limiter);
      } else if (!this.#createdWith.has(options)) {
        resize(limiter, options);
        replaceRate(limiter, options);
      }
    }
  }
}
