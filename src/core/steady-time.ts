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
  /** The reading before the last step back, and the highest before any. */
  private beforeStep: number = Number.NaN;
  private highest: number = Number.NaN;

  constructor() {
    // NaN first makes V8 keep these as doubles, which it overwrites in place without allocating.
    this.now = 0;
    this.reading = 0;
    this.forgetSteps();
  }

  observe(ms: number): void {
    const reading = Math.round(ms * 1000);
    if (reading < this.reading) {
      this.beforeStep = this.reading;
      this.highest = Math.max(this.highest, this.reading);
    } else {
      const passed = reading >= this.highest ? this.highest : this.beforeStep;
      this.now += reading - (reading >= passed ? Math.max(passed, this.reading) : this.reading);
    }
    this.reading = reading;
  }

  /** For a clock that knows its next move to be time passing, and not a jump. */
  forgetSteps(): void {
    this.beforeStep = 0;
    this.highest = 0;
  }
}
