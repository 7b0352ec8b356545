import { createLimiter, manualClock } from 'rateshield';
import { START } from '../conformance/arbitraries.js';

/** A limiter on a manual clock; 10 an hour unless told otherwise. */
export function limiterAt(options) {
  const clock = manualClock(START);
  return { clock, limiter: createLimiter({ limit: 10, window: '1h', ...options, clock }) };
}
