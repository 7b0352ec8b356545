// Dropping a live key from a full table.
import { measure } from '../algorithms/dispatch.js';
import { Kind, type Policy } from '../algorithms/policy.js';
import { gauge } from '../algorithms/state.js';
import { Count, type UsageTable } from './usage-table.js';

const SAMPLES = 8;
/** Tables up to this size are searched whole. */
const SMALL_TABLE = 32;

/** A xorshift generator. `Math.random` would allocate, and the choice need not be secret. */
const random = { state: 0x2545f491 };

function randomRecord(table: UsageTable, records: number): number {
  let { state } = random;
  state ^= state << 13;
  state ^= state >>> 17;
  state ^= state << 5;
  random.state = state;
  // Scaling is several times quicker than a remainder.
  return ((((state >>> 0) * 2 ** -32 * records) | 0) + 1) * table.stride;
}

/** Evicts a light key, or one not used lately. The table must hold a key. */
export function evict(table: UsageTable, policy: Policy): void {
  const victim = nextIfMinimal(table, policy) || bestOfSample(table, policy);
  table.counts[table.cells[victim] > table.now ? Count.Evicted : Count.Reclaimed]++;
  table.drop(victim);
}

/**
 * The record under a hand that goes round the table, if it has one unit in use; otherwise 0. No key is lighter, and
 * in a flood most are such, so this spares the cache misses of a sample.
 */
function nextIfMinimal(table: UsageTable, policy: Policy): number {
  const { counts, stride, top } = table;
  if (table.lastUseCell !== 0 || top <= SMALL_TABLE * stride) return 0;
  const at = counts[Count.Hand] < top ? (counts[Count.Hand] | 0) + stride : stride;
  counts[Count.Hand] = at;
  if (!table.holds(at)) return 0;
  measure(table, at, policy);
  return gauge.used <= 1 ? at : 0;
}

/**
 * The lightest, or the least recently used, of a sample.
 *
 * The newest key is always a candidate, and loses only when it is strictly the lightest. So a flood of one-off keys
 * turns on itself, even in a table that is nearly all throttled clients.
 */
function bestOfSample(table: UsageTable, policy: Policy): number {
  const { stride, lastUseCell } = table;
  const records = (table.top / stride) | 0;
  const samples = records <= SMALL_TABLE ? records : SAMPLES;
  // A bucket's first cell, the time at which it is full, orders buckets by debt as it is.
  const measured = lastUseCell === 0 && policy.kind !== Kind.TokenBucket;
  let victim = 0;
  let least = Number.POSITIVE_INFINITY;
  for (let i = 0; i <= samples || victim === 0; i++) {
    let at = table.counts[Count.Newest] | 0;
    if (i !== samples) at = i < samples && samples === records ? (i + 1) * stride : randomRecord(table, records);
    if (at === 0 || !table.holds(at)) continue;
    if (measured) measure(table, at, policy);
    const weight = measured ? gauge.used : table.cells[at + lastUseCell];
    if (weight < least || (weight === least && table.cells[at] < table.cells[victim])) {
      least = weight;
      victim = at;
    }
  }
  return victim;
}
