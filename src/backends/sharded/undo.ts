// A call that cannot do its work in one write first copies its key's cells. If the call never ends, the lock's next
// holder puts them back, unless the call was part of a transaction that committed.

import { asWords, type Offset } from '../../algorithms/cells.js';
import { cellsPerKey } from '../../algorithms/dispatch.js';
import { AlgorithmId } from '../../algorithms/rate.js';
import { expire } from '../../algorithms/sliding-log.js';
import { TableFlag, Word } from '../../table/hash-table.js';
import { Lock } from './locks.js';
import type { Shard } from './shard.js';
import type { Transaction } from './transaction.js';

/** Offsets from a shard's lock. They share its cache line, which the holder owns already. */
const enum Undo {
  AtWord = 1,
  KeyLimitCell = 1,
  FirstCell = 2,
  /** 0, or a transaction's id in its coordinator, or that id negated in another member, or `Committed`. */
  TransactionCell = 6,
  /** Part of the key's fingerprint. */
  KeyWord = 14,
  /** The byte at which the coordinator has its `TransactionCell`. */
  PositionWord = 15,
}

export const enum Transactions {
  /** Every id is higher. */
  Committed = 1,
  /** A count of the aborts, and then a ring of their ids. */
  AbortedCells = 512,
}

export interface UndoViews {
  readonly locks: Float64Array;
  /** The last transactions that this limiter coordinated and rolled back. */
  readonly aborted: Float64Array;
  /** For each shard, the address of its last transaction's coordinator: text that ends with a zero byte. */
  readonly coordinators: Float64Array;
}

/** Whether a transaction is still pending at `position` in its coordinator, or was rolled back there. */
export type HasFailed = (address: string, position: number, id: number) => boolean;

export class UndoRecords {
  private readonly locks: Float64Array;
  private readonly words: Int32Array;
  private readonly aborted: Float64Array;
  private readonly addresses: Int32Array;
  private readonly addressWords: number;
  private readonly algorithmId: AlgorithmId;
  private readonly cellCount: number;
  private readonly held: { keyLimit: number } = { keyLimit: Number.NaN };

  constructor(
    { locks, aborted, coordinators, shards }: UndoViews & { readonly shards: readonly Shard[] },
    private readonly hasFailed: HasFailed,
  ) {
    this.locks = locks;
    this.words = asWords(locks);
    this.aborted = aborted;
    this.addresses = asWords(coordinators);
    this.addressWords = this.addresses.length / shards.length;
    this.algorithmId = shards[0].table.algorithmId;
    this.cellCount = cellsPerKey(this.algorithmId);
  }

  save({ index, table, pool }: Shard, at: Offset): void {
    const { locks, words, held, cellCount } = this;
    if (at === 0) return;
    const word = index * Lock.Words + Lock.Middle;
    const cell = word >> 1;
    words[word + Undo.AtWord] = 0;
    if (this.algorithmId === AlgorithmId.SlidingLog) {
      // Hits that expired later in the call could lose their entries to its charge.
      expire(table, at);
      pool.beginUndo();
    }
    // The flag spares most calls a cache miss.
    if ((table.flags & TableFlag.KeyLimits) === 0) held.keyLimit = 0;
    else table.keyLimits.read(at, held);
    locks[cell + Undo.KeyLimitCell] = held.keyLimit;
    for (let i = 0; i < cellCount; i++) locks[cell + Undo.FirstCell + i] = table.cells[at + i];
    words[word + Undo.KeyWord] = keyWord(table.words, at);
    words[word + Undo.AtWord] = at;
  }

  discard({ index }: Shard): void {
    const word = index * Lock.Words + Lock.Middle;
    this.words[word + Undo.AtWord] = 0;
    this.locks[(word >> 1) + Undo.TransactionCell] = 0;
  }

  coordinate({ index }: Shard, transaction: Transaction): void {
    const cell = transactionCell(index);
    this.locks[cell] = transaction.id;
    transaction.position = this.locks.byteOffset + 8 * cell;
  }

  follow({ index }: Shard, transaction: Transaction, address: Int32Array): void {
    const { addresses, addressWords } = this;
    const start = index * addressWords;
    // It is seldom new, and a write would take its cache line from other processors.
    for (let i = 0; i < address.length && i < addressWords; i++) {
      if (addresses[start + i] !== address[i]) addresses[start + i] = address[i];
    }
    this.words[index * Lock.Words + Lock.Middle + Undo.PositionWord] = transaction.position;
    this.locks[transactionCell(index)] = -transaction.id;
  }

  commit({ index }: Shard): void {
    this.locks[transactionCell(index)] = Transactions.Committed;
  }

  /** `HasFailed`, for this limiter as the coordinator. */
  hasFailedHere(position: number, id: number): boolean {
    return this.locks[(position - this.locks.byteOffset) / 8] === id || this.aborted.includes(id);
  }

  isLocked({ index }: Shard): boolean {
    return this.words[index * Lock.Words + Lock.Middle] !== 0;
  }

  /** False if the copy is of another key than its record now has, as in a file whose pages are of different moments. */
  fitsRecord({ index, table }: Shard): boolean {
    const word = index * Lock.Words + Lock.Middle;
    const at = this.words[word + Undo.AtWord] as Offset;
    return at === 0 || this.words[word + Undo.KeyWord] === keyWord(table.words, at);
  }

  /** Keeps or undoes the call of a holder that has ended. It can itself be cut short and run again. */
  resolve(shard: Shard): void {
    const id = this.locks[transactionCell(shard.index)];
    // The id is listed before it stops being pending, and other members look in the opposite order.
    if (id > Transactions.Committed) this.noteAborted(id);
    if (id < 0 ? this.hasFailedThere(shard, -id) : id !== Transactions.Committed) this.restore(shard);
    this.discard(shard);
  }

  private noteAborted(id: number): void {
    const count = Atomics.add(asWords(this.aborted), 0, 1) >>> 0;
    this.aborted[1 + (count % (Transactions.AbortedCells - 1))] = id;
  }

  private hasFailedThere({ index }: Shard, id: number): boolean {
    const { addresses, addressWords } = this;
    const bytes = Buffer.from(addresses.buffer, addresses.byteOffset + 4 * index * addressWords, 4 * addressWords);
    const position = this.words[index * Lock.Words + Lock.Middle + Undo.PositionWord] >>> 0;
    return this.hasFailed(bytes.toString().split('\0', 1)[0], position, id);
  }

  private restore({ table, index, pool }: Shard): void {
    const { locks, held, cellCount } = this;
    const word = index * Lock.Words + Lock.Middle;
    const at = this.words[word + Undo.AtWord] as Offset;
    const cell = word >> 1;
    const saved = locks.subarray(cell + Undo.FirstCell, cell + Undo.FirstCell + cellCount);
    if (at === 0 || (this.algorithmId === AlgorithmId.SlidingLog && !pool.undo(saved))) return;
    for (let i = 0; i < cellCount; i++) table.cells[at + i] = saved[i];
    held.keyLimit = locks[cell + Undo.KeyLimitCell];
    if (this.algorithmId === AlgorithmId.TokenBucket) table.keyLimits.write(at, held);
  }
}

function transactionCell(shard: number): number {
  return ((shard * Lock.Words + Lock.Middle) >> 1) + Undo.TransactionCell;
}

function keyWord(words: Int32Array, at: Offset): number {
  const word = (at << 1) + Word.W0;
  return words[word] ^ words[word + 1] ^ words[word + 2] ^ words[word + 3];
}
