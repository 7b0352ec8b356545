// Lays a limiter's log entries and shards out in fixed memory. Files store it: see docs/internals/formats.md.

import { type Allocator, PRIVATE_ALLOCATOR } from '../../algorithms/cells.js';
import { AlgorithmId, algorithmIdOf } from '../../algorithms/rate.js';
import type { RateSettings } from '../../core/options.js';
import type { KeyFingerprint } from '../../table/fingerprint.js';
import type { TableLayout } from '../../table/limiter-table.js';
import { SharedRate } from './header.js';
import { NO_LOCKS } from './locks.js';
import { LogPages, Lowered, ShardLogPool } from './log-pool.js';
import { Shard } from './shard.js';
import type { UndoViews } from './undo.js';

const MIN_KEYS_PER_SHARD = 16;

export interface ShardViews extends UndoViews {
  readonly fingerprint: KeyFingerprint;
  readonly header: Float64Array;
  readonly shards: readonly Shard[];
}

export function defaultShards(maxKeys: number): number {
  return Math.min(64, 2 ** Math.floor(Math.log2(Math.max(1, maxKeys / MIN_KEYS_PER_SHARD))));
}

/** `gap` is called between regions, to keep them off each other's cache lines. */
export function layOutShards(
  count: number,
  settings: TableLayout & { readonly rate: RateSettings },
  fingerprint: KeyFingerprint,
  allocator: Allocator,
  gap: () => void,
): Shard[] {
  const [maxKeys, maxBlocks] = [settings.maxKeys, settings.maxBlocks].map((total) => shareOf(total, count));
  const layout = { ...settings, maxKeys, maxBlocks, meanKeys: settings.maxKeys / count, shards: count };
  // In format 1, a calendar's records are those of a fixed window.
  const algorithmId = algorithmIdOf(settings.isFormat1 ? { ...settings.rate, calendar: undefined } : settings.rate);
  const isLog = algorithmId === AlgorithmId.SlidingLog;
  gap();
  const pages = new LogPages(isLog ? settings.maxHits : 0, count, allocator.allocate);
  return Array.from({ length: count }, (_, index) => {
    gap();
    const lowered = (settings.isFormat1 ? PRIVATE_ALLOCATOR : allocator).allocate(isLog ? Lowered.Cells : 0);
    const pool = new ShardLogPool(pages, index, allocator.allocate, lowered);
    return new Shard(index, algorithmId, layout, fingerprint, allocator, pool, settings.rate);
  });
}

/** For new memory. `metered` is the last rate whose limit was neither 0 nor Infinity, or else `rate` itself. */
export function initializeShards({ header, shards }: ShardViews, rate: RateSettings, metered: RateSettings): void {
  new SharedRate(header, NO_LOCKS, 0, rate).initialize(metered);
  for (const shard of shards) shard.initialize(metered);
}

/** Keys fall on shards at random. Eight standard deviations of slack overflow less than once in 10^12 tables. */
function shareOf(total: number, shards: number): number {
  const mean = total / shards;
  return Math.min(total, Math.ceil(mean + 8 * Math.sqrt(mean) + 16));
}
