// A sliding log: each hit counts for one window from when it was made.
//
// A key's newest hit is in its cells, and expires at the time in the first of them. Older hits are a skip list of
// entries in log-pool.ts. So a key with one hit needs no entry, and when the pool is full a hit can still be recorded:
// the newest is merged into it, which holds that cost for longer and never admits too much.

import { type AlgorithmState, Cell, Debt, level, Mode, type Offset, result } from './cells.js';
import {
  addLevels,
  cutThrough,
  firstReaching,
  Link,
  lastBefore,
  NodeCell,
  removeLevels,
  search,
  subtract,
} from './log-pool.js';
import type { CompiledRate } from './rate.js';

/** The ends of the list share the fourth cell. They are offsets from word 2 × `at`. */
export const enum ListEnd {
  Head = 6,
  Tail = 7,
}

export const CELLS = 4;

export function admit(state: AlgorithmState, at: Offset, rate: CompiledRate, cost: number, mode: Mode): boolean {
  expire(state, at);
  const { cells, now } = state;
  const used = cells[at + Cell.Used];
  if (used + cost > rate.capacity && mode !== Mode.Force) return false;
  if (mode !== Mode.Test) {
    const expires = now + rate.window;
    // Calls on a cached clock reading have the same expiry, which the first comparison finds without dividing.
    if (cells[at] !== expires && used > 0 && cells[at] < Math.floor(expires / rate.grain) * rate.grain) {
      moved.expires = cells[at];
      moved.cost = cells[at + Cell.NewestCost];
      moveToPool(state, at);
    }
    const charged = Math.min(cost, Debt.MaxCount - used);
    cells[at] = expires;
    cells[at + Cell.Used] = used + charged;
    cells[at + Cell.NewestCost] += charged;
  }
  return true;
}

/** Drops the hits that no longer count. */
export function expire(state: AlgorithmState, at: Offset): void {
  const { cells, words, pool, now } = state;
  if (cells[at] <= now) {
    if (cells[at + Cell.Used] > 0) clear(state, at);
    return;
  }
  const head = words[2 * at + ListEnd.Head];
  if (head === 0) return;
  const page = pool.page(head);
  const offset = pool.offset(head);
  if (page.cells[offset + NodeCell.Expires] > now) return;

  // In steady traffic hits expire one at a time. That needs no search, and is written out so each page is found once.
  const next = page.words[2 * offset + Link.Newer];
  const nextPage = pool.page(next);
  const nextOffset = pool.offset(next);
  if (next === 0 || nextPage.cells[nextOffset + NodeCell.Expires] <= now) {
    dropExpired(state, at, head);
    return;
  }
  cells[at + Cell.Used] -= page.cells[offset + NodeCell.Cost];
  if (pool.isOnNextLevel(head, 0) === true) cutThrough(pool, head);
  words[2 * at + ListEnd.Head] = next;
  nextPage.words[2 * nextOffset + Link.Older] = 0;
  page.words[2 * offset + Link.Newer] = pool.firstFree;
  pool.firstFree = head;
}

/** Cuts the expired entries off the list in one piece. `head` is one of them. */
function dropExpired({ cells, words, pool, now }: AlgorithmState, at: Offset, head: number): void {
  search.time = now + 1;
  const last = lastBefore(pool, head);
  const kept = pool.link(last, Link.Newer);
  cells[at + Cell.Used] -= search.cost;
  cutThrough(pool, last);
  words[2 * at + ListEnd.Head] = kept;
  if (kept === 0) words[2 * at + ListEnd.Tail] = 0;
  else pool.setLink(kept, Link.Older, 0);
  pool.free(head, last);
}

/** Returns a key's entries to the pool, however many, in one step. */
export function clear({ cells, words, pool }: AlgorithmState, at: Offset): void {
  const head = words[2 * at + ListEnd.Head];
  const tail = words[2 * at + ListEnd.Tail];
  cells[at + Cell.Used] = 0;
  cells[at + Cell.NewestCost] = 0;
  words[2 * at + ListEnd.Head] = 0;
  words[2 * at + ListEnd.Tail] = 0;
  if (head !== 0) pool.free(head, tail);
}

/** The entry that `moveToPool` is to make. It comes in fields, because V8 would allocate doubles as arguments. */
export const moved = { expires: Number.NaN, cost: Number.NaN };

/** Moves some or all of the newest hit's cost to an entry at the end of the list, unless the pool is full. */
export function moveToPool({ cells, words, pool }: AlgorithmState, at: Offset): void {
  const entry = pool.nextFree();
  if (entry === 0) return;
  const page = pool.page(entry);
  const offset = pool.offset(entry);
  const tail = words[2 * at + ListEnd.Tail];
  pool.firstFree = page.words[2 * offset + Link.Newer];
  page.cells[offset + NodeCell.Expires] = moved.expires;
  page.cells[offset + NodeCell.Cost] = moved.cost;
  page.words[2 * offset + Link.Newer] = 0;
  page.words[2 * offset + Link.Older] = tail;
  if (tail === 0) words[2 * at + ListEnd.Head] = entry;
  else pool.setLink(tail, Link.Newer, entry);
  words[2 * at + ListEnd.Tail] = entry;
  // This comes last, so that a process that is killed here leaves the cost counted twice, and not lost.
  cells[at + Cell.NewestCost] -= moved.cost;
  if (pool.isOnNextLevel(entry, 0) === true) addLevels(pool, entry);
}

/** For the last entry, or one that has no cost left. */
function unlink({ words, pool }: AlgorithmState, at: Offset, entry: number): void {
  const older = pool.link(entry, Link.Older);
  const newer = pool.link(entry, Link.Newer);
  if (older === 0) words[2 * at + ListEnd.Head] = newer;
  else pool.setLink(older, Link.Newer, newer);
  if (newer === 0) words[2 * at + ListEnd.Tail] = older;
  else pool.setLink(newer, Link.Older, older);
  removeLevels(pool, entry);
  pool.free(entry, entry);
}

export function measure(state: AlgorithmState, at: Offset): void {
  expire(state, at);
  result.used = state.cells[at + Cell.Used];
}

export function findRetry({ cells, words, pool }: AlgorithmState, at: Offset, rate: CompiledRate, cost: number): void {
  result.retryAt = cells[at];
  if (cells[at + Cell.NewestCost] + cost > rate.capacity) return;
  const excess = cells[at + Cell.Used] + cost - rate.capacity;
  if (excess <= 0) return;
  let entry = words[2 * at + ListEnd.Head];
  // Most refusals wait only for the oldest hit.
  if (pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost] < excess) {
    search.cost = excess;
    entry = firstReaching(pool, entry);
  }
  result.retryAt = pool.page(entry).cells[pool.offset(entry) + NodeCell.Expires];
}

/** Hits that count now go on counting for the new window, from when they were made. */
export function convert(state: AlgorithmState, at: Offset, from: CompiledRate, to: CompiledRate): void {
  const { cells, words, pool } = state;
  if (cells[at] <= state.now || from.window === to.window) return;
  expire(state, at);
  cells[at] += to.window - from.window;
  for (let entry = words[2 * at + ListEnd.Head]; entry !== 0; entry = pool.link(entry, Link.Newer)) {
    pool.page(entry).cells[pool.offset(entry) + NodeCell.Expires] += to.window - from.window;
  }
}

/** How much later than a charge the hit is that holds it, if the charge was `age` before the newest hit. */
export function mergedBy(state: AlgorithmState, at: Offset, age: number): number {
  const { cells, pool } = state;
  const own = entryOf(state, at, cells[at] - age);
  return own === 0 ? age : pool.page(own).cells[pool.offset(own) + NodeCell.Expires] - cells[at] + age;
}

/** Set by `refund`: the time from the charge back to the oldest hit that it took from, or 0, and that hit's cost. */
export const deepest = { offset: Number.NaN, cost: Number.NaN };

/** What a give-back has taken from the hit that was charged is refunded from older hits, newest first. */
export function refund(state: AlgorithmState, at: Offset, age: number, amount: number): void {
  const { cells, words, pool } = state;
  const slot = cells[at] - age;
  const high = slot + level.high;
  const { low } = level;
  level.high = 0;
  level.low = 0;
  deepest.offset = 0;
  expire(state, at);
  if (slot <= state.now || cells[at] <= state.now) return;
  const own = entryOf(state, at, slot);
  const ownExpires = own === 0 ? cells[at] : pool.page(own).cells[pool.offset(own) + NodeCell.Expires];
  let older = own === 0 ? words[2 * at + ListEnd.Tail] : pool.link(own, Link.Older);
  // Once a give-back has gone below the charge, a later hit is another's.
  if (ownExpires >= slot && high >= slot) {
    level.high = ownExpires - slot;
    level.low = takeFrom(state, at, own, high > ownExpires ? amount : Math.min(amount, low));
  }
  if (high === Number.POSITIVE_INFINITY) return;
  let left = amount - level.low;
  while (left > 0 && cells[at] > state.now && cells[at] < slot) left -= takeOlder(state, at, 0, left, slot);
  if (cells[at] < slot) return;
  while (left > 0 && older !== 0) {
    const next = pool.link(older, Link.Older);
    left -= takeOlder(state, at, older, left, slot);
    older = next;
  }
}

function takeOlder(state: AlgorithmState, at: Offset, entry: number, most: number, slot: number): number {
  const { cells, pool } = state;
  const node = entry === 0 ? undefined : pool.page(entry).cells;
  deepest.offset = (node?.[pool.offset(entry) + NodeCell.Expires] ?? cells[at]) - slot;
  deepest.cost = Math.max(0, (node?.[pool.offset(entry) + NodeCell.Cost] ?? cells[at + Cell.NewestCost]) - most);
  return takeFrom(state, at, entry, most);
}

/** Takes up to `most` off an entry, or off the newest hit for 0, and returns how much it took. */
function takeFrom(state: AlgorithmState, at: Offset, entry: number, most: number): number {
  const { cells, pool } = state;
  const cost = entry === 0 ? cells[at + Cell.NewestCost] : pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost];
  const taken = Math.min(most, cost);
  cells[at + Cell.Used] -= taken;
  if (entry === 0) {
    cells[at + Cell.NewestCost] -= taken;
    if (taken === cost) dropNewest(state, at);
  } else {
    subtract(pool, entry, taken);
    if (taken === cost) unlink(state, at, entry);
  }
  return taken;
}

/**
 * A charge's own entry, or 0 for the newest hit. It is the oldest that expires no sooner, since merging only moves hits
 * later.
 */
function entryOf({ words, pool }: AlgorithmState, at: Offset, resetAt: number): number {
  const head = words[2 * at + ListEnd.Head];
  const tail = words[2 * at + ListEnd.Tail];
  if (tail === 0 || pool.page(tail).cells[pool.offset(tail) + NodeCell.Expires] < resetAt) return 0;
  if (pool.page(head).cells[pool.offset(head) + NodeCell.Expires] >= resetAt) return head;
  search.time = resetAt;
  return pool.link(lastBefore(pool, head), Link.Newer);
}

/** The cost of the hits that expire before a time, which is no later than the newest hit does. */
export function costBefore({ words, pool }: AlgorithmState, at: Offset, expires: number): number {
  const head = words[2 * at + ListEnd.Head];
  if (head === 0 || pool.page(head).cells[pool.offset(head) + NodeCell.Expires] >= expires) return 0;
  search.time = expires;
  lastBefore(pool, head);
  return search.cost;
}

/** Takes from the newest hits first, so that giving back a call's cost undoes that call. */
export function giveBack(state: AlgorithmState, at: Offset, _rate: CompiledRate, amount: number): void {
  for (let left = amount; left > 0 && state.cells[at] > 0; ) left -= takeFrom(state, at, 0, left);
}

function dropNewest(state: AlgorithmState, at: Offset): void {
  const { cells, words, pool } = state;
  const tail = words[2 * at + ListEnd.Tail];
  cells[at] = tail === 0 ? 0 : pool.page(tail).cells[pool.offset(tail) + NodeCell.Expires];
  if (tail === 0) return;
  cells[at + Cell.NewestCost] = pool.page(tail).cells[pool.offset(tail) + NodeCell.Cost];
  unlink(state, at, tail);
}

/** The cells in which a shift of a key's hits notes its progress. */
const enum Shift {
  ResetAt,
  /** The next entry to move, negated once `Expires` holds its time from before. */
  Entry,
  Expires,
}

/** With `finishShift`, this is `convert` for memory that outlives a thread which ends half way. */
export function beginShift(state: AlgorithmState, at: Offset, progress: Float64Array): void {
  expire(state, at);
  progress[Shift.ResetAt] = state.cells[at];
  progress[Shift.Entry] = state.words[2 * at + ListEnd.Head];
}

/** Makes a key's hits expire `by` later. It can be cut short and run again. */
export function finishShift({ cells, pool }: AlgorithmState, at: Offset, progress: Float64Array, by: number): void {
  for (let entry = Math.abs(progress[Shift.Entry]); entry !== 0; entry = progress[Shift.Entry]) {
    const node = pool.page(entry).cells;
    const cell = pool.offset(entry) + NodeCell.Expires;
    if (progress[Shift.Entry] > 0) progress[Shift.Expires] = node[cell];
    progress[Shift.Entry] = -entry;
    node[cell] = progress[Shift.Expires] + by;
    progress[Shift.Entry] = pool.link(entry, Link.Newer);
  }
  cells[at] = progress[Shift.ResetAt] + by;
}

/**
 * Makes the backward links, the upper levels and the total anew from the forward links of level 0, after a thread ended
 * in the middle of a change. Every change above leaves those whole.
 */
export function relink(state: AlgorithmState, at: Offset): void {
  const { cells, words, pool } = state;
  let used = 0;
  let older = 0;
  for (let entry = words[2 * at + ListEnd.Head]; entry !== 0; entry = pool.link(entry, Link.Newer)) {
    used += pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost];
    pool.setLink(entry, Link.Older, older);
    addLevels(pool, entry);
    older = entry;
  }
  words[2 * at + ListEnd.Tail] = older;
  // A hit that was on its way to or from the pool is in both places, or has left the newest empty.
  const isInBoth = older !== 0 && pool.page(older).cells[pool.offset(older) + NodeCell.Expires] === cells[at];
  if (isInBoth || cells[at + Cell.NewestCost] === 0) {
    cells[at + Cell.NewestCost] = 0;
    dropNewest(state, at);
  } else {
    used += cells[at + Cell.NewestCost];
  }
  cells[at + Cell.Used] = used;
}

export function oldestEntry({ words }: AlgorithmState, at: Offset): number {
  return words[2 * at + ListEnd.Head];
}
