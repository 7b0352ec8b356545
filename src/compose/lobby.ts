import { Heap, type HeapNode } from '../core/heap.js';
import type { Key } from '../core/types.js';

/** A waiter, as the member that it waits for sees it. */
export interface Guest {
  /** Lower goes first. */
  readonly ticket: number;
  /** Asks it to try again. */
  wake(): void;
  /** What it, and the waiters that are sure to follow it, will ask of the lobby's member. */
  backlog(lobby: Lobby): number;
  /** How long until its next try. */
  dueInMs(): number;
}

/** A waiting room, as its members see it. */
export interface Host {
  readonly size: number;
  /** A member's limit has changed. */
  reconsider(): void;
  rejectAll(): void;
}

/** The line of waiters whose keys found no room in the table. No real key is empty. */
export const NO_ROOM: Key = '';
/** The line of unknown keys that share one allowance. No real key is a fraction. */
export const POOLED: Key = 0.5;

/**
 * The waiters that one member is holding up, from every gate that it is in: a line for each of its keys. While a key
 * has a line, the member admits nobody with a later ticket, so what the first in line is waiting for cannot be taken.
 */
export class Lobby {
  readonly lines: Map<Key, Heap<Guest>> = new Map();
  /** The rooms that have waiters now. */
  readonly hosts: Set<Host> = new Set();
  closed: boolean = false;

  get waiting(): number {
    let waiting = 0;
    for (const host of this.hosts) waiting += host.size;
    return waiting;
  }

  first(key: Key): Guest | undefined {
    return this.lines.size === 0 ? undefined : this.lines.get(key)?.first?.item;
  }

  join(key: Key, guest: Guest): HeapNode<Guest> {
    const line = this.lines.get(key) ?? new Heap<Guest>();
    this.lines.set(key, line);
    return line.push(guest, guest.ticket);
  }

  /** Returns the guest that has become first by this, if any. */
  leave(key: Key, place: HeapNode<Guest>): Guest | undefined {
    const line = this.lines.get(key) as Heap<Guest>;
    const wasFirst = line.first === place;
    line.remove(place);
    if (line.first === undefined) this.lines.delete(key);
    return wasFirst ? line.first?.item : undefined;
  }

  /** Something was given back to the key, other than by the passing of time. */
  freed(key: Key): void {
    for (const line of [key, NO_ROOM, POOLED]) this.first(line)?.wake();
  }

  limitChanged(): void {
    for (const host of [...this.hosts]) host.reconsider();
  }

  close(): void {
    this.closed = true;
    for (const host of [...this.hosts]) host.rejectAll();
  }
}
