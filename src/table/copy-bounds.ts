// Carries the bounds of evicted keys into a table of another size.
import type { EvictedUsage } from './evicted-usage.js';

/** The places for the bounds that replace `old`. A whole multiple of its blocks merges none, and so raises no bound. */
export function placesAfter(old: EvictedUsage, maxKeys: number): number {
  return maxKeys - (maxKeys % old.places) || maxKeys;
}

/**
 * Copies the bounds of one of `shards` tables, the one at `index`, into the tables that replace them. Blocks of bounds
 * lie in the order of hashes, so each old one goes into those that cover the same range.
 */
export function copyBounds(from: EvictedUsage, index: number, shards: number, into: readonly EvictedUsage[]): void {
  const perShard = into[0].blocks;
  const [oldTotal, total] = [from.blocks * shards, perShard * into.length];
  for (let block = 0, place = index * from.blocks; block < from.blocks; block++, place++) {
    for (let to = Math.floor((place * total) / oldTotal); to * oldTotal < (place + 1) * total; to++) {
      into[Math.floor(to / perShard)].copyBlock(from, block, to % perShard);
    }
  }
}
