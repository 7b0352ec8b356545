// Puts a key's low points on one scale, the usage under each, so that those which are close can be thinned.
// Points come newest first. Windows and hits that are over count for nothing.
import type { AlgorithmState, Offset } from '../algorithms/cells.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { costBefore } from '../algorithms/sliding-log.js';
import { slotOfTick, TICKS } from '../algorithms/sliding-window.js';

export interface Carries {
  /** The oldest of a sliding window's slots whose charges still count while `present` is the newest. */
  oldestSlot(present: number): number;
}

/** It lowers those of a log's `lows` that overstate a hit which has since merged or been refunded. */
export function heightsOf(
  state: AlgorithmState & { readonly slots: Carries },
  at: Offset,
  { algorithmId, window, capacity }: CompiledRate,
  highs: number[],
  lows: number[],
): number[] {
  if (algorithmId === AlgorithmId.TokenBucket) return highs;
  if (algorithmId === AlgorithmId.SlidingLog) {
    let least = Number.POSITIVE_INFINITY;
    return highs.map((high, i) => {
      const before = costBefore(state, at, high + window);
      least = Math.min(least, high + window > state.now ? before + lows[i] : 0);
      lows[i] = Math.max(0, least - before);
      return least;
    });
  }
  if (algorithmId === AlgorithmId.SlidingWindow)
    return slidingHeights(highs, lows, capacity, state.slots.oldestSlot(slotOfTick(highs[0])));
  return highs.map((high, i) => (high === highs[0] ? lows[i] : 0));
}

/** Each step down is what a refund could lose if the older point stood for the newer: by its level, and by its tick. */
function slidingHeights(highs: number[], lows: number[], capacity: number, oldest: number): number[] {
  let height = 0;
  return highs.map((high, i) => {
    const slot = slotOfTick(highs[i - 1]);
    if (i === 0 || slot < oldest) return height;
    const rise = Math.max(0, lows[i - 1] - (slotOfTick(high) === slot ? lows[i] : 0));
    height -= rise + ((highs[i - 1] - Math.max(high, slot * TICKS)) / TICKS) * capacity;
    return height;
  });
}
