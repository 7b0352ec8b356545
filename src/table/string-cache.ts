import type { Key } from '../core/types.js';

const enum Cache {
  /** Lookups in a row that must find their key before the cache is used. */
  Streak = 1024,
  /** Up to this many keys an object is the quickest. Above it a Map is, for strings that were just decoded. */
  MaxInObject = 1024,
  /** Above this, rehashing would be a pause, and a table's own lookup is as quick. */
  MaxInMap = 16_384,
  /** Bounds the strings kept alive. V8 also hashes very long ones by their length alone. */
  MaxLength = 256,
}

type Values = Record<string, number | undefined>;

/**
 * Numbers for the string keys of a small table, found without reading their characters.
 *
 * V8 keeps a string's hash with the string, so an object or a Map finds a reused one sooner than we can name it. But
 * both allocate for new keys. So the cache is on only while keys keep being found; the first new one turns it off.
 */
export class StringCache {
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
