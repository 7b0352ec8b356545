import type { LimiterSettings } from '../../core/options.js';
import { askOpenStore, noteOpen } from '../sharded/open-stores.js';
import type { Shard } from '../sharded/shard.js';
import { ShardedStore } from '../sharded/store.js';
import { UndoRecords } from '../sharded/undo.js';
import type { TablePolicy } from '../table-policy.js';
import type { BufferConfig, Views } from './layout.js';
import { allowedCounter, livenessFor, type ThreadLiveness } from './liveness.js';
import { Locks } from './locks.js';

/** One thread's store on a shared buffer. locks.ts has the protocol and its limits. */
export class SharedStore extends ShardedStore {
  readonly backend: 'shared' = 'shared';
  readonly scope: 'process' = 'process';
  private readonly liveness: ThreadLiveness;

  constructor(settings: LimiterSettings, config: BufferConfig, views: Views) {
    const liveness = livenessFor(config.id, views.liveness);
    super(
      settings,
      config.id,
      views,
      new Locks(views.locks, liveness),
      allowedCounter(views.liveness, liveness.thread),
      new UndoRecords(views, askOpenStore),
      false,
    );
    this.liveness = liveness;
    this.clock.system?.setOrigin(config.origin);
    noteOpen(this);
  }

  addressOf(coordinator: ShardedStore): string {
    return coordinator.id;
  }

  protected override lockShard(shard: Shard, policy: TablePolicy): void {
    this.liveness.refillProbes();
    super.lockShard(shard, policy);
  }
}
