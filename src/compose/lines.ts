// Where the head of a key's queue stands while it waits. A line at a member (see Lobby) keeps later callers from
// taking what the head is saving up for, so it must stand in enough lines never to starve, and in none that would
// hold up other keys for nothing:
//
// - always at the members that take the call's own key;
// - at the member that blocks it. A key's own members count first, so a tenant over its limit blocks nobody else;
// - when only common members block it, also at each member that could be drained before it is due.
//
// Heads that only common members block all wait for the same thing. They stand in the room's own line, and just its
// first stands at those members. Otherwise they would all move whenever another member became the scarce one.
import { Heap } from '../core/heap.js';
import type { Waitable } from './door.js';
import { NO_ROOM } from './lobby.js';
import type { Seat } from './seat.js';
import type { Waiter } from './waiter.js';

export class Lines {
  private readonly common: Heap<Waiter> = new Heap();
  /** What the heads in `common` ask of each member. */
  private readonly commonCosts: number[];

  constructor(private readonly seats: readonly Seat<Waitable>[]) {
    this.commonCosts = seats.map(() => 0);
  }

  /** Places a head by the refusal in the seats' states. Returns the blocking seat if it is first in line there. */
  place(waiter: Waiter): Seat<Waitable> | undefined {
    const { seats } = this;
    const { places } = waiter.queue;
    const blocking = blockingSeat(seats);
    if (!blocking.common) this.leaveCommon(waiter);
    else if (waiter.common === undefined) this.joinCommon(waiter);
    const inFront = !blocking.common || this.common.first === waiter.common;
    const dueMs = blocking.common && blocking.state.reason === 'rate-limited' ? blocking.state.retryAfterMs : undefined;

    let first = false;
    for (let index = 0; index < seats.length; index++) {
      const seat = seats[index];
      const { lobby } = seat.member;
      const cost = waiter.ask.costs[index];
      const atRisk = dueMs !== undefined && cost > 0 && dueMs <= recoveryMs(seat, cost);
      const stands = (seat.own && cost > 0) || (inFront && (seat === blocking || atRisk));
      const key = seat.state.reason === 'table-full' ? NO_ROOM : seat.lineKey(waiter.ask.keys[index]);
      if (!stands || places[index]?.key !== key) this.leaveMember(waiter, index);
      if (stands) places[index] ??= { key, node: lobby.join(key, waiter) };
      if (seat === blocking) first = inFront && lobby.first(key) === waiter;
    }
    return first ? blocking : undefined;
  }

  leave(waiter: Waiter): void {
    for (let index = 0; index < this.seats.length; index++) this.leaveMember(waiter, index);
    this.leaveCommon(waiter);
  }

  /** What the waiter's queue asks of a member, with the other heads that wait for the common members. */
  backlog({ ask, queue }: Waiter, index: number): number {
    const own = queue.total(index, ask.keys[index]);
    if (!this.seats[index].common) return own;
    return own + this.commonCosts[index] - (queue.head?.common === undefined ? 0 : queue.head.ask.costs[index]);
  }

  private joinCommon(waiter: Waiter): void {
    waiter.common = this.common.push(waiter, waiter.ticket);
    this.tally(waiter, 1);
  }

  private leaveCommon(waiter: Waiter): void {
    if (waiter.common === undefined) return;
    const wasFirst = this.common.first === waiter.common;
    this.common.remove(waiter.common);
    waiter.common = undefined;
    this.tally(waiter, -1);
    if (wasFirst) this.common.first?.item.wake();
  }

  private tally({ ask }: Waiter, sign: 1 | -1): void {
    for (let index = 0; index < ask.costs.length; index++) this.commonCosts[index] += sign * ask.costs[index];
  }

  private leaveMember({ queue: { places } }: Waiter, index: number): void {
    const place = places[index];
    if (place === undefined) return;
    places[index] = undefined;
    this.seats[index].member.lobby.leave(place.key, place.node)?.wake();
  }
}

function blockingSeat<S extends Seat>(seats: readonly S[]): S {
  let blocking: S | undefined;
  for (const seat of seats) {
    if (!seat.state.allowed && (blocking === undefined || blocksMore(seat, blocking))) blocking = seat;
  }
  return blocking as S;
}

/** Of two refusing seats, the one that fewer keys share, and then the one with the longer wait. */
function blocksMore(a: Seat, b: Seat): boolean {
  if (a.own !== b.own) return a.own;
  if (a.common !== b.common) return b.common;
  return a.state.retryAfterMs > b.state.retryAfterMs;
}

/** The longest that a drained member can take to admit `cost` again. */
function recoveryMs({ member: { info } }: Seat, cost: number): number {
  if (info.algorithm === 'token-bucket') return Math.ceil((cost / info.limit) * info.windowMs);
  return info.algorithm === 'sliding-window' ? 2 * info.windowMs : info.windowMs;
}
