// Gives an open limiter the rate that its rules have after a reload or a restart.
import { changeOptions, type Deployable, type FollowsRate } from '../../backends/file/deployment.js';
import { deployableLimit } from '../../backends/file/in-flight-store.js';
import { deployableRate } from '../../backends/file/limiter-store.js';
import { calendarOf, calendarSettings } from '../../core/calendar.js';
import { limiterSettings, policyInfo } from '../../core/options.js';
import { COMBINABLE, type Combinable } from '../../limiter/base.js';
import type { AnyInFlight, AnyLimiter, RateOptions } from './backend.js';

/** No zone is this far ahead of UTC. */
const MAX_OFFSET_MS = 15 * 3_600_000;
/** The start of a year, where days and years start when they have no `anchor`. */
const NEW_YEAR_MS = 1_767_225_600_000;

/** Puts the whole rate of `options` in force. `update` keeps whatever it is not given, so the defaults are spelt out. */
export function replaceRate(limiter: AnyLimiter, options: RateOptions): void {
  const { name, policies } = limiter;
  const { rate } = limiterSettings(options, name);
  const { algorithm, limit, windowMs: window, burst, timeZone, startsOn, anchor } = policyInfo(name, rate);
  keepInFile(limiter, deployableRate(rate));
  if (timeZone === undefined) {
    limiter.update({ limit, window, burst: algorithm === 'token-bucket' ? burst : undefined });
    return;
  }
  // Days and years have no `startsOn` to take the place of an anchor that has been removed.
  const dropsAnchor = (startsOn ?? anchor) === undefined && policies[0].anchor !== undefined;
  limiter.update({ limit, timeZone, startsOn, anchor: dropsAnchor ? startOfDay(NEW_YEAR_MS, timeZone) : anchor });
}

export function replaceLimit(inFlight: AnyInFlight, limit: number): void {
  keepInFile(inFlight, deployableLimit(limit));
  inFlight.update({ limit });
}

/** Makes this the rate that the service puts back, when another that has changed the limiter's file has ended. */
function keepInFile<Store extends FollowsRate>(limiter: AnyLimiter | AnyInFlight, rate: Deployable<Store>): void {
  if (limiter.scope !== 'machine') return;
  const { store } = (limiter as typeof limiter & { [COMBINABLE]: Combinable })[COMBINABLE];
  changeOptions(store as typeof store & Store, rate);
}

/** When the date that starts at `utcMs` in UTC starts in a zone. */
export function startOfDay(utcMs: number, timeZone: string): number {
  const days = calendarOf(calendarSettings('day', { timeZone }));
  const first = days.endOf((utcMs - MAX_OFFSET_MS) * 1000);
  const day = new Date(first / 1000).toLocaleDateString('en-US', { timeZone, day: 'numeric' });
  return (Number(day) === new Date(utcMs).getUTCDate() ? first : days.endOf(first)) / 1000;
}
