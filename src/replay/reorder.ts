import { Heap } from '../core/heap.js';

/** The requests of one instant, in the order in which they were read. */
interface Instant<R> {
  readonly time: number;
  readonly requests: R[];
}

/** Holds requests until no earlier one can come, and hands them on in order of time. */
export class ReorderBuffer<R> {
  size: number = 0;
  /** The latest time handed on. */
  releasedTo: number = Number.NEGATIVE_INFINITY;
  private readonly instants: Map<number, Instant<R>> = new Map();
  private readonly order: Heap<Instant<R>> = new Heap();
  /** Most requests have the time of the one before. */
  private last: Instant<R> | undefined = undefined;
  private readonly consume: (time: number, requests: readonly R[]) => void;

  constructor(consume: (time: number, requests: readonly R[]) => void) {
    this.consume = consume;
  }

  add(time: number, request: R): void {
    let instant = this.last?.time === time ? this.last : this.instants.get(time);
    if (instant === undefined) {
      instant = { time, requests: [] };
      this.instants.set(time, instant);
      this.order.push(instant, time);
    }
    instant.requests.push(request);
    this.last = instant;
    this.size++;
  }

  /** Hands on everything up to `time`, and then as much more as leaves `mostHeld` requests. */
  release(time: number, mostHeld: number): void {
    for (let first = this.order.first; first !== undefined; first = this.order.first) {
      if (first.priority > time && this.size <= mostHeld) break;
      this.order.remove(first);
      this.instants.delete(first.priority);
      this.size -= first.item.requests.length;
      this.releasedTo = first.priority;
      this.last = undefined;
      this.consume(first.priority, first.item.requests);
    }
  }
}
