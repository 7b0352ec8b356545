// The order in which woken waiters try again: lowest ticket first, across all the rooms of this thread, since two
// gates may share a member. Serving one waiter wakes others, so this is a loop and not a recursion.
import { Heap } from '../core/heap.js';
import type { Waiter } from './waiter.js';

const ready: Heap<Waiter> = /* @__PURE__ */ new Heap();
let lastTicket = 0;
let busy = false;

export function nextTicket(): number {
  return ++lastTicket;
}

/** Must be called within `inTurn`. */
export function markReady(waiter: Waiter): void {
  waiter.ready ??= ready.push(waiter, waiter.ticket);
}

/** Runs `change`, and then serves every waiter that it made ready. */
export function inTurn(change: () => void): void {
  if (busy) {
    change();
    return;
  }
  busy = true;
  try {
    change();
    for (let node = ready.first; node !== undefined; node = ready.first) {
      const waiter = node.item;
      ready.remove(node);
      waiter.ready = undefined;
      if (!waiter.done) waiter.usher.serve(waiter);
    }
  } finally {
    busy = false;
  }
}
