// The file and shared limiters that this thread has open. Shared memory has no name by which another could be reached,
// so the repair of a shared limiter looks for a transaction's coordinator among these, by its id.

import type { ShardedStore } from './store.js';

const stores: Set<WeakRef<ShardedStore>> = new Set();
let collected: FinalizationRegistry<WeakRef<ShardedStore>> | undefined;

export function noteOpen(store: ShardedStore): void {
  const reference = new WeakRef(store);
  stores.add(reference);
  collected ??= new FinalizationRegistry((gone) => stores.delete(gone));
  collected.register(store, reference);
}

export function askOpenStore(storeId: string, position: number, id: number): boolean {
  for (const reference of stores) {
    const store = reference.deref();
    if (store?.id === storeId) return store.undo.hasFailedHere(position, id);
  }
  return false;
}
