import type { Key } from '../core/types.js';

const MAX_PAUSED_KEYS = 10_000;

/** The keys that an upstream has asked to stay away, and until when. */
export class Pauses {
  private readonly until: Map<Key, number> = new Map();
  /** Every key is paused until this. */
  private allUntil: number = 0;

  add(key: Key, until: number, now: number): void {
    if (until <= this.endFor(key)) return;
    if (this.until.size >= MAX_PAUSED_KEYS) this.makeRoom(now);
    // A copy, since a key may be a slice that keeps a large string alive.
    this.until.set(typeof key === 'string' ? [...key].join('') : key, until);
  }

  endFor(key: Key): number {
    return Math.max(this.allUntil, this.until.get(key) ?? 0);
  }

  /** An upstream that turns away this many keys is turning away everyone, so the shorter half becomes one pause. */
  private makeRoom(now: number): void {
    const ends = Float64Array.from(this.until.values()).sort();
    this.allUntil = Math.max(now, ends[ends.length >> 1]);
    for (const [key, until] of this.until) if (until <= this.allUntil) this.until.delete(key);
  }
}
