import { invalid } from './errors.js';

/** 1 January 2150. Later times, with a bucket's longest refill added, would not be exact in microseconds. */
const MAX_TIME_MS = 5_680_281_600_000;

export function checkTime(name: string, ms: unknown): void {
  if (typeof ms === 'number' && ms >= 0 && ms <= MAX_TIME_MS) return;
  throw invalid('RATESHIELD_INVALID_TIME', name, ms, 'Use milliseconds since the Unix epoch, from 1970 to 2150.');
}

/**
 * Turns the readings of a clock that may step back into a time that does not.
 *
 * A step back takes no time, and time runs on from there, so nobody is locked out. A later jump past the
 * reading from before the step counts only for its part beyond that reading, so nothing is earned twice.
 */
export class SteadyTime {
  /** Whole microseconds since the Unix epoch. */
  now: number = Number.NaN;
  private reading: number = Number.NaN;
  private beforeStep: number = Number.NaN;

  constructor() {
    // NaN first makes V8 keep these as doubles, which it overwrites in place without allocating.
    this.now = 0;
    this.reading = 0;
    this.beforeStep = 0;
  }

  observe(ms: number): void {
    const reading = Math.round(ms * 1000);
    if (reading < this.reading) {
      this.beforeStep = this.reading;
    } else {
      const caughtUp = this.reading < this.beforeStep && reading >= this.beforeStep;
      this.now += reading - (caughtUp ? this.beforeStep : this.reading);
    }
    this.reading = reading;
  }
}
