// Mutexes in shared memory that outlive their holder.
//
// Protocol. A lock word is 0, or its holder's thread id shifted left by one; the low bit says that others may be
// asleep on it. A thread spins briefly, then sleeps, waking every few milliseconds to ask liveness.ts whether the
// holder has ended. Only then does it take the lock over, and it is told to repair what the lock guards. A lock is
// never taken from a live thread, so a slow holder delays the others and cannot cause a wrong answer.
//
// Limits.
// - After 10 s behind one live holder (a paused debugger, say), a call throws RATESHIELD_LOCK_TIMEOUT uncharged.
// - A holder that ends after stalling for some time is noticed up to that much later.
// - A gate's call that was cut short stays charged here if the repairing thread does not have its coordinator open.
// - Repair relies on V8 stopping a thread only at a call, a return or a loop, never between plain statements.

import { RateShieldError } from '../../core/errors.js';
import { Lock, SpinLocks } from '../sharded/locks.js';
import type { ThreadLiveness } from './liveness.js';

const enum Sleep {
  /** The mark in a lock word. */
  Sleepers = 1,
  Ms = 5,
  Times = 10_000 / Ms,
}

export class Locks extends SpinLocks {
  private readonly liveness: ThreadLiveness;

  constructor(cells: Float64Array, liveness: ThreadLiveness) {
    super(cells, liveness.thread << 1);
    this.liveness = liveness;
  }

  unlock(lock: number): void {
    const word = lock * Lock.Words + Lock.Middle;
    if (Atomics.exchange(this.words, word, 0) !== this.mine) Atomics.notify(this.words, word, 1);
  }

  protected sleep(word: number): boolean {
    const { words, mine } = this;
    for (let sleeps = 0; sleeps < Sleep.Times; ) {
      // Others may be asleep too, so a lock taken here keeps the mark.
      const seen = Atomics.compareExchange(words, word, 0, mine | Sleep.Sleepers);
      if (seen === 0) return false;
      // This thread left it locked, by running out of stack.
      if (seen >> 1 === mine >> 1) return true;
      const marked = seen | Sleep.Sleepers;
      if (seen !== marked && Atomics.compareExchange(words, word, seen, marked) !== seen) continue;
      if (Atomics.wait(words, word, marked, Sleep.Ms) !== 'timed-out') {
        sleeps = 0;
      } else if (!this.liveness.hasEnded(seen >> 1)) {
        sleeps++;
      } else if (Atomics.compareExchange(words, word, marked, mine | Sleep.Sleepers) === marked) {
        return true;
      }
    }
    throw new RateShieldError(
      'RATESHIELD_LOCK_TIMEOUT',
      'Another thread has held a lock of this limiter for 10 s. Resume or terminate it. Nothing was charged.',
    );
  }
}
