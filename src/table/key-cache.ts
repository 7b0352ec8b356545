import type { Offset } from '../algorithms/cells.js';
import type { Key, KeyList } from '../core/types.js';
import type { EvictedUsage } from './evicted-usage.js';
import { Tag } from './fingerprint.js';
import { type HashTable, Mark, Word } from './hash-table.js';

/** A table that holds over half as many keys as the fewer pairs gets the more. */
const enum IntegerPairs {
  Few = 4096,
  Many = 32_768,
}

const NO_INTEGERS: Int32Array = /* @__PURE__ */ new Int32Array(2);

type CachedTable = HashTable & { readonly evicted?: EvictedUsage | undefined };

/** Remembers the offsets of a small private table's keys, so that finding one again needs no fingerprint. */
export class KeyCache {
  private readonly table: CachedTable;
  /** The record of each cached string, or 0 once it is removed. */
  private readonly records: StringCache = new StringCache(() => this.clearCacheIndexes());
  /** The cached strings, always fewer than `Mark.Max`. A record's header holds its index here, or 0 for none. */
  private strings: string[] = [''];
  /** Pairs of a 32-bit integer and its record, placed by the integer's low bits. */
  private integers: Int32Array = NO_INTEGERS;
  private pairMask: number = 0;
  private lastFound: Offset = 0;
  /** Bound, which keeps V8 from spending the inlining budget of `find`'s callers on it. */
  private readonly search: (key: Key) => Offset = this.findByFingerprint.bind(this);

  /** `find` treats the keys in `hidden` as absent, which keeps them off the fast paths at no cost to other keys. */
  constructor(
    table: CachedTable,
    private readonly hidden: ReadonlyMap<Key, unknown>,
  ) {
    this.table = table;
    this.records.mapsShortKeys = false;
  }

  /**
   * For callers that can skip the clock, where the search for a key is most of a call. A server's keys are newly decoded,
   * and V8 is slower to hash a short one than we are, so other limiters leave those out of a large cache.
   */
  favourReusedKeys(): void {
    this.records.mapsShortKeys = true;
  }

  /** The key's record. For an absent key it is 0, with the key left in `table.fingerprint`. Throws for a bad key. */
  find(key: Key): Offset {
    const at = this.getCached(key);
    return at !== 0 ? at : ((this.search(key) | 0) as Offset);
  }

  /** Finds up to `most` keys from `keys[from]` on, and returns how many. It stops at an absent one, as `find` leaves it. */
  findRun(keys: KeyList, from: number, most: number, records: Int32Array): number {
    let found = 0;
    while (found < most) {
      found = Array.isArray(keys)
        ? this.getCachedKeys(keys, from, found, most, records)
        : this.getCachedIntegers(keys as Int32Array, from, found, most, records);
      if (found === most) break;
      const at = this.search(keys[from + found]);
      if (at === 0) break;
      records[found++] = at;
    }
    return found;
  }

  private getCachedKeys(keys: readonly Key[], from: number, first: number, most: number, records: Int32Array): number {
    for (let i = first; i < most; i++) {
      const at = this.getCached(keys[from + i]);
      if (at === 0) return i;
      records[i] = at;
    }
    return most;
  }

  private getCachedIntegers(keys: Int32Array, from: number, first: number, most: number, records: Int32Array): number {
    const { integers, pairMask } = this;
    // Reading the lengths here moves V8's checks of the arrays out of the loop. `| 0` spares checks for overflow.
    const end = Math.min(most | 0, keys.length, records.length) | 0;
    for (let i = first | 0, next = (from + first) | 0; i < end; i = (i + 1) | 0, next = (next + 1) | 0) {
      const key = keys[next];
      const pair = (key << 1) & pairMask;
      const at = integers[pair | 1];
      if (integers[pair] !== key || at === 0) return i;
      records[i] = at;
    }
    return most;
  }

  /** Like `find`, for a key that may be hidden. */
  findAny(key: Key): Offset {
    if (this.hidden.size === 0 || !this.hidden.has(key)) return this.find(key);
    this.table.fingerprint.set(key);
    return this.table.find();
  }

  /** Must be called when a key is added to `hidden`. */
  hide(key: Key): void {
    // A cache that is off keeps its strings, and may come on again while the key is hidden.
    const at = typeof key === 'string' ? (this.records.peek(key) as Offset) : this.getCached(key);
    if (at === 0) return;
    this.remove(at);
    this.setCacheIndex(at, 0);
  }

  /** The key's record if it is cached, or else 0. */
  getCached(key: unknown): Offset {
    if (typeof key === 'string') return this.records.get(key) as Offset;
    if (typeof key !== 'number') return 0;
    const pair = (key << 1) & this.pairMask;
    return this.integers[pair] === key ? (this.integers[pair | 1] as Offset) : 0;
  }

  /** Must be called before the table removes a record. */
  remove(at: Offset): void {
    const { words } = this.table;
    const cacheIndex = words[2 * at + Word.Marks] & Mark.Max;
    if (cacheIndex !== 0) this.records.set(this.strings[cacheIndex], 0);
    const pair = (words[2 * at + Word.W0] << 1) & this.pairMask;
    if (this.integers[pair | 1] === at) this.integers[pair | 1] = 0;
  }

  clear(): void {
    this.records.clear();
    this.integers = NO_INTEGERS;
    this.pairMask = 0;
  }

  private findByFingerprint(key: Key): Offset {
    const { table, records, hidden } = this;
    table.fingerprint.set(key);
    if (hidden.size > 0 && hidden.has(key)) return 0;
    // A key that follows an absent one is likely to be absent too, as in a flood.
    if (this.lastFound === 0) table.evicted?.prefetch();
    const at = table.find();
    this.lastFound = at;
    if (at === 0) records.noteAbsent();
    else if (records.noteFound(key, table.size) === true) this.add(key, at);
    return at;
  }

  private add(key: Key, at: Offset): void {
    if (typeof key === 'string') {
      this.records.add(key, at);
      this.setCacheIndex(at, this.strings.push(key) - 1);
    } else if ((key | 0) === key) {
      const pairs = this.table.size > IntegerPairs.Few / 2 ? IntegerPairs.Many : IntegerPairs.Few;
      if (this.integers.length < 2 * pairs) this.integers = new Int32Array(2 * pairs);
      this.pairMask = this.integers.length - 2;
      const pair = (key << 1) & this.pairMask;
      this.integers[pair] = key;
      this.integers[pair | 1] = at;
    }
  }

  private setCacheIndex(at: Offset, cacheIndex: number): void {
    const { words } = this.table;
    words[2 * at + Word.Marks] = (words[2 * at + Word.Marks] & ~Mark.Max) | cacheIndex;
  }

  private clearCacheIndexes(): void {
    for (const key of this.strings) {
      const at = this.records.peek(key) as Offset;
      if (at !== 0) this.setCacheIndex(at, 0);
    }
    this.strings = [''];
  }
}

const enum Cache {
  /** Lookups in a row that must find their key before the cache is used. */
  Streak = 1024,
  /** Up to this many keys an object is the fastest. Above it a Map is, for strings that were just decoded. */
  MaxInObject = 1024,
  /** Above this, rehashing would be a pause, and a table's own lookup is as fast. */
  MaxInMap = 16_384,
  /** Bounds the strings kept alive. V8 also hashes very long ones by their length alone. */
  MaxLength = 256,
}

type Values = Record<string, number | undefined>;

/**
 * Numbers for the string keys of a small table, found without reading their characters.
 *
 * V8 keeps a string's hash with the string, so an object or a Map finds a reused one faster than it can be
 * fingerprinted. But both allocate for new keys. So the cache is on only while keys keep being found, and a new one
 * turns it off.
 */
export class StringCache {
  /** Whether short strings are cached in a table that has outgrown the object. */
  mapsShortKeys: boolean = true;
  /** One of the two is filled, by the table's size. */
  private object: Values = Object.create(null);
  private map: Map<string, number> | null = null;
  /** The same two, while the cache is on. */
  private activeObject: Values | null = null;
  private activeMap: Map<string, number> | null = null;
  private added: number = 0;
  private streak: number = 0;

  /** `onClear` is called just before every value is dropped. */
  constructor(private readonly onClear: () => void) {}

  /** The key's number, or 0 if it has none or the cache is off. */
  get(key: string): number {
    if (this.activeObject !== null) return (this.activeObject[key] as number) | 0;
    return this.activeMap === null ? 0 : (this.activeMap.get(key) as number) | 0;
  }

  /** `get`, even while the cache is off. */
  peek(key: string): number {
    return (this.map === null ? this.object[key] : this.map.get(key)) ?? 0;
  }

  /** Changes the number of a key that was added. Nothing is ever deleted, which would make V8 rehash now and then. */
  set(key: string, value: number): void {
    if (this.map === null) this.object[key] = value;
    else this.map.set(key, value);
  }

  add(key: string, value: number): void {
    this.added++;
    // Used as a property name, a string lets go of any parent that it was sliced from.
    this.object[key] = value;
    if (this.map === null) return;
    delete this.object[key];
    this.map.set(key, value);
  }

  /** Notes that a table of `size` keys held one that the cache did not. True if that key should be added. */
  noteFound(key: Key, size: number): boolean {
    if (size > Cache.MaxInMap || (typeof key === 'string' && key.length > Cache.MaxLength)) return false;
    const isShort = typeof key === 'string' && key.length <= Tag.MaxShort;
    if (isShort && size > Cache.MaxInObject && this.mapsShortKeys === false) return false;
    // Removed keys stay behind. Once most are such, or the table has outgrown the object, start again.
    const outgrown = this.map === null && size > Cache.MaxInObject;
    if (this.added > 2 * size + Cache.MaxInObject || (outgrown && this.added > 0)) this.clear();
    if (this.streak === Cache.Streak) return true;
    if (++this.streak === Cache.Streak) {
      if (outgrown) this.map = new Map();
      this.activeObject = this.map === null ? this.object : null;
      this.activeMap = this.map;
    }
    return false;
  }

  noteAbsent(): void {
    this.streak = 0;
    this.activeObject = null;
    this.activeMap = null;
  }

  clear(): void {
    this.onClear();
    this.object = Object.create(null);
    this.map = null;
    this.added = 0;
    this.noteAbsent();
  }
}
