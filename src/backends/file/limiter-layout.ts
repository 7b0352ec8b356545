// The body of a rate limiter's file.

import { Debt, PRIVATE_ALLOCATOR } from '../../algorithms/cells.js';
import { isMetered, type LimiterSettings, type RateSettings, updatedRate } from '../../core/options.js';
import { KeyFingerprint } from '../../table/fingerprint.js';
import { HeaderLock, headerCells, type RateRevision, SharedRate } from '../sharded/header.js';
import { defaultShards, layOutShards, type ShardViews } from '../sharded/layout.js';
import { lockCells, NO_LOCKS } from '../sharded/locks.js';
import { ShardCell } from '../sharded/shard.js';
import { Transactions } from '../sharded/undo.js';
import { ADDRESS_BYTES } from './coordinator.js';
import { type FileConfig, isCount, type Regions } from './format.js';
import type { MappedFile } from './open.js';

/** Labels have this width whatever `maxKeyLength` is, so that each process can have its own. */
export const LABEL_LENGTH = 128;

export type LimiterSizes = Pick<LimiterSettings, 'maxKeys' | 'maxBlocks' | 'maxHits' | 'whenFull' | 'countPerKey'>;

export type LimiterBody = ShardViews;

export type LimiterFile = MappedFile<LimiterSizes, LimiterBody>;

export function layOutLimiter(
  { version, sizes, secret }: Omit<FileConfig<LimiterSizes>, 'bytes'>,
  { maxKeyLength, rate }: LimiterSettings,
  regions: Regions,
): LimiterBody {
  const count = defaultShards(sizes.maxKeys);
  const fingerprint = new KeyFingerprint(maxKeyLength, secret);
  const newParts = version === 1 ? PRIVATE_ALLOCATOR : regions;
  // It comes first, where other files' repairs find it whatever the sizes are.
  const aborted = newParts.allocate(Transactions.AbortedCells);
  const header = regions.allocate(headerCells(count));
  regions.gap();
  const locks = regions.allocate(lockCells(count + HeaderLock.Count));
  const coordinators = newParts.allocate((count * ADDRESS_BYTES) / 8);
  const layout = { ...sizes, maxKeyLength: LABEL_LENGTH, rate, isFormat1: version === 1 };
  const shards = layOutShards(count, layout, fingerprint, regions, regions.gap);
  return { fingerprint, aborted, header, locks, coordinators, shards };
}

/** The latest time that any shard has seen. */
export function latestTime({ shards }: LimiterBody): number {
  return Math.max(0, ...shards.map(({ state }) => state[ShardCell.Time]).filter(isTime));
}

export function isTime(value: number): boolean {
  return isCount(value) && value <= Debt.MaxTime;
}

/** For a file that nobody has open. */
export function storedRate({ body }: LimiterFile, base: RateSettings): RateRevision & { readonly changedAt: number } {
  const shared = new SharedRate(body.header, NO_LOCKS, 0, base);
  return { ...shared.read(), changedAt: shared.changedAt };
}

/** Throws for a stored rate that no options can have given. */
export function checkRate(rate: RateSettings): RateSettings {
  updatedRate(rate, { timeZone: rate.calendar?.timeZone, burst: isMetered(rate.limit) ? rate.burst : undefined });
  return rate;
}
