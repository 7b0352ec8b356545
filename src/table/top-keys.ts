import { Heap } from '../core/heap.js';
import type { KeyCounts } from '../core/types.js';
import type { Labels } from './labels.js';
import type { UsageTable } from './usage-table.js';

/** The `n` keys of a table with the highest counts above 0, in no order. */
export function topKeys(table: UsageTable, n: number, by: 'allowed' | 'denied'): KeyCounts[] {
  const { cells, stride, countsCell } = table;
  const cell = countsCell + (by === 'allowed' ? 0 : 1);
  const best = new Heap<number>();
  let held = 0;
  for (let at = stride; at <= table.top && n > 0; at += stride) {
    const weakest = held === n ? best.first : undefined;
    if (!table.holds(at) || cells[at + cell] <= (weakest?.priority ?? 0)) continue;
    if (weakest === undefined) held++;
    else best.remove(weakest);
    best.push(at, cells[at + cell]);
  }
  const found: KeyCounts[] = [];
  for (let node = best.first; node !== undefined; node = best.first) {
    const at = node.item;
    const key = (table.labels as Labels).read(at);
    found.push({ key, allowed: cells[at + countsCell], denied: cells[at + countsCell + 1] });
    best.remove(node);
  }
  return found;
}
