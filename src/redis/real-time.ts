// Deadlines concern a real network, so these are taken at import, where fake timers installed later do not reach.
import { performance } from 'node:perf_hooks';
import * as timers from 'node:timers';

export const { setImmediate, setInterval, setTimeout, clearInterval } = timers;

/** Monotonic milliseconds. */
export const elapsedMs: () => number = performance.now.bind(performance);
