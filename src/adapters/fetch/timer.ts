import { isInjected } from '../../core/clock.js';
import { startTimer } from '../../gate/async/real-time.js';
import { type LimiterBase, STATE } from '../../limiter/base.js';

/** Returns a function that cancels. */
export type Timer = (delayMs: number, wake: () => void) => () => void;

/** Timers on the clock of a limiter or gate, which do not keep the process alive. */
export function timerOf(source: object): Timer {
  const { members } = (source as LimiterBase<never, never>)[STATE].core.spec;
  const clock = members.map(({ store }) => store.settings.clock).find(isInjected);
  return (delayMs, wake) => clock?.schedule?.(delayMs, wake) ?? startTimer(wake, delayMs);
}
