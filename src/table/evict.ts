// Makes room in a full table, and brings evicted keys back.
//
// The default policy keeps a bound of each evicted key's usage, so its choice of key affects only accuracy. It lets
// newcomers take turns in one place, and so a flood leaves every other record as it is. A key that comes back with more
// than twice the usage of one that is held gets that key's place. While evicted keys come back, as those of a
// flood do not, a key whose bound would get no slot stays, and one whose bound would goes instead.

import { dueOf, Schedule, startSchedule, Time } from '../algorithms/calendar-window.js';
import { Cell, Mode, type Offset, result } from '../algorithms/cells.js';
import { admit } from '../algorithms/dispatch.js';
import { mulDivArgs } from '../algorithms/exact.js';
import { AlgorithmId, type CompiledRate, refillTime } from '../algorithms/rate.js';
import { ListEnd } from '../algorithms/sliding-log.js';
import type { Calendar } from '../core/calendar.js';
import { TableCount } from '../core/stats.js';
import { type Bound, bound, type EvictedUsage, Found } from './evicted-usage.js';
import type { LimiterTable } from './limiter-table.js';
import { findSteps, splitIntoSteps } from './log-steps.js';

const SAMPLES = 8;
/** Tables up to this size are searched whole for their least recently used key. */
const SMALL_TABLE = 32;
/** How many records are looked at for one that loses nothing by eviction. */
const LOSS_SAMPLES = 128;

/** What eviction costs a key besides accuracy, least first. */
const enum Loss {
  None,
  /** Its open permits must bring it back to refund it. */
  Permits,
  /** Its usage goes back up to an older bound, which undoes a refund or a reset for good. */
  Lowering,
}

/** The usage of the key that needs the room, if that is known to be its own. Otherwise 0. */
const newcomer = { weight: Number.NaN };
/** Holds a bucket's own limit, in a field because V8 would allocate an argument. */
const bucket = { keyLimit: Number.NaN };

/** Drops one key of a table that holds some. The next key that is added gets its record. `returning` is its own bound. */
export function evict(table: LimiterTable, returning?: Bound): void {
  newcomer.weight = 0;
  if (returning !== undefined) newcomer.weight = returning.amount;
  const { counts, evicted } = table;
  const shared = (counts[TableCount.SharedPlace] | 0) as Offset;
  const victim =
    evicted === undefined ? leastRecentlyUsed(table) : withRoom(table, evicted, lightOrShared(table, shared));
  counts[table.cells[victim] > table.now ? TableCount.Evicted : TableCount.Reclaimed]++;
  table.keepBound(victim);
  table.drop(victim);
  if (newcomer.weight === 0) counts[TableCount.SharedPlace] = victim;
}

/**
 * Charges one unit to the absent key in a private table's `fingerprint`, and evicts it in the same step, as the next key
 * of a flood would. False, with nothing changed, unless the key starts from a floor, fits, and has no better place.
 */
export function chargeAndEvict(table: LimiterTable, rate: CompiledRate): boolean {
  const { evicted, algorithmId, cells } = table;
  // A log's hits and a calendar's schedule need a record of their own.
  if (algorithmId === AlgorithmId.SlidingLog || algorithmId === AlgorithmId.Calendar) return false;
  if (table.size < table.maxKeys || evicted?.credit !== 0 || table.expiry.mayHaveExpired(table)) return false;
  if (!evicted.isInUse || evicted.find(bound) !== Found.Floor) return false;
  if (algorithmId === AlgorithmId.TokenBucket && bound.extra !== 0) return false;
  // The record that stands for absent keys serves as scratch, and gets its zeros back.
  restore(table, 0, bound);
  startOwnWindow(table, 0);
  const fits = admit(table, 0, rate, 1, Mode.Charge);
  summarize(table, 0);
  cells[0] = 0;
  cells[Cell.Used] = 0;
  if (algorithmId === AlgorithmId.SlidingWindow) cells[Cell.Previous] = 0;
  if (fits === false) return false;
  evicted.addOverFloor();
  table.counts[TableCount.Evicted]++;
  return true;
}

function lightOrShared(table: LimiterTable, shared: Offset): Offset {
  const mayTakeShared = shared !== 0 && table.isOccupied(shared) && !table.isWorthKeeping(shared);
  if (mayTakeShared && newcomer.weight === 0) return shared;
  let lightest: Offset = 0;
  let leastLoss = Loss.Lowering;
  let least = Number.POSITIVE_INFINITY;
  for (let tries = mayTakeShared ? 1 : SAMPLES; tries > 0 || lightest === 0; tries--) {
    const at = table.nextInTurn(table.counts);
    if (!table.isOccupied(at)) continue;
    const loss = lossOf(table, at);
    if (loss > leastLoss || (loss === leastLoss && result.used >= least)) continue;
    leastLoss = loss;
    least = result.used;
    lightest = at;
  }
  if (mayTakeShared && (leastLoss !== Loss.None || 2 * least >= newcomer.weight)) return shared;
  return leastLoss === Loss.None ? lightest : cheaperThan(table, lightest, leastLoss);
}

/** Also sets `result.used`. */
function lossOf(table: LimiterTable, at: Offset): Loss {
  table.weigh(at);
  if (table.isBelowBound(at) && table.evicted?.exceeds(at, result)) return Loss.Lowering;
  return table.refunds.hasPermits(at) ? Loss.Permits : Loss.None;
}

/** `victim`, if none is found. Neighbours came at the same time, and so are often alike, which is why this looks at random. */
function cheaperThan(table: LimiterTable, victim: Offset, victimLoss: Loss): Offset {
  let cheapest = victim;
  let leastLoss = victimLoss;
  const records = (table.lastOffset / table.stride) | 0;
  for (let i = 1; i <= Math.min(records, LOSS_SAMPLES) && leastLoss !== Loss.None; i++) {
    const at = records <= LOSS_SAMPLES ? ((i * table.stride) as Offset) : randomRecord(table, records);
    const loss = table.isOccupied(at) ? lossOf(table, at) : Loss.Lowering;
    if (loss >= leastLoss) continue;
    leastLoss = loss;
    cheapest = at;
  }
  return cheapest;
}

/** `victim`, unless its bound would push a key into the floor, and that of another record would not. */
function withRoom(table: LimiterTable, evicted: EvictedUsage, victim: Offset): Offset {
  if (evicted.credit === 0 || evicted.hasRoomFor(victim)) return victim;
  for (; evicted.credit > 0; evicted.credit--) {
    const at = table.nextInTurn(table.counts);
    if (table.isOccupied(at) && !table.isWorthKeeping(at) && evicted.hasRoomFor(at)) return at;
  }
  return victim;
}

/** A xorshift generator. `Math.random` would allocate, and the choice need not be secret. */
const random = { state: 0x2545f491 };

function randomRecord(table: LimiterTable, records: number): Offset {
  let { state } = random;
  state ^= state << 13;
  state ^= state >>> 17;
  state ^= state << 5;
  random.state = state;
  // Scaling is several times faster than a remainder.
  return (((((state >>> 0) * 2 ** -32 * records) | 0) + 1) * table.stride) as Offset;
}

/** Of a random sample, as in Redis. */
function leastRecentlyUsed(table: LimiterTable): Offset {
  const { cells, stride, lastUseCell } = table;
  const records = (table.lastOffset / stride) | 0;
  const whole = records <= SMALL_TABLE;
  let victim: Offset = 0;
  for (let i = 1; i <= (whole ? records : SAMPLES) || victim === 0; i++) {
    const at = whole ? ((i * stride) as Offset) : randomRecord(table, records);
    if (table.isOccupied(at) && (victim === 0 || cells[at + lastUseCell] < cells[victim + lastUseCell])) victim = at;
  }
  return victim;
}

/** Sets `bound` from a record. */
export function summarize(table: LimiterTable, at: Offset): void {
  const { cells, algorithmId } = table;
  bound.extra = 0;
  if (algorithmId === AlgorithmId.TokenBucket || algorithmId === AlgorithmId.SlidingLog) table.weigh(at);
  else result.used = cells[at + Cell.Used];
  bound.until = cells[at];
  bound.amount = result.used;
  if (algorithmId === AlgorithmId.TokenBucket) {
    table.keyLimits.read(at, bucket);
    bound.extra = bucket.keyLimit;
  } else if (algorithmId === AlgorithmId.SlidingWindow) {
    bound.extra = cells[at + Cell.Previous];
  } else if (algorithmId === AlgorithmId.SlidingLog && (table.evicted?.credit !== 0 || hasManyHits(table, at))) {
    findSteps(table, at, bound, table);
  } else if (algorithmId === AlgorithmId.Calendar) {
    const dueAfterEnd = dueOf(table, at, table.rate.calendar as Calendar) * Time.Minute - cells[at];
    bound.extra = Math.max(0, Math.round(dueAfterEnd / (60 * Time.Minute)));
  }
}

/** A key of a flood has two at most, the floor and its own, and their steps are not worth the time. */
function hasManyHits({ words }: LimiterTable, at: Offset): boolean {
  return words[2 * at + ListEnd.Head] !== words[2 * at + ListEnd.Tail];
}

/** Writes a bound into a new record. */
export function restore(table: LimiterTable, at: Offset, usage: Bound): void {
  const { cells, algorithmId } = table;
  if (algorithmId === AlgorithmId.TokenBucket) {
    restoreBucket(table, at, usage);
    return;
  }
  cells[at] = usage.until;
  cells[at + Cell.Used] = usage.amount;
  if (algorithmId === AlgorithmId.SlidingWindow) {
    cells[at + Cell.Previous] = usage.extra;
  } else if (algorithmId === AlgorithmId.SlidingLog) {
    cells[at + Cell.NewestCost] = usage.amount;
    splitIntoSteps(table, at, usage, table);
  } else if (algorithmId === AlgorithmId.Calendar) {
    startSchedule(table, at);
    table.words[2 * at + Schedule.Due] += 60 * usage.extra;
  }
}

/** For a key that is charged on top of a floor. It may be new, and a window from the first hit must then last from now. */
export function startOwnWindow({ cells, now, rate }: LimiterTable, at: Offset): void {
  if (rate.firstHit) cells[at] = Math.max(cells[at], now + rate.window);
}

/** A bound may end with the period of another key's zone, and an adjustment on top of it must not end as early. */
export function lastOutPeriod(table: LimiterTable, at: Offset, calendar: Calendar): void {
  calendar.seek(table);
  if (table.cells[at] > table.now) table.cells[at] = Math.max(table.cells[at], calendar.end);
}

function restoreBucket(table: LimiterTable, at: Offset, { until, amount, extra }: Bound): void {
  const { cells, now, rate } = table;
  bucket.keyLimit = extra;
  refillTime(extra === 0 ? rate : table.rateOfBucket(bucket, rate), amount);
  if (extra !== 0 && mulDivArgs.quotient < until - now) {
    // The bound stands for buckets that refill at different rates, and must last as long as the slowest.
    bucket.keyLimit = Math.max(1, Math.floor((amount * rate.window) / (until - now)));
    refillTime(table.rateOfBucket(bucket, rate), amount);
  }
  const isCapped = bucket.keyLimit !== extra || mulDivArgs.quotient <= until - now;
  cells[at] = isCapped ? now + mulDivArgs.quotient : until;
  cells[at + Cell.Remainder] = isCapped ? mulDivArgs.remainder : 0;
  table.keyLimits.write(at, bucket);
}
