// The entries of sliding logs, in memory that shards share.

import { type AllocateCells, asWords, Cell } from '../../algorithms/cells.js';
import { allPages, Link, type LogPage, LogPool, NodeCell } from '../../algorithms/log-pool.js';
import { ListEnd } from '../../algorithms/sliding-log.js';

const MAX_RUN = 512;
/** Runs are short enough that every shard can have this many. */
const RUNS_PER_SHARD = 16;

/** The log entries of all shards. A shard claims runs of them as it needs them, and keeps what it has claimed. */
export class LogPages {
  readonly pages: LogPage[];
  readonly runLength: number;
  /** A number of runs that are all claimed, then each run's shard, counted from 1. */
  readonly owners: Int32Array;
  readonly runs: number;

  constructor(
    readonly capacity: number,
    shards: number,
    allocate: AllocateCells,
  ) {
    this.runLength = Math.max(1, Math.min(MAX_RUN, Math.floor(capacity / shards / RUNS_PER_SHARD)));
    this.runs = Math.ceil(capacity / this.runLength);
    this.owners = asWords(allocate(Math.ceil((this.runs + 1) / 2)));
    this.pages = allPages(capacity, allocate);
  }
}

/**
 * A call lowers one run of a key's hits, newest first. An entry that it unlinks keeps its cost and its backward link, so
 * an undo needs only what the two ends of the run were. An entry of 0 stands for none.
 */
export const enum Lowered {
  First,
  FirstCost,
  FirstOlder,
  FirstNewer,
  Last,
  LastCost,
  Cells,
}

/** One shard's pool. One busy key can use all of `maxHits`, whichever shard it falls on. */
export class ShardLogPool extends LogPool {
  constructor(
    readonly shared: LogPages,
    private readonly shard: number,
    allocate: AllocateCells,
    private readonly lowered: Float64Array,
  ) {
    super(shared.capacity, allocate, shared.pages);
  }

  owns(entry: number): boolean {
    const { capacity, owners, runLength } = this.shared;
    const isEntry = Number.isInteger(entry) && entry > 0 && entry <= capacity;
    return isEntry && owners[Math.ceil(entry / runLength)] === this.shard + 1;
  }

  beginUndo(): void {
    this.lowered[Lowered.First] = 0;
    this.lowered[Lowered.Last] = 0;
  }

  override noteLowering(hit: number): void {
    const { lowered } = this;
    const cost = this.page(hit).cells[this.offset(hit) + NodeCell.Cost];
    if (lowered[Lowered.First] === 0) {
      lowered[Lowered.FirstCost] = cost;
      lowered[Lowered.FirstOlder] = this.link(hit, Link.Older);
      lowered[Lowered.FirstNewer] = this.link(hit, Link.Newer);
      lowered[Lowered.First] = hit;
    } else {
      lowered[Lowered.Last] = 0;
      lowered[Lowered.LastCost] = cost;
      lowered[Lowered.Last] = hit;
    }
  }

  /**
   * Gives a log the entries that it had at `beginUndo`, when its key's cells were `saved`. It leaves all but their
   * forward links to `relink`, and can be cut short and run again. False if damage has left them not adding up.
   */
  undo(saved: Float64Array): boolean {
    const [first, firstCost, older, newer, last, lastCost] = this.lowered;
    if (this.owns(last)) this.page(last).cells[this.offset(last) + NodeCell.Cost] = lastCost;
    if (this.owns(first)) {
      this.page(first).cells[this.offset(first) + NodeCell.Cost] = firstCost;
      this.setLink(first, Link.Older, older);
      if (this.owns(newer)) this.setLink(newer, Link.Older, first);
    }
    const entries: number[] = [];
    let used = saved[Cell.NewestCost];
    for (let entry = asWords(saved)[ListEnd.Tail]; entry !== 0; entry = this.link(entry, Link.Older)) {
      if (!this.owns(entry) || entries.push(entry) > this.shared.capacity) return false;
      used += this.page(entry).cells[this.offset(entry) + NodeCell.Cost];
    }
    if (used !== saved[Cell.Used] || (entries.at(-1) ?? 0) !== asWords(saved)[ListEnd.Head]) return false;
    for (const [i, entry] of entries.entries()) this.setLink(entry, Link.Newer, entries[i - 1] ?? 0);
    return true;
  }

  /** Makes the free list anew from the shard's entries that are on none of the lists that start at `oldestEntries`. */
  rebuild(oldestEntries: readonly number[]): void {
    const { owners, runs, capacity } = this.shared;
    const held = new Uint8Array(capacity + 1);
    for (const oldest of oldestEntries) {
      for (let entry = oldest; entry !== 0; entry = this.link(entry, Link.Newer)) held[entry] = 1;
    }
    this.clearFreeList();
    for (let run = 1; run <= runs; run++) if (owners[run] === this.shard + 1) this.freeRun(run, held);
  }

  protected override grow(): void {
    const { owners, runs } = this.shared;
    for (let run = owners[0] + 1; run <= runs; run++) {
      // One write claims the run, so none is lost with a process that is killed here.
      const claimed = Atomics.compareExchange(owners, run, 0, this.shard + 1) === 0;
      owners[0] = run;
      if (!claimed) continue;
      this.freeRun(run, undefined);
      return;
    }
  }

  private freeRun(run: number, held: Uint8Array | undefined): void {
    const { runLength, capacity } = this.shared;
    for (let entry = Math.min(run * runLength, capacity); entry > (run - 1) * runLength; entry--) {
      if (held?.[entry] !== 1) this.free(entry, entry);
    }
  }
}
