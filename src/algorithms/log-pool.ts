// The memory of sliding logs: a pool of entries, and the skip list that links one key's entries.
//
// Each hit is an entry, with a node on level 0. One entry in 16 also has a node on level 1, one in 256 on level 2, and
// so on. An entry's number says which levels it has and where their nodes are, so those are never allocated.

import type { AllocateCells } from './cells.js';

/** The numbers of a node, as offsets from its first cell. Only level 0 uses `Expires`. */
export const enum NodeCell {
  Expires,
  Cost,
}

/** The links of a node, as offsets from its first word. Entries are numbered from 1, and 0 ends a list. */
export const enum Link {
  Newer = 4,
  Older = 5,
}

export const enum Level {
  /** A level has one in 2^Bits of the entries of the level below. */
  Bits = 4,
  Mask = (1 << Bits) - 1,
  /** The largest pool has six entries on this level. */
  Top = 6,
}

const enum Page {
  Bits = 9,
  Entries = 1 << Bits,
  Mask = Entries - 1,
  /** The nodes above level 0. They come first, so that the last page can be short. */
  UpperNodes = 38,
  CellsPerNode = 3,
}

/** Where each level starts among a page's nodes. */
const FIRST_NODE = [Page.UpperNodes, 0, 32, 34, 35, 36, 37];

const enum Meta {
  /** The highest entry ever handed out. */
  Top,
  /** The first free entry; the rest follow through `Link.Newer`. */
  Free,
  Merged,
  Fields,
}

export interface LogPage {
  readonly cells: Float64Array;
  /** The same memory as 32-bit words. */
  readonly words: Int32Array;
}

function newPage(index: number, capacity: number, allocate: AllocateCells): LogPage {
  const entries = Math.min(Page.Entries, capacity + 1 - index * Page.Entries);
  const cells = allocate((Page.UpperNodes + entries) * Page.CellsPerNode);
  return { cells, words: new Int32Array(cells.buffer, cells.byteOffset, 2 * cells.length) };
}

/** Every page that `capacity` entries need, for memory that cannot grow. */
export function allPages(capacity: number, allocate: AllocateCells): LogPage[] {
  return Array.from({ length: (capacity >> Page.Bits) + 1 }, (_, index) => newPage(index, capacity, allocate));
}

/**
 * The entries of every sliding log in a table. They come from pages that are added as hits need them, so memory
 * follows the hits held, and growing never copies.
 */
export class LogPool {
  private readonly pages: LogPage[];
  private readonly meta: Float64Array;
  private readonly capacity: number;
  private readonly allocate: AllocateCells;

  constructor(capacity: number, allocate: AllocateCells, pages: LogPage[] = []) {
    this.pages = pages;
    this.capacity = capacity;
    this.allocate = allocate;
    this.meta = allocate(Meta.Fields);
  }

  /** How often `nextFree` found the pool full, so that a hit was merged into the next. */
  get merged(): number {
    return this.meta[Meta.Merged];
  }

  set merged(count: number) {
    this.meta[Meta.Merged] = count;
  }

  page(entry: number): LogPage {
    return this.pages[entry >> Page.Bits];
  }

  /** The first cell of an entry's node on level 0, within its page. */
  offset(entry: number): number {
    return ((entry & Page.Mask) + Page.UpperNodes) * Page.CellsPerNode;
  }

  /** As `offset`, for any level that the entry has. */
  offsetOn(entry: number, level: number): number {
    return (((entry & Page.Mask) >> (level * Level.Bits)) + FIRST_NODE[level]) * Page.CellsPerNode;
  }

  /**
   * Whether an entry that is on `level` is on the next one too. A hash picks one from each group of 16, because keys
   * that take turns get evenly spaced entries, and a fixed pick would pass some of them by.
   */
  isOnNextLevel(entry: number, level: number): boolean {
    const place = entry >> (level * Level.Bits);
    const mixed = Math.imul((place | Level.Mask) - level, 0x2c1b3c6d);
    return Math.imul(mixed ^ (mixed >>> 15), 0x297a2d39) >>> (32 - Level.Bits) === (place & Level.Mask);
  }

  link(entry: number, field: Link): number {
    return this.page(entry).words[2 * this.offset(entry) + field];
  }

  setLink(entry: number, field: Link, target: number): void {
    this.page(entry).words[2 * this.offset(entry) + field] = target;
  }

  /** The next entry to use, or 0 when the pool is full. The caller takes it by setting `firstFree` to its link. */
  nextFree(): number {
    const { meta } = this;
    if (meta[Meta.Free] === 0) this.grow();
    if (meta[Meta.Free] === 0) meta[Meta.Merged]++;
    return this.firstFree;
  }

  /** The head of the free list. The two calls that every hit makes use it directly, as they have the page at hand. */
  get firstFree(): number {
    return this.meta[Meta.Free] | 0;
  }

  set firstFree(entry: number) {
    this.meta[Meta.Free] = entry;
  }

  /** Frees a whole run of linked entries in one step. */
  free(oldest: number, newest: number): void {
    this.setLink(newest, Link.Newer, this.firstFree);
    this.firstFree = oldest;
  }

  /** Called before a hit's cost is lowered, for a pool that can undo that. */
  noteLowering?(hit: number): void;

  /** Lets go of the pages of a private pool in which nothing is held. */
  shrink(): void {
    this.pages.length = 0;
    this.meta[Meta.Top] = 0;
    this.clearFreeList();
  }

  protected clearFreeList(): void {
    this.meta[Meta.Free] = 0;
  }

  /** Puts entries that were never used on the free list, if there are any. */
  protected grow(): void {
    const { meta, pages, capacity } = this;
    if (meta[Meta.Top] >= capacity) return;
    const entry = ++meta[Meta.Top] | 0;
    if (entry >> Page.Bits === pages.length) pages.push(newPage(pages.length, capacity, this.allocate));
    this.free(entry, entry);
  }
}

// The skip list over one key's hits, which finds a hit by its time, or by the cost before it, in a number of steps that
// grows with the logarithm of the hits.
//
// Level 0 links every hit, oldest first, and sliding-log.ts keeps those links. Each level above links about one in 16
// of the level below. A node's cost is that of its span: the hits from its own up to, but without, the next on its
// level. The last node of a level has no span, and its cost means nothing.
//
//   level 2          9 --------------------> .
//   level 1          4 --------> 5 --------> . --------> .
//   level 0    2 --> 1 --> 3 --> 4 --> 1 --> 2 --> 1 --> 1 --> 3
//
// No span covers the hits at either end, so adding the newest and dropping the oldest seldom touch an upper level.
// There is no header: a search starts at the oldest hit, and takes the longest span that does not go too far.

/** The operands and results of the searches, in fields so that V8 does not allocate the doubles. */
export const search = { time: Number.NaN, cost: Number.NaN };

/**
 * The last entry that expires before `search.time`, as `oldest` must. Sets `search.cost` to the cost of the entries up
 * to and with it.
 */
export function lastBefore(pool: LogPool, oldest: number): number {
  let entry = oldest;
  let level = topLevel(pool, entry);
  search.cost = 0;
  while (level >= 0) {
    const { cells, words } = pool.page(entry);
    const offset = pool.offsetOn(entry, level);
    const newer = words[2 * offset + Link.Newer];
    if (newer !== 0 && pool.page(newer).cells[pool.offset(newer) + NodeCell.Expires] < search.time) {
      search.cost += cells[offset + NodeCell.Cost];
      entry = newer;
      level = topLevel(pool, entry, level);
    } else {
      level--;
    }
  }
  search.cost += pool.page(entry).cells[pool.offset(entry) + NodeCell.Cost];
  return entry;
}

/** The first entry with which the costs from `oldest` add up to `search.cost`. */
export function firstReaching(pool: LogPool, oldest: number): number {
  let entry = oldest;
  let level = topLevel(pool, entry);
  while (level >= 0) {
    const { cells, words } = pool.page(entry);
    const offset = pool.offsetOn(entry, level);
    const newer = words[2 * offset + Link.Newer];
    if (newer !== 0 && cells[offset + NodeCell.Cost] < search.cost) {
      search.cost -= cells[offset + NodeCell.Cost];
      entry = newer;
      level = topLevel(pool, entry, level);
    } else {
      level--;
    }
  }
  return entry;
}

/** Puts an entry at the end of the upper levels that it has. It must be linked on level 0. */
export function addLevels(pool: LogPool, entry: number): void {
  const top = topLevel(pool, entry);
  for (let level = 1; level <= top; level++) {
    const older = spanStart(pool, linkOn(pool, entry, level - 1, Link.Older), level);
    setLinkOn(pool, entry, level, Link.Newer, 0);
    setLinkOn(pool, entry, level, Link.Older, older);
    if (older === 0) continue;
    setLinkOn(pool, older, level, Link.Newer, entry);
    pool.page(older).cells[pool.offsetOn(older, level) + NodeCell.Cost] = search.cost;
  }
}

/** Takes an entry off its upper levels. Each of its spans joins the one before. */
export function removeLevels(pool: LogPool, entry: number): void {
  for (let level = topLevel(pool, entry); level > 0; level--) {
    const older = linkOn(pool, entry, level, Link.Older);
    const newer = linkOn(pool, entry, level, Link.Newer);
    if (newer !== 0) setLinkOn(pool, newer, level, Link.Older, older);
    if (older === 0) continue;
    setLinkOn(pool, older, level, Link.Newer, newer);
    const cost = pool.page(entry).cells[pool.offsetOn(entry, level) + NodeCell.Cost];
    pool.page(older).cells[pool.offsetOn(older, level) + NodeCell.Cost] += cost;
  }
}

/** Takes `last` and every older entry off the upper levels. */
export function cutThrough(pool: LogPool, last: number): void {
  let entry = last;
  for (let level = 1; level <= Level.Top; level++) {
    entry = spanStart(pool, entry, level);
    if (entry === 0) return;
    const newer = linkOn(pool, entry, level, Link.Newer);
    if (newer !== 0) setLinkOn(pool, newer, level, Link.Older, 0);
  }
}

/**
 * Takes `amount` off a hit, and off every span that covers it. A hit that loses all must then be unlinked. Its entry
 * keeps the cost, so that it can be linked again.
 */
export function subtract(pool: LogPool, hit: number, amount: number): void {
  pool.noteLowering?.(hit);
  let entry = hit;
  for (let level = 0; entry !== 0; level++) {
    const { cells } = pool.page(entry);
    const cell = pool.offsetOn(entry, level) + NodeCell.Cost;
    if (level > 0 || cells[cell] > amount) cells[cell] -= amount;
    entry = level === Level.Top ? 0 : spanStart(pool, entry, level + 1);
  }
}

/**
 * Walks back from `from`, on the level below, to the nearest entry that is on `level`, or 0. Sets `search.cost` to the
 * cost of the nodes on the way, with both ends.
 */
function spanStart(pool: LogPool, from: number, level: number): number {
  let entry = from;
  let cost = 0;
  while (entry !== 0) {
    const { cells, words } = pool.page(entry);
    const offset = pool.offsetOn(entry, level - 1);
    cost += cells[offset + NodeCell.Cost];
    if (pool.isOnNextLevel(entry, level - 1)) break;
    entry = words[2 * offset + Link.Older];
  }
  search.cost = cost;
  return entry;
}

/** The highest level of an entry that is known to be on level `from`. */
function topLevel(pool: LogPool, entry: number, from: number = 0): number {
  let level = from;
  while (level < Level.Top && pool.isOnNextLevel(entry, level)) level++;
  return level;
}

function linkOn(pool: LogPool, entry: number, level: number, field: Link): number {
  return pool.page(entry).words[2 * pool.offsetOn(entry, level) + field];
}

function setLinkOn(pool: LogPool, entry: number, level: number, field: Link, target: number): void {
  pool.page(entry).words[2 * pool.offsetOn(entry, level) + field] = target;
}
