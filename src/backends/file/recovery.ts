// What the first process to open a limiter's file does before any call. Later ones rely on it.

import type { RateSettings } from '../../core/options.js';
import { TableFlag } from '../../table/hash-table.js';
import { KeyQuota } from '../sharded/header.js';
import { NO_LOCKS } from '../sharded/locks.js';
import { UndoRecords } from '../sharded/undo.js';
import { askCoordinatorOf } from './coordinator.js';
import { isCount } from './format.js';
import { allowedCounter } from './holder.js';
import { type LimiterFile, storedRate } from './limiter-layout.js';
import { canRepair, isSoundShard } from './soundness.js';

export function undoRecords({ body, path }: LimiterFile): UndoRecords {
  return new UndoRecords(body, askCoordinatorOf(path));
}

/** Keeps or undoes the calls of holders that were killed, in a private copy whose pages may not agree. */
export function resolveCalls(file: LimiterFile): void {
  const undo = undoRecords(file);
  for (const shard of file.body.shards) if (undo.isLocked(shard) && undo.fitsRecord(shard)) undo.resolve(shard);
}

/** Finishes the calls of holders that were killed, and forgets their locks and permits. */
export function recoverShards(file: LimiterFile, base: RateSettings): void {
  const { header, locks, shards } = file.body;
  const undo = undoRecords(file);
  const { rate } = storedRate(file, base);
  for (const shard of shards) {
    const { table } = shard;
    table.setRate(rate);
    zero(table.refunds.entries);
    zero(table.refunds.points);
    table.flags &= ~TableFlag.Permits;
    if (!undo.isLocked(shard)) continue;
    undo.resolve(shard);
    shard.repair();
  }
  locks.fill(0);
  new KeyQuota(header, NO_LOCKS, shards.length, 0).reset(shards.map(({ table }) => table.size));
}

/** Whether `recoverShards` leaves the file sound. It tries that out, so the file must be a private copy. */
export function isSoundLimiter(file: LimiterFile, base: RateSettings): boolean {
  const { shards } = file.body;
  const undo = undoRecords(file);
  const locked = shards.filter((shard) => undo.isLocked(shard));
  const stored = storedRate(file, base);
  const seenEntries = new Uint8Array(file.config.sizes.maxHits + 1);
  try {
    for (const shard of locked) undo.resolve(shard);
    if (!locked.every(canRepair)) return false;
    if (locked.length > 0) recoverShards(file, base);
    return (
      shards.every((shard) => isSoundShard(shard, stored, seenEntries)) &&
      shards[0].pool.shared.owners.every((owner, run) => owner >= 0 && (run === 0 || owner <= shards.length)) &&
      shards.reduce((keys, { table }) => keys + table.size, 0) <= file.config.sizes.maxKeys &&
      isCount(allowedCounter(file.slots, 0).total())
    );
  } catch {
    // A shard's rate cannot be read.
    return false;
  }
}

/** Writes only where it must, so that the system has no other pages to save. */
function zero(cells: Float64Array): void {
  for (let cell = 0; cell < cells.length; cell++) if (!Object.is(cells[cell], 0)) cells[cell] = 0;
}
