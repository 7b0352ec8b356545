import { gauge } from '../algorithms/state.js';

export const enum Block {
  Bits = 7,
  Cells = 1 << Bits,
}

/** Times are stored as their distance before this, so that untouched memory reads as "never". */
const enum Horizon {
  Never = 9_007_199_254_740_991,
}

/** The size of the index for a table of `cellCount` cells. */
export function indexCells(cellCount: number): number {
  return 2 * ((cellCount >> Block.Bits) + 1);
}

/**
 * Finds recovered keys without a sweep: a tournament tree over blocks of records, holding for each a time before
 * which none of its keys recovers. A charge only moves a key's recovery later, so charges leave the tree alone, and
 * a bound that has gone stale is mended when its block is next looked at.
 */
export class RecoveryIndex {
  /** Node 1 is the root, the children of n are 2n and 2n + 1, and block b is node `blocks` + b. */
  private readonly leads: Float64Array;
  private readonly blocks: number;

  constructor(leads: Float64Array) {
    this.leads = leads;
    this.blocks = leads.length >> 1;
  }

  /** Whether some key may have been recovered for `grace` microseconds. */
  mayBeDue(time: { readonly now: number }, grace: number): boolean {
    return Horizon.Never - this.leads[1] + grace <= time.now;
  }

  isSoonerThan(other: RecoveryIndex): boolean {
    return this.leads[1] > other.leads[1];
  }

  /** Sets `gauge.retryAt` to the time before which no key recovers. */
  findSoonest(): void {
    gauge.retryAt = Horizon.Never - this.leads[1];
  }

  clear(): void {
    this.leads.fill(0);
  }

  /** Notes that the key at `at` may recover sooner than its block's bound. */
  include(cells: Float64Array, at: number): void {
    const { leads } = this;
    const lead = Horizon.Never - cells[at];
    for (let node = this.blocks + (at >> Block.Bits); node > 0 && leads[node] < lead; node >>= 1) leads[node] = lead;
  }

  soonestBlock(): number {
    const { leads, blocks } = this;
    let node = 1;
    while (node < blocks) node = leads[2 * node] >= leads[2 * node + 1] ? 2 * node : 2 * node + 1;
    return node - blocks;
  }

  /** Sets a block's bound from its soonest key, or to "never" for `at` 0. True if the bound was already exact. */
  mend(block: number, cells: Float64Array, at: number): boolean {
    const { leads } = this;
    const lead = at === 0 ? 0 : Horizon.Never - cells[at];
    const exact = leads[this.blocks + block] === lead;
    leads[this.blocks + block] = lead;
    this.propagate(block);
    return exact;
  }

  /** Takes over the bounds of a smaller table's index. */
  copy(smaller: RecoveryIndex): void {
    this.leads.set(smaller.leads.subarray(smaller.blocks), this.blocks);
    for (let block = 0; block < smaller.blocks; block++) this.propagate(block);
  }

  private propagate(block: number): void {
    const { leads } = this;
    for (let node = (this.blocks + block) >> 1; node > 0; node >>= 1) {
      leads[node] = Math.max(leads[2 * node], leads[2 * node + 1]);
    }
  }
}
