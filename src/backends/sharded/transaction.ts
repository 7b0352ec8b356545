// Makes a gate's call whole or void in all its file and shared limiters, wherever its process or thread is ended.
//
// It is a commit in two phases. With every member locked, one of them, the coordinator, marks its undo record with a new
// id. The others mark theirs with that id and the coordinator's address. Then all are changed, and one write to the
// coordinator commits. Whoever repairs the coordinator before that write rolls it back, and lists the id as aborted.
// Whoever repairs another member rolls it back if the id is still pending in the coordinator, or is listed there.
// Otherwise the commit is presumed, so a call that ends normally leaves nothing to keep.

import { randomInt } from 'node:crypto';
import type { Receipt, Transaction as SyncTransaction, TransactionMember } from '../../gate/store.js';
import type { TableReceipt } from '../table-receipt.js';
import type { ShardedStore } from './store.js';
import { Transactions } from './undo.js';

type Member = TransactionMember<ShardedStore>;

export class Transaction implements SyncTransaction {
  /** Ids count on from a random start, so that those of different gates and processes do not meet. */
  id: number = randomInt(Transactions.Committed, 2 ** 48);
  /** See `Undo.PositionWord`. */
  position: number = 0;
  private readonly coordinator: ShardedStore;
  private readonly followers: readonly { readonly store: ShardedStore; readonly address: Int32Array }[];

  constructor(readonly members: readonly Member[]) {
    const stores = members.map(({ store }) => store);
    // Shared memory ends with its process, so it cannot answer for a file.
    const coordinator = stores.find(({ backend }) => backend === 'file') ?? stores[0];
    this.coordinator = coordinator;
    this.followers = stores
      .filter((store) => store !== coordinator)
      .map((store) => ({ store, address: toWords(store.addressOf(coordinator)) }));
  }

  begin(): void {
    const { coordinator, followers } = this;
    this.id++;
    coordinator.coordinate(this);
    for (let i = 0; i < followers.length; i++) followers[i].store.follow(this, followers[i].address);
  }

  commit(): void {
    this.coordinator.commit();
  }

  settle(receipts: readonly Receipt[], costs: readonly (number | undefined)[]): void {
    const { members } = this;
    let begun = 0;
    try {
      for (; begun < members.length; begun++) {
        const { store, index } = members[begun];
        const { policy, key, status, cost } = receipts[index] as TableReceipt;
        store.begin(policy, key, status, (costs[index] ?? 0) > cost ? 1 : 0, false);
      }
      this.begin();
      for (const { store, index } of members) {
        const actual = costs[index];
        if (actual !== undefined) store.settleBegun(receipts[index] as TableReceipt, actual);
      }
      this.commit();
    } finally {
      while (begun > 0) members[--begun].store.end();
    }
    for (const { store, index } of members) {
      const { key, cost } = receipts[index] as TableReceipt;
      if ((costs[index] ?? cost) < cost) store.reservations.freed(key);
    }
  }
}

function toWords(address: string): Int32Array {
  const words = new Int32Array((Buffer.byteLength(address) >> 2) + 1);
  Buffer.from(words.buffer).write(address);
  return words;
}
