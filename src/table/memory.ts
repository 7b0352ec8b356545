import type { AllocateCells } from '../algorithms/hit-pool.js';

/** Where a table's arrays come from. */
export interface Memory {
  readonly allocate: AllocateCells;
  /** A table in fixed memory takes all it will ever need at once, and keeps no state outside it. */
  readonly fixed: boolean;
}

export const PRIVATE_MEMORY: Memory = {
  allocate: (length: number): Float64Array => new Float64Array(length),
  fixed: false,
};

export function asWords(cells: Float64Array): Int32Array {
  return new Int32Array(cells.buffer, cells.byteOffset, cells.length * 2);
}
