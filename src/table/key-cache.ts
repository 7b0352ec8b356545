import type { Key } from '../core/types.js';
import { Tag } from './key-name.js';
import { type KeyTable, Word } from './key-table.js';

const enum Cache {
  /** Lookups in a row that must find their key before the cache is used. */
  Streak = 1024,
  /** Tables up to this size cache every string key. Above it, naming a short key is about as quick. */
  MaxKeys = 1024,
  /** Tables up to this size cache the keys that are slow to name. */
  MaxLongKeys = 16_384,
  /** Longer than any key. */
  Off = 1 << 20,
}

/**
 * The quick way into a private table for strings that come again and again.
 *
 * V8 keeps a string's hash with the string, so an object finds a reused one sooner than we can read its characters.
 * But it allocates for a string it has not seen. So the cache is used only while a small table's keys keep being
 * found, and the first new key turns it off. Property names are copies, so no parent string is kept alive.
 */
export class KeyCache {
  private readonly table: KeyTable;
  private lines: Record<string, number | undefined> = Object.create(null);
  /** The record of each line's key, or 0 once it is removed. Line 0 is for keys that have no line. */
  private records: number[] = [0];
  /** Strings shorter than this go straight to the table. */
  private minLength: number = Cache.Off;
  private streak: number = 0;
  private readonly maxKeyLength: number;

  constructor(table: KeyTable, maxKeyLength: number) {
    this.table = table;
    this.maxKeyLength = maxKeyLength;
  }

  /** The key's record. For an absent key it is 0, with the key left in the table's `name`. Throws for a bad key. */
  find(key: Key): number {
    return this.findQuickly(key) || this.findByName(key);
  }

  /** The key's record if it can be found without naming the key, or else 0. */
  findQuickly(key: Key): number {
    if (typeof key !== 'string') return this.table.findInteger(key);
    if (key.length < this.minLength || key.length > this.maxKeyLength) return 0;
    const line = this.lines[key];
    return line === undefined ? 0 : this.records[line];
  }

  /** Must be called before the table removes a record. */
  forget(at: number): void {
    this.records[this.table.words[2 * at + Word.Line]] = 0;
  }

  clear(): void {
    for (const at of this.records) if (at !== 0) this.table.words[2 * at + Word.Line] = 0;
    this.lines = Object.create(null);
    this.records = [0];
  }

  findByName(key: Key): number {
    const { table } = this;
    table.name.set(key);
    const at = table.find();
    if (at === 0) {
      this.streak = 0;
      this.minLength = Cache.Off;
    } else if (typeof key === 'string' && key.length >= this.minLength) {
      this.remember(key, at);
    } else if (++this.streak === Cache.Streak) {
      this.streak = 0;
      if (table.size <= Cache.MaxLongKeys) this.minLength = table.size <= Cache.MaxKeys ? 1 : Tag.MaxShort + 1;
    }
    return at;
  }

  private remember(key: string, at: number): void {
    // A removed key keeps its line in case it comes back. Once most lines are such, start again.
    if (this.records.length > 2 * this.table.size + Cache.MaxKeys) this.clear();
    const line = this.lines[key] ?? this.records.length;
    this.lines[key] = line;
    this.records[line] = at;
    this.table.words[2 * at + Word.Line] = line;
  }
}
