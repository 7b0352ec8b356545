// The all-or-nothing decision over asynchronous stores.
//
// A call is first screened here, for what needs no state. It is then answered from prefetched units, from the refusal
// cache, by the store, or, if the store fails, by a synchronous gate over the members' fallbacks. Each of those leaves
// its answer in the members' states, and `finish` turns them into the caller's result.

import { AbortWatch } from '../../core/abort-watch.js';
import { cleanUpLapsed } from '../../core/cancellation.js';
import { copyDecision, createDecision, type Decision, type Permit, type Reason } from '../../core/decision.js';
import { currentContext, type ExecutionContext, isServerless, isWorkerd } from '../../core/host.js';
import type { Counters } from '../../core/stats.js';
import type { AsyncPermit, GateCost, GateKey } from '../../core/types.js';
import { type Attempt, type Charge, Decider, SyncCharge } from '../decider.js';
import { lineOf, Member, type MemberSpec, memberStates, preventsBlock } from '../member.js';
import { isObserved } from '../observers.js';
import { type Call, Intent, KeyStatus, type Policy } from '../store.js';
import { SyncDecider } from '../sync/decider.js';
import { describeStateless, fallbackOf, setReason } from './fallback.js';
import { AsyncChanges } from './key-changes.js';
import { AsyncPermits, type LateListener } from './permits.js';
import { AsyncPrefetch } from './prefetch-members.js';
import { type CacheStamp, RefusalCache } from './refusal-cache.js';
import { RequestSender, type ResultListener } from './sender.js';
import { stayForWriteBack } from './serverless-writer.js';
import { type AsyncStore, type DecisionRequest, Screening, type Session } from './store.js';

/** What a caller gets. Kinds from `Decision` on list the members, and those from `Permit` on suit in-flight limits. */
export const enum ResultKind {
  Boolean,
  /** The decision that the caller passed in. */
  Into,
  Decision,
  Permit,
  Peek,
}

/** A decision that is under way. */
export class PendingDecision implements ResultListener {
  /** Set for a waiter's try. */
  attempt: Attempt<AsyncPermit> | undefined = undefined;
  screenings!: readonly Screening[];
  /** Set unless prefetched units or the refusal cache answer. */
  request!: DecisionRequest;
  cacheStamp: CacheStamp | undefined = undefined;
  /** Whether prefetched units may serve it. */
  mayUsePrefetch: boolean = false;
  /** Set once the fallback has answered. */
  onLate: LateListener | undefined = undefined;
  readonly context: ExecutionContext | undefined = currentContext();
  private rejected: boolean = false;

  constructor(
    private readonly decider: AsyncDecider,
    readonly call: Call,
    readonly kind: ResultKind,
    /** False for a peek, and for a call of cost 0, which only looks. */
    readonly counted: boolean,
    readonly out: Decision | undefined,
    readonly signal: AbortSignal | undefined,
    readonly resolve: (result: never) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  get intent(): Intent {
    if (this.kind === ResultKind.Peek) return Intent.Peek;
    const mayBlock = this.counted && this.attempt === undefined && !this.screenings.some(isBarred);
    return mayBlock ? Intent.ChargeOrBlock : Intent.Charge;
  }

  /** A permit can be settled, and a call that is aborted on its way must be undone. */
  get refundable(): boolean {
    return this.kind === ResultKind.Permit || this.signal !== undefined;
  }

  /** Whether its caller has gone, so that whatever it is charged must go back. */
  get abandoned(): boolean {
    return this.rejected || this.attempt?.done === true;
  }

  abandon(reason: unknown): void {
    this.rejected = true;
    this.reject(reason);
  }

  answered(): void {
    this.decider.onAnswer(this);
  }

  failed(mayHaveRun: boolean): void {
    this.decider.onFailure(this, mayHaveRun);
  }

  late(ran: boolean): void {
    this.onLate?.(ran);
    if (ran) this.decider.onLateAnswer(this);
  }
}

export class AsyncDecider extends Decider<AsyncPermit, Member<AsyncStore>> {
  readonly changes: AsyncChanges;
  readonly prefetch: AsyncPrefetch | undefined;
  private readonly session: Session;
  private readonly sender: RequestSender;
  private readonly permits: AsyncPermits;
  private readonly fallback: SyncDecider;
  private readonly refusals: RefusalCache | undefined;
  private readonly aborts: AbortWatch<PendingDecision> = new AbortWatch((decisions, reason) => {
    for (const pending of decisions) pending.abandon(reason);
  });
  private readonly scratch: Decision = createDecision();

  constructor(name: string, specs: readonly MemberSpec<AsyncStore>[], maxKeyLength: number, isLone: boolean) {
    const members = specs.map((spec) => new Member(spec));
    super(members, maxKeyLength, isLone);
    this.session = members[0].store.openSession(members);
    const stores = members.map(({ store }) => store);
    this.sender = new RequestSender(name, stores);
    this.permits = new AsyncPermits(members, this.sender);
    const fallbacks = specs.map((spec) => ({ ...spec, store: fallbackOf(spec.store) }));
    this.fallback = new SyncDecider(fallbacks, maxKeyLength, isLone);
    this.prefetch = AsyncPrefetch.of(members, this.session, this.permits);
    this.changes = new AsyncChanges(members, this.session, this.sender, this.permits, this.fallback, this.prefetch);
    const keepMs = Math.min(...stores.flatMap((store) => store.cacheRefusalsMs ?? []));
    this.refusals = keepMs > 0 && Number.isFinite(keepMs) ? new RefusalCache(members, keepMs) : undefined;
  }

  /** How many more calls may be sent before `maxPending` is reached. */
  get room(): number {
    return this.sender.maxPending - this.sender.pending;
  }

  override resolve(policies: readonly Policy[], key: GateKey, cost: GateCost): Call {
    const call = super.resolve(policies, key, cost);
    if (typeof key === 'object') this.session.checkKeys?.(call.keys);
    return call;
  }

  /** Decides a call, and settles its promise. Throws, having sent nothing, if `knownKey` or an injected clock does. */
  decide(pending: PendingDecision): void {
    const { refusals, prefetch } = this;
    const peeks = pending.kind === ResultKind.Peek;
    if (isWorkerd) cleanUpLapsed();
    pending.screenings = this.screen(pending.call, null);
    if (prefetch !== undefined) {
      const { call, kind, counted, screenings } = pending;
      pending.mayUsePrefetch = counted && kind < ResultKind.Permit && prefetch.accepts(call, screenings);
      if (!pending.mayUsePrefetch) prefetch.drop(call);
      else if (prefetch.spend(call)) {
        this.finish(pending, undefined, false);
        return;
      }
    }
    if (refusals !== undefined && !peeks) {
      pending.cacheStamp = refusals.stamp();
      if (refusals.restore(pending.call, pending.cacheStamp)) {
        this.showWaiters(pending);
        this.finish(pending, undefined, false);
        return;
      }
    }
    this.send(pending);
  }

  attempt(attempt: Attempt<AsyncPermit>): void {
    const { call } = attempt;
    const screenings = this.screen(call, attempt);
    this.prefetch?.drop(call);
    // Behind an earlier waiter of this process, a round trip could only confirm the refusal.
    if (screenings.some(({ reason }) => reason === 'queued')) {
      this.estimate(call);
      for (const [i, member] of this.members.entries()) {
        member.status = screenings[i].status;
        setReason(member.state, screenings[i].reason);
      }
      attempt.attempted(undefined);
      return;
    }
    const resolve = (permit: AsyncPermit | undefined): void => attempt.attempted(permit);
    const reject = (error: unknown): void => attempt.failed(error);
    const pending = new PendingDecision(this, call, ResultKind.Permit, true, undefined, undefined, resolve, reject);
    pending.attempt = attempt;
    pending.screenings = screenings;
    this.send(pending);
  }

  /** Usage cannot be known without a round trip, so this gives the best case: new keys. */
  estimate({ policies }: Call): void {
    for (const [i, { state }] of this.members.entries()) describeStateless(state, policies[i].info, null);
  }

  onAnswer(pending: PendingDecision): void {
    const { members } = this;
    const { call, screenings, request, cacheStamp } = pending;
    let allowed = true;
    for (let i = 0; i < members.length; i++) {
      const { state, store } = members[i];
      const { reason, asked } = screenings[i];
      store.writeBack?.resume();
      if (asked) request.describe(i, state);
      else describeStateless(state, call.policies[i].info, reason);
      if (pending.kind === ResultKind.Peek) members[i].used = asked ? request.used(i) : 0;
      // The store's own refusal says more than `'queued'`, since it has the true wait.
      if (reason !== null && (state.allowed || reason !== 'queued')) setReason(state, reason);
      if (!state.allowed) allowed = false;
    }
    const charge =
      allowed && pending.refundable ? this.permits.open(call, screenings, request, this.prefetch) : undefined;
    try {
      request.updateFallbacks();
      if (pending.mayUsePrefetch && !pending.abandoned) {
        const prefetch = this.prefetch as AsyncPrefetch;
        if (allowed) prefetch.noteAllowed(call);
        else allowed = prefetch.spendAfterRefusal(call);
      }
      if (!allowed && cacheStamp !== undefined) this.refusals?.keep(call, cacheStamp);
      this.showWaiters(pending);
    } catch (error) {
      // An injected clock has failed.
      pending.abandon(error);
    }
    this.finish(pending, charge, false);
  }

  onFailure(pending: PendingDecision, mayHaveRun: boolean): void {
    const { members, fallback } = this;
    const { call, screenings, attempt = null } = pending;
    const local = pending.kind === ResultKind.Permit ? new SyncCharge(this.members.length) : null;
    let charge: Charge | undefined;
    try {
      const statuses = screenings.map(({ status }) => status);
      if (!pending.abandoned && fallback.decideAsFallback(call, statuses, pending.intent, attempt, local)) {
        ({ charge, late: pending.onLate } = this.permits.keepAdmitted(call, screenings, local, mayHaveRun));
      } else if (mayHaveRun && pending.intent !== Intent.Peek) {
        pending.onLate = this.permits.keepRefused(call, screenings);
      }
    } catch (error) {
      // An injected clock has failed.
      pending.abandon(error);
    }
    for (const { index, state, used } of fallback.members) {
      copyDecision(members[index].state, state);
      members[index].used = used;
    }
    this.finish(pending, charge, true);
  }

  /** The caller was answered by the fallback, so nobody would release the slots that the store has taken. */
  onLateAnswer({ call, request }: PendingDecision): void {
    void this.permits.release(call, request);
  }

  private screen({ keys, costs, policies }: Call, attempt: Attempt<AsyncPermit> | null): Screening[] {
    const { members } = this;
    const screenings: Screening[] = new Array(members.length);
    for (let i = 0; i < members.length; i++) {
      const { store } = members[i];
      const { info } = policies[i];
      const status = store.screen(keys[i]);
      let reason: Reason | null = null;
      if (status === KeyStatus.Refused) reason = 'unknown-key';
      else if (costs[i] > info.burst) reason = 'cost-too-high';
      else if (costs[i] > 0 && store.reservations.isReserved(lineOf(keys[i], status), attempt)) reason = 'queued';
      // Even a limit that counts nothing is asked, since another process may have blocked the key.
      const asked = status !== KeyStatus.Refused;
      const waiter =
        attempt?.seniority === undefined
          ? undefined
          : { seniority: attempt.seniority, isFirst: store.reservations.first(lineOf(keys[i], status)) === attempt };
      screenings[i] = new Screening(status, reason, asked, waiter);
    }
    return screenings;
  }

  private send(pending: PendingDecision): void {
    const request = this.session.decide(pending.call, pending.screenings, pending.intent, pending.refundable);
    pending.request = request;
    if (!pending.screenings.some(isAsked)) {
      this.onAnswer(pending);
      return;
    }
    if (pending.signal !== undefined) this.aborts.add(pending.signal, pending);
    this.sender.send(request, pending, pending.attempt === undefined);
  }

  private showWaiters({ call, screenings, attempt }: PendingDecision): void {
    if (attempt !== undefined) return;
    const { members } = this;
    for (let i = 0; i < members.length; i++) {
      const line = lineOf(call.keys[i], screenings[i].status);
      members[i].store.reservations.amend(members[i].state, call.policies[i].info, line, call.costs[i]);
    }
  }

  private finish(pending: PendingDecision, charge: Charge | undefined, degraded: boolean): void {
    if (pending.signal !== undefined) this.aborts.remove(pending.signal, pending);
    stayForWriteBack(this.members, pending.context);
    try {
      if (!pending.abandoned) {
        const result = this.resultOf(pending, charge, degraded);
        const writes = isServerless && !degraded ? this.catchUp() : undefined;
        // A waiter must have its permit at once, before it can give up.
        pending.resolve((writes && pending.attempt === undefined ? writes.then(() => result) : result) as never);
        return;
      }
    } catch (error) {
      // One caller's frozen `out` must not leave the others in the same reply unanswered.
      pending.abandon(error);
    }
    void charge?.release();
    void charge?.settle(this.members.map(() => 0));
  }

  /** A serverless host may run nothing between requests, so each call writes some of what an outage left unwritten. */
  private catchUp(): Promise<unknown> | undefined {
    const writes = this.members.flatMap(({ store }) => store.writeBack?.serverless?.catchUp() ?? []);
    return writes.length === 0 ? undefined : Promise.all(writes);
  }

  private resultOf(pending: PendingDecision, charge: Charge | undefined, degraded: boolean): unknown {
    const { members } = this;
    const { kind, call, attempt } = pending;
    if (kind === ResultKind.Peek) return degraded ? Object.assign(this.toPeek(), { degraded }) : this.toPeek();
    const decision = kind === ResultKind.Boolean ? this.scratch : (pending.out ?? createDecision());
    this.summarize(decision);
    if (attempt !== undefined) {
      for (let i = 0; i < members.length; i++) members[i].status = pending.screenings[i].status;
      // A waiter's tries are not refusals: it is counted once, when it is served or rejected.
      if (!decision.allowed) return undefined;
    }
    if (!this.isLone && kind >= ResultKind.Decision) decision.members = memberStates(members);
    if (degraded || decision.degraded) decision.degraded = degraded;
    if (pending.counted) this.count(call, decision, degraded);
    const held = isObserved(this) ? this.report(call, decision.allowed, pending.counted, charge) : charge;
    if (kind === ResultKind.Permit) return withPromises(this.toPermit(decision, call.key, held));
    return kind === ResultKind.Boolean ? decision.allowed : decision;
  }

  private count({ costs }: Call, { allowed, reason }: Decision, degraded: boolean): void {
    countIn(this.counters, reason, degraded);
    for (let i = 0; i < this.members.length; i++) {
      const { store, state } = this.members[i];
      if (allowed ? costs[i] > 0 : !state.allowed) countIn(store.counters, state.reason, degraded);
    }
  }
}

function isAsked({ asked }: Screening): boolean {
  return asked;
}

function isBarred({ reason }: Screening): boolean {
  return preventsBlock(reason);
}

function countIn(counters: Counters, reason: Reason | null, degraded: boolean): void {
  counters.count(reason);
  if (degraded) counters.degraded++;
}

/** Makes a permit's methods return empty promises, which reject for an invalid cost. */
function withPromises(permit: Permit): AsyncPermit {
  const { release, settle } = permit;
  const asyncPermit = permit as Decision as AsyncPermit;
  asyncPermit.release = async (): Promise<void> => void (await release());
  asyncPermit.settle = async (actualCost: number): Promise<void> => void (await settle(actualCost));
  asyncPermit[Symbol.dispose] = asyncPermit.release;
  // Without this, `await using` would not wait for the store.
  (asyncPermit as Partial<AsyncDisposable>)[Symbol.asyncDispose] = asyncPermit.release;
  return asyncPermit;
}
