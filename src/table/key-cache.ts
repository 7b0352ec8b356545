import type { Key } from '../core/types.js';
import { Tag } from './key-name.js';
import { type KeyTable, Word } from './key-table.js';
import { StringCache } from './string-cache.js';

const HINTS = 4096;
const NO_HINTS: Int32Array = /* @__PURE__ */ new Int32Array(1);

/** The quick way into a small private table, for keys that come again and again. */
export class KeyCache {
  private readonly table: KeyTable;
  /** The record of each cached string, or 0 once it is removed. */
  private readonly records: StringCache = new StringCache(() => this.dropLines());
  /** The cached strings. A record's `Word.Line` is its place here, where 0 stands for none. */
  private lines: string[] = [''];
  /** By an integer's low bits, the record where one like it was last found. The record itself says if it is right. */
  private hints: Int32Array = NO_HINTS;
  private hintMask: number = 0;

  constructor(table: KeyTable) {
    this.table = table;
  }

  /** The key's record. For an absent key it is 0, with the key left in the table's `name`. Throws for a bad key. */
  find(key: Key): number {
    const at = this.recall(key);
    return at !== 0 ? at : this.findByName(key);
  }

  /** The key's record if it can be found without naming the key, or else 0. */
  recall(key: Key): number {
    return typeof key === 'string' ? this.records.get(key) : this.recallInteger(key);
  }

  /** Must be called before the table removes a record. */
  forget(at: number): void {
    const line = this.table.words[2 * at + Word.Line];
    if (line !== 0) this.records.set(this.lines[line], 0);
  }

  clear(): void {
    this.records.clear();
    this.hints = NO_HINTS;
    this.hintMask = 0;
  }

  private recallInteger(key: number): number {
    if (typeof key !== 'number') return 0;
    const at = this.hints[key & this.hintMask];
    const { words } = this.table;
    return at !== 0 && words[2 * at + Word.W0] === key && words[2 * at + Word.W3] === Tag.Int32 ? at : 0;
  }

  private findByName(key: Key): number {
    const { table, records } = this;
    table.name.set(key);
    const at = table.find();
    if (at === 0) records.noteAbsent();
    else if (records.noteFound(key, table.size) === true) this.remember(key, at);
    return at;
  }

  private remember(key: Key, at: number): void {
    if (typeof key === 'string') {
      this.records.add(key, at);
      this.table.words[2 * at + Word.Line] = this.lines.push(key) - 1;
    } else {
      if (this.hints === NO_HINTS) this.hints = new Int32Array(HINTS);
      this.hintMask = HINTS - 1;
      this.hints[key & this.hintMask] = at;
    }
  }

  private dropLines(): void {
    for (const key of this.lines) {
      const at = this.records.peek(key);
      if (at !== 0) this.table.words[2 * at + Word.Line] = 0;
    }
    this.lines = [''];
  }
}
