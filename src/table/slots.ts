// Names the window or hit that a charge went to, by a number that no change of the window's length alters: its slot.
//
// A hit's slot is its time, a first-hit window's is its start, and a calendar period's is when it is due. Windows that
// align to the epoch are numbered in turn, and the present one keeps its number when its length changes.
//
// A sliding window has two counts, which a change joins in one. Such a carry is remembered, so that a refund can follow
// its charge through it. The joined window is numbered two higher, which keeps its low points apart from earlier ones.

import { rewoundDue, rewoundEnd, Schedule, Time } from '../algorithms/calendar-window.js';
import {
  type AlgorithmState,
  type Allocator,
  Cell,
  type ChargeRecord,
  level,
  type Offset,
} from '../algorithms/cells.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { TICKS } from '../algorithms/sliding-window.js';
import { findLevel as findBucketLevel } from '../algorithms/token-bucket.js';
import type { Calendar } from '../core/calendar.js';
import type { Carries } from './heights.js';
import type { Claim, RefundIndex } from './refunds.js';

const enum History {
  /** The number of the window that held the last change, less the 1 or 2 windows until its charges end. */
  Base,
  ChangedAt,
  /** A log's hits from before this time had stopped counting at some change. */
  Horizon,
  /** The latest carries, oldest first. Unused ones are zero. */
  Carries,
}

/** A calendar's window never changes. Its history is the last time that it was set back. */
export const enum Rewind {
  /** Permits from before then have a lower serial. */
  Serial,
  From,
  To,
}

const enum Carry {
  /** The window that held the change. */
  Slot,
  /** Low points since the change have this serial or a later one. */
  Serial,
  Time,
  /** The window's length until then. */
  Window,
  Cells,
}

/** A charge is carried at most once a window, and fades each time. It is given up after this many. */
export const MAX_CARRIES: number = 16;

/** The next period of a calendar's key is due later than this share of a period after the last. */
const NEXT_PERIOD = 0.75;

export class Slots implements Carries {
  readonly history: Float64Array;

  constructor(
    private readonly state: AlgorithmState & { readonly rate: CompiledRate },
    private readonly algorithmId: AlgorithmId,
    private readonly refunds: RefundIndex,
    allocator: Allocator,
  ) {
    const carries = algorithmId === AlgorithmId.SlidingWindow ? MAX_CARRIES : 0;
    this.history = allocator.allocate(History.Carries + carries * Carry.Cells);
  }

  /** Sets `level`. */
  findLevel(at: Offset, rate: CompiledRate): void {
    const { algorithmId, state } = this;
    if (algorithmId === AlgorithmId.TokenBucket) {
      findBucketLevel(state, at, rate);
      return;
    }
    const isLog = algorithmId === AlgorithmId.SlidingLog;
    level.low = state.cells[at + (isLog ? Cell.NewestCost : Cell.Used)];
    if (algorithmId === AlgorithmId.Calendar) level.high = state.words[2 * at + Schedule.Due];
    else if (isLog || rate.firstHit) level.high = state.cells[at] - rate.window;
    else level.high = this.numberOf(state.cells[at], rate.window);
  }

  /** Sets `level` as a low point has it, which for a sliding window is the present tick and the present window's count. */
  findLowPoint(at: Offset, rate: CompiledRate): void {
    if (this.algorithmId !== AlgorithmId.SlidingWindow) {
      this.findLevel(at, rate);
      return;
    }
    const { cells, now } = this.state;
    const { window } = rate;
    const number = this.numberOf(now, window);
    // The window that holds a change has nothing before it, and another change could set its ticks back.
    const tick = number === this.history[History.Base] ? 0 : Math.floor(((now % window) / window) * TICKS);
    level.high = (number + 2) * TICKS + tick;
    level.low = cells[at] - now > window ? cells[at + Cell.Latest] : 0;
  }

  /** For a key that has come back from its bound, where a first-hit window or a period may end later than it did. */
  rejoin(at: Offset, rate: CompiledRate, claim: Claim): void {
    this.findLevel(at, rate);
    const { calendar } = rate;
    // A period with no `due` was opened by an adjustment, when the key's earlier ones were long over.
    const stillCounts =
      calendar === undefined
        ? rate.firstHit && claim.slot + rate.window > this.state.now
        : level.high !== 0 && (level.high - claim.slot) * Time.Minute < NEXT_PERIOD * calendar.mean;
    if (stillCounts) claim.slot = level.high;
  }

  /** Before the keys are converted from a window of this length. If it is cut short, it errs toward refunding less. */
  changeWindow(window: number): void {
    const { history } = this;
    const { now } = this.state;
    let base = this.numberOf(now, window);
    // No key has a fading count until the window that held the last change is over.
    if (this.algorithmId === AlgorithmId.SlidingWindow && base > history[History.Base]) {
      base += 2;
      history.copyWithin(History.Carries, History.Carries + Carry.Cells);
      history.set([base, this.refunds.takeSerial(), now, window], history.length - Carry.Cells);
    }
    history[History.Base] = base;
    history[History.ChangedAt] = now;
    history[History.Horizon] = Math.max(history[History.Horizon], now - window + 1);
  }

  /** Before a sliding window's key with open permits is converted: notes the count that is about to be carried. */
  noteCarry(at: Offset, window: number): void {
    const { history } = this;
    const { cells, now } = this.state;
    for (let carry = History.Carries as number; carry < history.length && cells[at] > now; carry += Carry.Cells) {
      if (history[carry + Carry.Time] !== now || history[carry + Carry.Window] !== window) continue;
      level.high = (history[carry + Carry.Slot] + 1) * TICKS;
      level.low = cells[at + (cells[at] - now > window ? Cell.Previous : Cell.Latest)];
      this.refunds.noteCarry(at);
      return;
    }
  }

  /** For a calendar whose time has just been set back from `from`, before its keys are moved. */
  noteRewind(from: number): void {
    this.history.set([this.refunds.takeSerial(), from, this.state.now]);
    // A bound does not tell the usage of the wrong date from that of the period to which it moves.
    this.refunds.disturb(0);
  }

  /** Takes a claim through the changes since its charge, to where its usage is now and what is left of it. */
  follow(at: Offset, rate: CompiledRate, claim: Claim, charge: ChargeRecord): void {
    const { history } = this;
    if (this.algorithmId === AlgorithmId.SlidingLog && claim.slot < history[History.Horizon]) claim.amount = 0;
    if (this.algorithmId === AlgorithmId.Calendar && claim.serial < history[Rewind.Serial])
      this.rewind(rate, claim, charge);
    // The newest carry tells whether there are any to follow.
    if (history.length === History.Carries || history[history.length - Carry.Cells] < claim.slot) return;
    for (let carry = History.Carries as number; carry < history.length; carry += Carry.Cells) {
      const age = history[carry + Carry.Slot] - claim.slot;
      if (age === 0 || age === 1) this.carry(at, claim, carry);
    }
  }

  oldestSlot(present: number): number {
    const { history } = this;
    let oldest = present - 1;
    for (let carry = history.length - Carry.Cells; carry >= History.Carries; carry -= Carry.Cells) {
      if (history[carry + Carry.Slot] + 2 >= oldest) oldest = history[carry + Carry.Slot] - 1;
    }
    return oldest;
  }

  /** The history without its unused cells. It is empty if the window has never changed. */
  save(): number[] {
    const { history } = this;
    if (history[History.ChangedAt] === 0) return [];
    let used = History.Carries as number;
    while (history[used] === 0) used += Carry.Cells;
    return [...history.subarray(0, History.Carries), ...history.subarray(used)];
  }

  load(saved: readonly number[]): void {
    const history = this.history.fill(0);
    if (saved.length === 0) return;
    history.set(saved.slice(0, History.Carries));
    history.set(saved.slice(History.Carries), history.length - saved.length + History.Carries);
  }

  /** Moves a charge that was made on a wrong date as its key was moved. */
  private rewind(rate: CompiledRate, claim: Claim, { chargedAt }: ChargeRecord): void {
    const { history } = this;
    if (chargedAt <= history[Rewind.To]) return;
    const end = (rate.calendar as Calendar).endOf(chargedAt);
    const moved = rewoundEnd(this.state.rate.calendar as Calendar, history[Rewind.To], end);
    if (moved === end) return;
    // The key may have begun another period since one that was over by then.
    if (end <= history[Rewind.From]) claim.amount = 0;
    claim.slot = rewoundDue(moved);
  }

  /** Does to the counts before a carry what `refund` of sliding-window.ts does to the present ones. */
  private carry(at: Offset, claim: Claim, carry: number): void {
    const { refunds } = this;
    const [slot, serial, time, window] = this.history.subarray(carry);
    refunds.findCap(at, claim.serial);
    const hadGiveBack = level.high < (slot + 2) * TICKS;
    refunds.spill(at, claim);
    const [present, fading] = claim.slot === slot ? [claim.amount, claim.spilled] : [0, claim.amount];
    const taken = refunds.takeCarried(at, (slot + 1) * TICKS, fading) ?? (hadGiveBack ? 0 : fading);
    claim.amount = present + Math.floor((taken * (window - (time % window))) / window);
    claim.slot = slot + 2;
    claim.serial = serial;
  }

  private numberOf(time: number, window: number): number {
    const { history } = this;
    return history[History.Base] + Math.floor(time / window) - Math.floor(history[History.ChangedAt] / window);
  }
}
