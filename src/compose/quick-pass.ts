// A gate's paths for keys that are far from every limit. They charge all members or decline; they never refuse.
import type { Decision } from '../core/decision.js';
import type { Key } from '../core/types.js';
import type { MemberSeat } from './member-seat.js';

/** A unit call through plain seats. It nearly always passes, so each member is charged at once, and undone if not. */
export function passEveryday(seats: readonly MemberSeat[], key: Key): boolean {
  for (let i = 0; i < seats.length; i++) {
    const seat = seats[i];
    const { quick } = seat;
    let at = 0;
    if (seat.own === true) at = quick.recall(key);
    else if (seat.removals === quick.removals) at = seat.at;
    if (quick.takeEveryday(at) !== true) {
      while (i > 0) seats[--i].undoEveryday();
      return false;
    }
    seat.at = at;
  }
  return true;
}

/** Straight after `passEveryday`: what `summarize` comes to when every member allows and every cost is 1. */
export function describeEveryday(seats: readonly MemberSeat[], out: Decision): void {
  let limit = 0;
  let remaining = Number.POSITIVE_INFINITY;
  let resetAfterMs = 0;
  for (let i = 0; i < seats.length; i++) {
    const { quick, state, at } = seats[i];
    quick.describeTaken(state, at);
    if (state.resetAfterMs > resetAfterMs) resetAfterMs = state.resetAfterMs;
    if (state.remaining < remaining) ({ limit, remaining } = state);
  }
  out.allowed = true;
  out.limit = limit;
  out.remaining = remaining;
  out.retryAfterMs = 0;
  out.resetAfterMs = resetAfterMs;
  out.reason = null;
  out.limitedBy = null;
}

/** Any call, once each seat has its `callKey` and `callCost`. */
export function passQuickly(seats: readonly MemberSeat[]): boolean {
  const last = seats.length - 1;
  for (let i = 0; i <= last; i++) {
    const seat = seats[i];
    const { quick } = seat;
    // The full decision would do this too, at several times the cost, for one call in 64.
    quick.renew();
    if (seat.removals !== quick.removals) {
      seat.at = quick.find(seat.callKey);
      if (seat.common && seat.at !== 0) seat.removals = quick.removals;
    }
    // Once the others have agreed, the last member can look and take in one step.
    if (!(i < last ? quick.quickLook(seat.at, seat.callCost) : quick.quickTake(seat.at, seat.callCost))) return false;
  }
  for (let i = 0; i <= last; i++) {
    const seat = seats[i];
    if (i < last) seat.quick.quickTake(seat.at, seat.callCost);
    seat.callKey = '';
  }
  return true;
}
