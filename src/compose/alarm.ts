import { type Clock, schedule } from '../core/clock.js';
import { Time } from '../core/time.js';

/** A room's time, and its one timer. */
export class Alarm {
  private readonly time: Time;
  private setFor: number = Number.POSITIVE_INFINITY;
  private cancel: (() => void) | undefined = undefined;

  constructor(
    private readonly clock: Clock | undefined,
    private readonly ring: () => void,
  ) {
    this.time = new Time(clock);
  }

  /** Microseconds since the Unix epoch. */
  now(): number {
    this.time.read();
    return this.time.now;
  }

  /** Rings at `when` or sooner. A timer that is set for sooner is kept, as replacing it costs more than it saves. */
  ringBy(when: number): void {
    if (when >= this.setFor) return;
    this.clear();
    this.setFor = when;
    this.cancel = schedule(this.clock, Math.max(0, when - this.now()) / 1000, () => {
      this.cancel = undefined;
      this.setFor = Number.POSITIVE_INFINITY;
      this.ring();
    });
  }

  clear(): void {
    this.cancel?.();
    this.cancel = undefined;
    this.setFor = Number.POSITIVE_INFINITY;
  }
}
