// Money that is set aside for calls under way, where every process can see it.
//
// A hold is a hit in a sliding log, so it lapses if its process dies. Its holder renews it by making a new hit and
// refunding the old one.
import { invalidOption, type RateShieldError } from '../../core/errors.js';
import type { Key } from '../../core/types.js';
import type { AsyncStore } from '../../gate/async/store.js';
import type { Store } from '../../gate/store.js';
import { UpstreamGate } from '../../limiter/upstream.js';
import { type Timer, timerOf } from '../fetch/timer.js';
import { MAX_LIMIT, type RateLimit, type VendorSettings } from './options.js';

const LEASE_MS = 30_000;
/** A hold outlasts a renewal that fails. */
const RENEW_MS = LEASE_MS / 3;
/** The highest that counts between processes. No waiter may keep a renewal out. */
const RENEWAL_PRIORITY = 31;

export interface Hold {
  /** What other calls held when this one was made. */
  readonly others: number;
  /** It never rejects. */
  release(): Promise<void>;
}

export interface Terms {
  readonly priority: number;
  readonly maxWaitMs: number;
  readonly signal: AbortSignal | undefined;
}

/** By a budget's store, since several quotas may draw on one budget. */
const logs: WeakMap<Store, RateLimit> = /* @__PURE__ */ new WeakMap();

/** The holds on the budget that is the member `name`. */
export class Holds {
  private readonly log: RateLimit;
  private readonly timer: Timer;

  constructor(
    private readonly settings: VendorSettings,
    private readonly name: string,
    budget: Store,
  ) {
    const { maxKeyLength } = budget.settings;
    const logName = `${budget.settings.name.slice(0, 123)}.held`;
    const options = { name: logName, limit: MAX_LIMIT, window: LEASE_MS, maxKeyLength };
    this.log = logs.get(budget) ?? settings.create({ ...options, algorithm: 'sliding-log' });
    if (
      this.log.policies[0].algorithm !== 'sliding-log' ||
      (this.log.scope === 'thread' && budget.scope !== 'thread')
    ) {
      const fix = `Make it pass all its options to a limiter on the backend of the budget "${name}".`;
      throw invalidOption('createLimiter', this.log, fix);
    }
    logs.set(budget, this.log);
    const store = new UpstreamGate(this.log).storeOf(0);
    this.timer = timerOf(this.log);
    // Otherwise the calls that end in an outage would keep their holds until those lapse.
    if (store.isAsync) (store as AsyncStore).refundsFallback = true;
  }

  async areAny(key: Key): Promise<boolean> {
    return (await this.log.peek(key)).used > 0;
  }

  /** Waits until `amount` and the key's other holds come to no more than `room`. */
  async take(key: Key, amount: number, room: number, terms: Terms): Promise<Hold> {
    const { log } = this;
    const { report } = this.settings;
    const priority = Math.min(terms.priority, RENEWAL_PRIORITY - 1);
    let permit = await log
      .with({ limit: room })
      .wait(key, { ...terms, priority, cost: amount })
      .catch((error: RateShieldError) => {
        throw terms.signal?.aborted ? error : Object.assign(error, { limitedBy: `${this.name}-held` });
      });
    let isHeld = true;
    const refund = async (hit: typeof permit): Promise<void> => hit.settle(0);
    const renew = async (): Promise<void> => {
      cancelRenewal = this.timer(RENEW_MS, () => renew().catch(report));
      let spare = await log.wait(key, { cost: amount, priority: RENEWAL_PRIORITY, maxWaitMs: RENEW_MS });
      if (isHeld) [permit, spare] = [spare, permit];
      await refund(spare);
    };
    let cancelRenewal = this.timer(RENEW_MS, () => renew().catch(report));
    return {
      // A store that has failed may allow a hold without counting it.
      others: Math.max(0, room - permit.remaining - amount),
      release(): Promise<void> {
        isHeld = false;
        cancelRenewal();
        return refund(permit).catch(report);
      },
    };
  }
}
