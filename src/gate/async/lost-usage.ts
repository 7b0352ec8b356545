// Hands the user the usage that a store will not be sent, so that a count can be completed from a log.
//
// A serverless instance may stop for good at any moment. There, usage is reported as soon as it is kept, and taken back
// by an opposite entry as it is written. So wherever the log ends, a key's entries add up to what the store is missing.
import { inImportContext } from '../../core/clock.js';
import { type LostUsage, RateShieldError } from '../../core/errors.js';
import { logNow } from '../../core/exit.js';
import { isServerless, keepAlive } from '../../core/host.js';
import type { Key } from '../../core/types.js';
import { startTimer } from './real-time.js';
import type { AsyncStore } from './store.js';

/** `console.error` shows this many items of an array. */
const USAGE_PER_ERROR = 100;
const GATHER_MS = 100;

export class LostUsageReporter {
  private readonly unreported: LostUsage[] = [];
  /** The amounts that have been reported ahead, by what holds them. */
  private readonly ahead: Map<unknown, LostUsage> = new Map();

  constructor(
    private readonly store: AsyncStore,
    private readonly onReported: () => void,
  ) {}

  get isEmpty(): boolean {
    return this.unreported.length === 0;
  }

  /** The report comes later, since a decision may be under way and `onError` may call the limiter. */
  add(key: Key, amount: number, uncertain: boolean): void {
    if (amount === 0) return;
    const count = this.unreported.push({ name: this.store.settings.name, key, amount, uncertain });
    // On a serverless host, the report must come before the caller's answer and before a write.
    if (count === 1 && isServerless) void Promise.resolve().then(() => this.report());
    else if (count === 1) startTimer(() => this.report(), GATHER_MS);
    else if (count === USAGE_PER_ERROR) inImportContext(() => this.report());
  }

  /** Reports by how much `amount` differs from what was last reported for `holder`. */
  reportAhead(holder: unknown, key: Key, amount: number, uncertain: boolean): void {
    if (amount === 0) this.takeBack(holder);
    else {
      this.add(key, amount - (this.ahead.get(holder)?.amount ?? 0), uncertain);
      this.ahead.set(holder, { name: this.store.settings.name, key, amount, uncertain });
    }
  }

  takeBack(holder: unknown): void {
    const reported = this.ahead.get(holder);
    if (reported === undefined) return;
    this.ahead.delete(holder);
    this.add(reported.key, -reported.amount, reported.uncertain);
  }

  /** It is synchronous, since the process may be exiting. */
  report(): void {
    const usage = this.unreported.splice(0);
    for (let at = 0; at < usage.length; at += USAGE_PER_ERROR) this.tell(usage.slice(at, at + USAGE_PER_ERROR));
    this.onReported();
  }

  private tell(usage: readonly LostUsage[]): void {
    const { title, settings, remote } = this.store;
    const message = isServerless
      ? `The usage of "${settings.name}" that ${title} is missing from an outage has changed by these amounts. ` +
        "Once this instance has stopped, add up each key's entries that are not uncertain, and call adjust(key, sum)."
      : `${title} could not be sent some usage of "${settings.name}" from an outage. ` +
        'To complete the count, call adjust(key, amount) for each entry of "usage" that is not uncertain.';
    const error = Object.assign(new RateShieldError('RATESHIELD_USAGE_LOST', message), { usage });
    const log = (): void => logNow(JSON.stringify({ code: error.code, message, usage }));
    // A listener that fails, at once or later, must neither crash the process nor lose the only record.
    try {
      void keepAlive(Promise.resolve((remote.onError ?? log)(error)).catch(log));
    } catch {
      log();
    }
  }
}
