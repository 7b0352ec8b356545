// The callers that wait at one limiter or gate.
//
// Each key has a queue in order of arrival, and only its head tries the door. A head gets a ticket; when refused, it
// stands in line (see lines.ts), and only the first of a line is timed or woken. A key's next waiter gets a new
// ticket, so keys take turns at a shared member. Nothing is charged until a waiter is served, so leaving is free.
import type { Clock } from '../core/clock.js';
import { Heap } from '../core/heap.js';
import type { QueueSettings } from '../core/settings.js';
import { DENIAL_CAUSES, type DenialCause } from '../core/stats.js';
import type { Key, WaitOptions } from '../core/types.js';
import { AbortWatch } from './abort-watch.js';
import { Alarm } from './alarm.js';
import { type Ask, askAt, type Door, type Tried } from './door.js';
import { leastWaitMs } from './least-wait.js';
import { Lines } from './lines.js';
import type { Host, Lobby } from './lobby.js';
import { Pauses } from './pauses.js';
import { inTurn, markReady, nextTicket } from './turns.js';
import * as errors from './wait-errors.js';
import { KeyQueue, type Usher, Waiter } from './waiter.js';

/** What another thread or process gives back wakes nobody here, so the first in a line looks again this often. */
const REMOTE_RECHECK_MS = 100;

export class WaitingRoom<P> implements Host, Usher {
  size: number = 0;
  closed: boolean = false;
  /** Rejected waits, in the order of `DENIAL_CAUSES`. */
  readonly denied: Float64Array = new Float64Array(DENIAL_CAUSES.length);

  private readonly queues: Map<Key, KeyQueue> = new Map();
  private readonly lines: Lines;
  private readonly alarms: Heap<Waiter> = new Heap();
  private readonly expiries: Heap<Waiter> = new Heap();
  private readonly pauses: Pauses = new Pauses();
  private readonly alarm: Alarm;
  private readonly aborts: AbortWatch<Waiter>;

  constructor(
    private readonly door: Door<P>,
    private readonly settings: QueueSettings,
    clock: Clock | undefined,
  ) {
    this.lines = new Lines(door.seats);
    this.alarm = new Alarm(clock, () => this.ring());
    this.aborts = new AbortWatch((waiters, reason) => this.rejectEach(waiters, () => reason));
  }

  wait(key: Key, options: WaitOptions): Promise<P> {
    return new Promise<P>((resolve, reject) => {
      const { cost, maxWaitMs, signal } = errors.waitSettings(options);
      if (this.closed || this.door.seats.some((seat) => seat.member.lobby.closed)) throw errors.closedError();
      const ask = askAt(this.door, key, cost);
      const queue = this.queues.get(key) ?? new KeyQueue(ask);
      const deadline =
        maxWaitMs === Number.POSITIVE_INFINITY ? maxWaitMs : this.alarm.now() + Math.round(maxWaitMs * 1000);
      const waiter = new Waiter(this, ask, queue, deadline, signal, resolve, reject);
      const isHead = queue.size === 0;
      const triesNow = isHead && this.pausedFor(key) <= 0;
      const remote = this.door.undo !== undefined;
      if (isHead) waiter.ticket = nextTicket();
      // A call that passes at once never touches the queues.
      const permit = triesNow && !remote ? this.door.attempt(ask, waiter.ticket) : undefined;
      if (permit !== undefined) return resolve(permit as P);
      this.door.peek(ask);
      this.checkPossible(ask);
      if (!(triesNow && remote)) this.checkProspects(waiter);
      this.checkRoom(queue);
      this.seat(waiter);
      if (isHead) this.wake(waiter);
    });
  }

  /** Holds back the key's waiters, present and future, for `ms`. */
  pause(key: Key, ms: number): void {
    const now = this.alarm.now();
    this.pauses.add(key, now + ms * 1000, now);
    this.queues.get(key)?.head?.wake();
  }

  wake(waiter: Waiter): void {
    inTurn(() => markReady(waiter));
  }

  serve(waiter: Waiter): void {
    if (waiter.trying) return;
    try {
      // Another room's listener for the same signal may have run first.
      if (waiter.signal?.aborted) throw waiter.signal.reason;
      const pausedMs = this.pausedFor(waiter.ask.key);
      if (pausedMs > 0) {
        this.leaveLines(waiter);
        this.checkDeadline(waiter, pausedMs);
        this.setAlarm(waiter, pausedMs, pausedMs);
        return;
      }
      const answer = this.door.attempt(waiter.ask, waiter.ticket);
      if (answer instanceof Promise) this.follow(waiter, answer);
      else this.conclude(waiter, answer);
    } catch (error) {
      this.rejectEach([waiter], () => error);
    }
  }

  backlog(waiter: Waiter, lobby: Lobby): number {
    const index = this.door.seats.findIndex((seat) => seat.member.lobby === lobby);
    return this.lines.backlog(waiter, index);
  }

  dueInMs(waiter: Waiter): number {
    return Math.max(0, Math.ceil((waiter.due - this.alarm.now()) / 1000));
  }

  reconsider(): void {
    inTurn(() => {
      for (const waiter of this.all()) {
        const error = this.tooCostly(waiter.ask);
        if (error !== undefined) this.rejectEach([waiter], () => error);
        else if (waiter.queue.head === waiter) markReady(waiter);
      }
    });
  }

  rejectAll(): void {
    this.rejectEach(this.all(), errors.closedError);
  }

  private follow(waiter: Waiter, answer: Promise<Tried<P>>): void {
    waiter.trying = true;
    answer
      .then(({ permit, states }) => {
        waiter.trying = false;
        for (const [index, seat] of this.door.seats.entries()) Object.assign(seat.state, states[index]);
        if (!waiter.done) inTurn(() => this.conclude(waiter, permit));
        else if (permit !== undefined) this.door.undo?.(permit);
      })
      .catch((error) => this.rejectEach([waiter], () => error));
  }

  private conclude(waiter: Waiter, permit: P | undefined): void {
    if (permit === undefined) {
      this.park(waiter);
    } else {
      this.dismiss(waiter);
      waiter.resolve(permit as never);
    }
  }

  private all(): Waiter[] {
    const waiters: Waiter[] = [];
    for (const { head } of this.queues.values()) {
      for (let waiter = head; waiter !== undefined; waiter = waiter.after) waiters.push(waiter);
    }
    return waiters;
  }

  private rejectEach(waiters: readonly Waiter[], error: () => unknown): void {
    inTurn(() => {
      for (const waiter of waiters) {
        this.dismiss(waiter);
        waiter.reject(error());
      }
    });
  }

  private denial(cause: DenialCause, error: Error): Error {
    this.denied[DENIAL_CAUSES.indexOf(cause)]++;
    return error;
  }

  private pausedFor(key: Key): number {
    const end = this.pauses.endFor(key);
    return end === 0 ? 0 : Math.ceil((end - this.alarm.now()) / 1000);
  }

  private checkRoom(queue: KeyQueue): void {
    const { maxWaiters, maxWaitersPerKey } = this.settings;
    if (this.size >= maxWaiters) throw this.denial('queue-full', errors.queueFullError('maxWaiters', maxWaiters));
    if (queue.size < maxWaitersPerKey) return;
    throw this.denial('queue-full', errors.queueFullError('maxWaitersPerKey', maxWaitersPerKey));
  }

  /** Throws if a newcomer cannot be served in time behind those already waiting, going by the seats' states. */
  private checkProspects(waiter: Waiter): void {
    const { ask, queue } = waiter;
    if (waiter.deadline === Number.POSITIVE_INFINITY) return;
    let waitMs = Math.max(1, this.pausedFor(ask.key));
    const firstMs = queue.head?.dueInMs() ?? 0;
    this.door.seats.forEach(({ member, state }, index) => {
      const total = this.lines.backlog(waiter, index) + ask.costs[index];
      const headIsFirst = queue.head !== undefined && member.lobby.first(ask.keys[index]) === queue.head;
      waitMs = Math.max(waitMs, state.retryAfterMs, leastWaitMs(member.info, state, total, headIsFirst ? firstMs : 0));
    });
    this.checkDeadline(waiter, waitMs);
  }

  /** Throws if no amount of waiting would help, going by the seats' states. */
  private checkPossible(ask: Ask): void {
    const unknown = this.door.seats.find((seat) => seat.state.reason === 'unknown-key');
    const error = unknown ? this.denial('unknown-key', errors.unknownKeyError(unknown.name)) : this.tooCostly(ask);
    if (error !== undefined) throw error;
  }

  private tooCostly({ costs }: Ask): Error | undefined {
    const index = this.door.seats.findIndex(({ member }, seat) => costs[seat] > member.info.burst);
    if (index < 0) return undefined;
    const { name, member } = this.door.seats[index];
    return this.denial('cost-too-high', errors.costTooHighError(name, costs[index], member.info.burst));
  }

  /** `waitMs` is rounded up, so the true wait may be almost 1 ms less. */
  private checkDeadline({ deadline }: Waiter, waitMs: number): void {
    if (deadline === Number.POSITIVE_INFINITY || this.alarm.now() + (waitMs - 1) * 1000 < deadline) return;
    throw this.denial('deadline', errors.deadlineError());
  }

  private seat(waiter: Waiter): void {
    if (this.size++ === 0) for (const { member } of this.door.seats) member.lobby.hosts.add(this);
    if (waiter.queue.size === 0) this.queues.set(waiter.ask.key, waiter.queue);
    waiter.queue.add(waiter);
    if (waiter.signal !== undefined) this.aborts.add(waiter.signal, waiter);
    if (waiter.deadline < Number.POSITIVE_INFINITY) waiter.expiry = this.expiries.push(waiter, waiter.deadline);
    // Set even with nothing to time, so that a wait for an in-flight slot keeps the process alive too.
    this.alarm.ringBy(Math.min(waiter.deadline, Number.MAX_SAFE_INTEGER));
  }

  /** Puts a head that was just refused into the line that it must wait in. */
  private park(waiter: Waiter): void {
    const { seats } = this.door;
    this.checkPossible(waiter.ask);
    this.checkDeadline(waiter, Math.max(...seats.map((seat) => seat.state.retryAfterMs)));
    this.clearAlarm(waiter);
    const blocking = this.lines.place(waiter);
    if (blocking === undefined) return;
    const { member, state } = blocking;
    const dueMs = state.retryAfterMs;
    if (member.backend !== 'memory') this.setAlarm(waiter, dueMs, Math.min(dueMs, REMOTE_RECHECK_MS));
    else if (member.info.algorithm !== 'in-flight') this.setAlarm(waiter, dueMs, dueMs);
  }

  private leaveLines(waiter: Waiter): void {
    this.lines.leave(waiter);
    this.clearAlarm(waiter);
  }

  private setAlarm(waiter: Waiter, dueMs: number, alarmMs: number): void {
    const now = this.alarm.now();
    waiter.due = now + dueMs * 1000;
    waiter.alarm = this.alarms.push(waiter, now + alarmMs * 1000);
    this.alarm.ringBy(waiter.alarm.priority);
  }

  private clearAlarm(waiter: Waiter): void {
    if (waiter.alarm !== undefined) this.alarms.remove(waiter.alarm);
    waiter.alarm = undefined;
    waiter.due = 0;
  }

  /** Takes a waiter out of everything, and moves the others up. Must be called within `inTurn`. */
  private dismiss(waiter: Waiter): void {
    if (waiter.done) return;
    const { queue } = waiter;
    const wasHead = queue.head === waiter;
    waiter.done = true;
    this.leaveLines(waiter);
    if (waiter.expiry !== undefined) this.expiries.remove(waiter.expiry);
    if (waiter.signal !== undefined) this.aborts.remove(waiter.signal, waiter);
    queue.remove(waiter);
    if (queue.head === undefined) {
      this.queues.delete(waiter.ask.key);
    } else if (wasHead) {
      queue.head.ticket = nextTicket();
      markReady(queue.head);
    }
    if (--this.size > 0) return;
    this.alarm.clear();
    for (const { member } of this.door.seats) member.lobby.hosts.delete(this);
  }

  private ring(): void {
    let now: number;
    try {
      now = this.alarm.now();
    } catch (error) {
      this.rejectEach(this.all(), () => error);
      return;
    }
    // Serve first: a waiter that is due at the very moment of its deadline has made it.
    inTurn(() => {
      for (let node = this.alarms.first; node !== undefined && node.priority <= now; node = this.alarms.first) {
        this.clearAlarm(node.item);
        markReady(node.item);
      }
    });
    for (let node = this.expiries.first; node !== undefined && node.priority <= now; node = this.expiries.first) {
      const waiter = node.item;
      // Alarms are rounded up, and another room's may be about to ring, so it or those before it may fit already.
      inTurn(() => {
        for (const [index, { member }] of this.door.seats.entries()) member.lobby.first(waiter.ask.keys[index])?.wake();
        if (waiter.queue.head === waiter) markReady(waiter);
      });
      this.expiries.remove(node);
      // A call under way decides: if it is refused, `park` finds the deadline past.
      if (!waiter.done && !waiter.trying)
        this.rejectEach([waiter], () => this.denial('deadline', errors.deadlineError()));
    }
    const never = Number.MAX_SAFE_INTEGER;
    const next = Math.min(this.alarms.first?.priority ?? never, this.expiries.first?.priority ?? never, never);
    if (this.size > 0) this.alarm.ringBy(next);
  }
}
