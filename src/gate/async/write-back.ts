// Gives a rate limit's store what it missed during an outage: the fallback's usage, and settlements that failed.
//
// Nothing is charged twice, because only what surely did not reach the store is kept. A write whose result is unknown
// is not repeated, so each follows a look at its key, and is never the request that finds out whether the store is back.
// Whatever is not sent is reported, by the end of the process at the latest.
import { onCancelled } from '../../core/cancellation.js';
import { createDecision } from '../../core/decision.js';
import { setUnfinished, type Unfinished } from '../../core/exit.js';
import { isServerless, isWorkerd } from '../../core/host.js';
import type { Key } from '../../core/types.js';
import { lineOf, Member } from '../member.js';
import { type Call, Intent, type KeyStatus, type Policy } from '../store.js';
import { PAUSE_MS } from './breaker.js';
import { LostUsageReporter } from './lost-usage.js';
import { elapsedMs, setTimeout, startTimer } from './real-time.js';
import { ignore } from './sender.js';
import { ServerlessWriter } from './serverless-writer.js';
import type { AsyncStore, Session, StoreRequest } from './store.js';
import { addUsage, totalAt, type Usage, UsageKind, UsageState } from './unsent.js';

/** The most writes that await the store, so that decisions queue behind little. */
const MAX_WRITING = 256;
const MAX_PAUSE_MS = 2000;
/** How long `close` writes. ioredis may take 5.2 s to reconnect, and Docker kills a process 10 s after telling it to stop. */
const FLUSH_MS = 6000;
const FLUSH_PAUSE_MS = 100;
/** How many entries are looked at to make room for one. */
const PRUNED_PER_KEEP = 8;

/** A permit's refund. Its request carries the receipt, by which the store tells how much of it still counts. */
interface FailedRefund extends Pick<Usage, 'key' | 'status' | 'policy' | 'amount'> {
  request(): StoreRequest | undefined;
}

type Missed = Usage | FailedRefund;

/** A request that the store may or may not have run. */
interface Doubt {
  readonly missed: readonly Missed[];
  /** Their amounts when it was sent. */
  readonly amounts: readonly number[];
}

export class WriteBack implements Unfinished {
  readonly serverless: ServerlessWriter | undefined = isServerless ? new ServerlessWriter(this) : undefined;
  private readonly session: Session;
  private readonly lost: LostUsageReporter;
  /** Each key's usage under its line, and each refund under itself. */
  private readonly kept: Map<unknown, Usage[] | FailedRefund> = new Map();
  /** Goes round `kept`, so that a key on a failed node holds up no other. */
  private cursor: Iterator<unknown> = this.kept.keys();
  /** Writes that await the store, and requests that have failed and may yet get a late reply. */
  private readonly writing: Set<Doubt> = new Set();
  private readonly failed: Set<Doubt> = new Set();
  private lastNow: number = 0;
  private running: boolean = false;
  private flushes: number = 0;
  private endPause: () => void = ignore;

  static of(store: AsyncStore): WriteBack {
    store.writeBack ??= new WriteBack(store);
    return store.writeBack;
  }

  private constructor(private readonly store: AsyncStore) {
    this.session = store.openSession([new Member({ name: store.settings.name, store, policy: store.policy })]);
    this.lost = new LostUsageReporter(store, () => this.watchExit());
  }

  get isEmpty(): boolean {
    return this.kept.size === 0;
  }

  /** Dates units by the fallback's window. It charges them there first, unless the fallback has allowed them. */
  usageOf(kind: UsageKind, key: Key, status: KeyStatus, policy: Policy, amount: number): Usage {
    const { fallback, remote } = this.store;
    const at = this.now();
    const decision = createDecision();
    fallback.begin(policy, key, status, 1, false);
    try {
      if (kind !== UsageKind.Admitted || remote.onFailure !== 'local') fallback.adjust?.(policy, key, amount);
      fallback.describe(policy, decision, 0, null);
    } finally {
      fallback.end();
    }
    // A copy, since a key may be a slice that keeps a large string alive.
    const ownKey = typeof key === 'string' ? ` ${key}`.slice(1) : key;
    const endsAt = at + decision.resetAfterMs;
    return { kind, key: ownKey, status, policy, amount, at, endsAt, mergedInto: undefined, state: UsageState.Kept };
  }

  /** Keeps what a failed request held, if that surely did not run. Returns what to call if the store says so later. */
  afterFailure(item: Missed, mayHaveRun: boolean): (ran: boolean) => void {
    return this.fail({ missed: [item], amounts: [item.amount] }, mayHaveRun);
  }

  /** Settles a permit that the fallback gave, and has settled itself. `change` is the actual cost less the estimate. */
  settle(admitted: Usage, change: number): void {
    let holder = admitted;
    while (holder.mergedInto !== undefined) holder = holder.mergedInto;
    if (change === 0) return;
    if (change > 0) {
      // A fallback that allowed the call has been charged the overrun too.
      const { key, status, policy } = admitted;
      this.keep({ ...this.usageOf(UsageKind.Admitted, key, status, policy, change), kind: UsageKind.Overrun });
    } else if (holder.state === UsageState.Sent) {
      this.keep({ ...admitted, kind: UsageKind.Refund, amount: -change, mergedInto: undefined });
    } else {
      holder.amount = Math.max(0, holder.amount + change);
      if (holder.state !== UsageState.Kept) this.lose(admitted.key, change, holder.state === UsageState.Uncertain);
      else this.reportAhead(lineOf(holder.key, holder.status));
    }
  }

  /** For a key that is being reset. */
  forget(key: Key, status: KeyStatus): void {
    for (const usage of (this.kept.get(lineOf(key, status)) ?? []) as Usage[]) usage.amount = 0;
    this.reportAhead(lineOf(key, status));
  }

  /** The store has answered a decision. */
  resume(): void {
    if (this.running) this.endPause();
    else if (this.failed.size > 0) this.loseDoubts(this.failed);
  }

  /** Writes what it can in `maxMs`, and keeps the process alive meanwhile. The last round is seen to its end. */
  async flush(maxMs: number = FLUSH_MS): Promise<void> {
    this.flushes++;
    for (const endsAt = elapsedMs() + maxMs; this.isOwed && elapsedMs() < endsAt; ) {
      if (this.kept.size > 0 && (await this.writeSome(MAX_WRITING))) continue;
      await new Promise((resolve) => setTimeout(resolve, FLUSH_PAUSE_MS));
    }
    this.flushes--;
    this.watchExit();
  }

  /** Reports all that the store has not had. */
  giveUp(): void {
    for (const [id, entry] of this.kept) {
      this.lost.takeBack(id);
      this.loseKept(entry);
    }
    this.clear();
    this.loseDoubts(this.writing);
    this.loseDoubts(this.failed);
    this.lost.report();
  }

  private clear(): void {
    this.kept.clear();
    // An iterator keeps alive the table that its map had when it last moved.
    this.cursor = this.kept.keys();
  }

  private get isOwed(): boolean {
    return this.kept.size + this.writing.size + this.failed.size > 0;
  }

  private watchExit(): void {
    setUnfinished(this, this.isOwed || !this.lost.isEmpty);
  }

  private setKept(id: unknown, entry: Usage[] | FailedRefund | undefined): void {
    if (entry === undefined) this.kept.delete(id);
    else this.kept.set(id, entry);
    this.reportAhead(id);
  }

  /** Follows each change to what is kept. */
  private reportAhead(id: unknown): void {
    if (!isServerless) return;
    const items = [this.kept.get(id) ?? []].flat();
    if (items.length === 0) this.lost.takeBack(id);
    else this.lost.reportAhead(id, items[0].key, this.netOf(items), false);
  }

  /** What still counts of these, as `adjust` takes it. */
  private netOf(items: readonly Missed[]): number {
    const now = this.now();
    return items.reduce((sum, item) => sum + signed(item, 'kind' in item ? totalAt([item], now) : item.amount), 0);
  }

  private fail(doubt: Doubt, mayHaveRun: boolean): (ran: boolean) => void {
    const { missed, amounts } = doubt;
    if (mayHaveRun) {
      if (this.failed.size >= this.store.settings.maxKeys) this.loseDoubts(this.failed);
      this.failed.add(doubt);
      // The instance may be gone before a late reply.
      if (isServerless) this.loseDoubts(this.failed);
      this.watchExit();
    } else {
      for (const item of missed) this.keep(item);
    }
    return (ran) => {
      this.failed.delete(doubt);
      for (const [i, item] of missed.entries()) {
        if (!ran) this.keep(item);
        else if ('kind' in item) {
          item.state = UsageState.Sent;
          // The store has the whole estimate, of which the permit may have given some back meanwhile.
          this.settle(item, item.amount - amounts[i]);
        }
      }
      this.watchExit();
    };
  }

  private keep(item: Missed): void {
    const { kept } = this;
    const now = this.now();
    const id = 'kind' in item ? lineOf(item.key, item.status) : item;
    if (!kept.has(id) && !this.makeRoom(now)) {
      this.loseKept('kind' in item ? [item] : item);
      return;
    }
    if ('kind' in item) item.state = UsageState.Kept;
    this.setKept(id, 'kind' in item ? addUsage((kept.get(id) ?? []) as Usage[], item, now) : item);
    this.watchExit();
    if (!this.running && !isServerless) void this.run();
  }

  private makeRoom(now: number): boolean {
    const { kept } = this;
    const { maxKeys } = this.store.settings;
    for (let looks = 0; kept.size >= maxKeys && looks < PRUNED_PER_KEEP; looks++) this.dropIfLapsed(this.nextId(), now);
    return kept.size < maxKeys;
  }

  private dropIfLapsed(id: unknown, now: number): boolean {
    const entry = this.kept.get(id);
    const hasLapsed = Array.isArray(entry) && totalAt(entry, now) === 0;
    if (hasLapsed) this.setKept(id, undefined);
    return hasLapsed;
  }

  /** Something must be kept. */
  private nextId(): unknown {
    const next = this.cursor.next();
    if (!next.done) return next.value;
    this.cursor = this.kept.keys();
    return this.cursor.next().value;
  }

  /** Writes one entry after a pause, and then twice as many at a time for as long as all succeed. */
  private async run(): Promise<void> {
    this.running = true;
    for (let width = 0, pauseMs = PAUSE_MS; this.kept.size > 0; ) {
      if (width === 0) await this.pause(pauseMs);
      width = Math.min(2 * width || 1, MAX_WRITING);
      // A write of this loop that was out when a flush ended would have to be reported as uncertain.
      if (this.flushes === 0 && (await this.writeSome(width))) continue;
      width = 0;
      pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS);
    }
    this.running = false;
    this.loseDoubts(this.failed);
  }

  /** Resolves to whether all succeeded. */
  async writeSome(count: number): Promise<boolean> {
    const ids = Array.from({ length: Math.min(count, this.kept.size) }, () => this.nextId());
    // A write rejects only if an injected clock throws, which the next decision reports.
    const results = await Promise.all(ids.map((id) => this.write(id).catch(() => false)));
    if (this.kept.size === 0) this.clear();
    this.watchExit();
    return !results.includes(false);
  }

  private pause(ms: number): Promise<void> {
    return new Promise((resolve) => {
      this.endPause = resolve;
      startTimer(resolve, ms);
    });
  }

  /** Resolves to whether the store is taking writes. */
  private async write(id: unknown): Promise<boolean> {
    const { kept, session } = this;
    let entry = kept.get(id);
    if (entry === undefined || this.dropIfLapsed(id, this.now())) return true;
    const { key, status, policy } = Array.isArray(entry) ? entry[entry.length - 1] : entry;
    const callOf = (cost: number): Call => ({ key, keys: [key], costs: [cost], policies: [policy] });
    if (!(await sendQuietly(session.decide(callOf(0), [{ status, reason: null, asked: true }], Intent.Peek, false)))) {
      return false;
    }
    entry = kept.get(id);
    if (entry === undefined) return true;
    if (!Array.isArray(entry)) {
      const request = entry.request();
      this.setKept(id, undefined);
      return request === undefined || this.send(request, [entry]);
    }
    // One kind goes at a time, and charges before refunds.
    const kind = Math.min(...entry.map((usage) => usage.kind));
    const due = entry.filter((usage) => usage.kind === kind);
    const rest = entry.filter((usage) => usage.kind !== kind);
    const units = totalAt(due, this.now());
    const change = { kind: 'adjust', startsNoDebt: kind === UsageKind.Admitted } as const;
    const request = session.change(callOf(signed(due[0], units)), change, [status]);
    this.setKept(id, rest.length > 0 ? rest : undefined);
    if (units === 0) return true;
    for (const usage of due) usage.state = UsageState.Sent;
    return this.send(request, due);
  }

  private async send(request: StoreRequest, missed: readonly Missed[]): Promise<boolean> {
    const doubt = { missed, amounts: missed.map(({ amount }) => amount) };
    this.writing.add(doubt);
    if (isServerless) this.lost.reportAhead(doubt, missed[0].key, this.netOf(missed), true);
    const onFailure = (mayHaveRun: boolean): ((ran: boolean) => void) => {
      this.endDoubt(this.writing, doubt);
      return this.fail(doubt, mayHaveRun);
    };
    const unwatch = isWorkerd ? onCancelled(() => onFailure(true)) : ignore;
    const isDone = await sendQuietly(request, onFailure);
    unwatch();
    this.endDoubt(this.writing, doubt);
    if (isDone) this.store.reservations.freed(missed[0].key);
    return isDone;
  }

  private endDoubt(doubts: Set<Doubt>, doubt: Doubt): void {
    doubts.delete(doubt);
    this.lost.takeBack(doubt);
  }

  private loseKept(entry: Usage[] | FailedRefund): void {
    for (const item of Array.isArray(entry) ? entry : [entry]) {
      if ('kind' in item) item.state = UsageState.Lost;
      this.lose(item.key, this.netOf([item]), false);
    }
  }

  private loseDoubts(doubts: Set<Doubt>): void {
    for (const doubt of doubts) {
      const { missed, amounts } = doubt;
      this.endDoubt(doubts, doubt);
      for (const [i, item] of missed.entries()) {
        if ('kind' in item && item.state === UsageState.Kept) item.state = UsageState.Uncertain;
        this.lose(item.key, signed(item, amounts[i]), true);
        // What its permit has given back since.
        this.lose(item.key, item.amount - amounts[i], true);
      }
    }
  }

  private lose(key: Key, amount: number, uncertain: boolean): void {
    this.lost.add(key, amount, uncertain);
    this.watchExit();
  }

  private now(): number {
    try {
      this.lastNow = this.store.settings.clock?.now() ?? Date.now();
    } catch {
      // An injected clock has failed, which the next decision reports.
    }
    return this.lastNow;
  }
}

/** The units as `adjust` takes them. */
function signed(item: Missed, units: number): number {
  return 'kind' in item && item.kind !== UsageKind.Refund ? units : -units;
}

/** Sends past the circuit breaker and `onError`, which are for the user's own calls. Resolves to whether the store did it. */
function sendQuietly(
  request: StoreRequest,
  onFailure?: (mayHaveRun: boolean) => (ran: boolean) => void,
): Promise<boolean> {
  return new Promise((resolve) => {
    let late: ((ran: boolean) => void) | undefined;
    const fail = (mayHaveRun: boolean): void => {
      late = onFailure?.(mayHaveRun);
      resolve(false);
    };
    request.send({
      answered: () => resolve(true),
      failed: (_cause, mayHaveRun) => fail(mayHaveRun),
      unwritten: () => fail(false),
      warn: ignore,
      late: (ran) => late?.(ran),
    });
  });
}
