// The all-or-nothing decision over stores in this process: lock every store, test every one, and only then charge them.

import { createDecision, type Decision, type Peek, type Permit, type Reason } from '../../core/decision.js';
import type { Stats } from '../../core/stats.js';
import type { GateCost, GateKey, Key } from '../../core/types.js';
import { type Attempt, type Charge, Decider, SyncCharge } from '../decider.js';
import { lineOf, type MemberSpec, memberStates, preventsBlock, SyncMember, summarize } from '../member.js';
import { type CallCosts, isObserved } from '../observers.js';
import type { Rank } from '../reservations.js';
import { type Call, Intent, type KeyStatus, type Policy, type SyncStore, type Transaction } from '../store.js';
import { GateUnitPath, tryCached } from './fast-path.js';
import { JointCharge } from './joint-charge.js';

const enum Mode {
  /** Only the boolean is wanted, so the members' states are filled for a refusal alone. */
  Allow,
  Describe,
  /** Describes the answer and the usage, and changes nothing. */
  Peek,
  /** The same, ignoring waiters. */
  Estimate,
}

type WaiterRank = Rank & { readonly seniority?: number | undefined };
type Policies = readonly Policy[];

const scratch: Decision = /* @__PURE__ */ createDecision();

export class SyncDecider extends Decider<Permit, SyncMember> {
  readonly unitPath: GateUnitPath;
  private readonly lockOrder: readonly SyncMember[];
  private readonly transaction: Transaction | undefined;
  private hasFastPath: boolean = false;

  constructor(specs: readonly MemberSpec<SyncStore>[], maxKeyLength: number, isLone: boolean) {
    const members = specs.map((spec, index) => new SyncMember(spec, index));
    super(members, maxKeyLength, isLone);
    this.lockOrder = [...members].sort((a, b) => (a.store.id < b.store.id ? -1 : 1));
    const lasting = this.lockOrder.filter(({ store }) => store.createTransaction !== undefined);
    this.transaction = lasting.length > 1 ? lasting[0].store.createTransaction?.(lasting) : undefined;
    this.unitPath = new GateUnitPath(members);
    this.enableFastPaths(true);
  }

  enableFastPaths(enabled: boolean): void {
    this.hasFastPath = enabled && this.members.every(({ store }) => store.fastPath !== undefined);
    this.unitPath.enable(enabled);
  }

  override addCounts(stats: Stats): void {
    super.addCounts(stats);
    stats.allowed += this.unitPath.allowed;
  }

  /** Decides a call whose cost and signal are valid, and describes it in `out` if there is one. */
  decide(policies: Policies, out: Decision | null, given: GateKey, cost: GateCost): boolean {
    const { members } = this;
    const key = this.load(given, cost);
    // A call of cost 0 only looks, so it charges no member, not even one with a cost of its own.
    if (cost === 0) for (const member of members) member.callCost = 0;
    if (this.hasFastPath && tryCached(members, policies)) {
      this.counters.allowed++;
      if (out !== null) this.describeCharged(policies, out);
      return true;
    }
    this.screen();
    const observed = isObserved(this) ? this.loadedCall(key) : undefined;
    const allowed = this.evaluate(policies, out === null ? Mode.Allow : Mode.Describe, null, null, cost !== 0);
    if (observed !== undefined) this.report(observed, allowed, cost !== 0);
    if (out !== null) this.summarize(out);
    return allowed;
  }

  acquire(policies: Policies, given: GateKey, cost: GateCost): Permit {
    const charge = this.createCharge();
    const key = this.load(given, cost);
    if (this.adaptives !== undefined) for (const { adaptive, callCost } of this.members) adaptive?.asked(callCost);
    this.screen();
    const observed = isObserved(this) ? this.loadedCall(key) : undefined;
    const allowed = this.evaluate(policies, Mode.Describe, null, charge, cost !== 0);
    if (observed !== undefined) return this.permit(key, this.report(observed, allowed, cost !== 0, charge));
    return this.permit(key, allowed ? charge : undefined);
  }

  peek(policies: Policies, key: GateKey, cost: GateCost): Peek {
    this.load(key, cost);
    if (cost === 0) for (const member of this.members) member.callCost = 0;
    this.screen();
    this.evaluate(policies, Mode.Peek, null, null, false);
    return this.toPeek();
  }

  /** Charges or gives back the call's costs, with all stores locked. */
  adjust(call: Call, statuses?: readonly KeyStatus[]): void {
    const { members } = this;
    const { keys, costs, policies } = call;
    // As a cost, 1 makes a shared store find room for a new key, which a larger amount might not.
    this.loadCall({ ...call, costs: costs.map((amount) => (amount > 0 ? 1 : 0)) }, statuses);
    this.beginAll(policies, true, false);
    try {
      this.transaction?.begin();
      for (const { store, index: i } of members) store.adjust?.(policies[i], keys[i], costs[i]);
      this.transaction?.commit();
    } finally {
      this.endFirst(members.length);
    }
    for (const { store, index: i } of members) if (costs[i] < 0) store.reservations.freed(keys[i]);
  }

  attempt(attempt: Attempt<Permit>): void {
    attempt.attempted(this.attemptNow(attempt.call, attempt));
  }

  override attemptNow(call: Call, rank: WaiterRank): Permit | undefined {
    const charge = this.createCharge();
    this.loadCall(call);
    return this.evaluate(call.policies, Mode.Describe, rank, charge, true)
      ? this.permit(call.key, isObserved(this) ? this.report(call, true, true, charge) : charge)
      : undefined;
  }

  estimate(call: Call): void {
    this.loadCall(call);
    this.evaluate(call.policies, Mode.Estimate, null, null, false);
  }

  /** Decides for an asynchronous gate whose store has failed. The answer is left in the members' states. */
  decideAsFallback(
    call: Call,
    statuses: readonly KeyStatus[],
    intent: Intent,
    rank: WaiterRank | null,
    charge: SyncCharge | null,
  ): boolean {
    this.loadCall(call, statuses);
    const mode = intent === Intent.Peek ? Mode.Peek : Mode.Describe;
    return this.evaluate(call.policies, mode, rank, charge, intent === Intent.ChargeOrBlock);
  }

  private createCharge(): SyncCharge {
    const { members, transaction } = this;
    return transaction === undefined ? new SyncCharge(members.length) : new JointCharge(members.length, transaction);
  }

  /** Runs the user's key and cost functions, before any state is touched. Returns the key that stands for the call. */
  private load(given: GateKey, cost: GateCost): Key {
    const isPlain = typeof given === 'string' && given.length !== 0 && given.length <= this.maxKeyLength;
    const key = isPlain ? given : this.keyOfCall(given);
    const { members } = this;
    for (let i = 0; i < members.length; i++) {
      members[i].callKey = members[i].keyFor(given, cost);
      members[i].callCost = members[i].costFor(key, cost);
    }
    return key;
  }

  /** Without `statuses`, it screens the keys too. */
  private loadCall({ keys, costs }: Call, statuses?: readonly KeyStatus[]): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) {
      members[i].callKey = keys[i];
      members[i].callCost = costs[i];
      if (statuses !== undefined) members[i].status = statuses[i];
    }
    if (statuses === undefined) this.screen();
  }

  private loadedCall(key: Key): CallCosts {
    const { members } = this;
    return { key, keys: members.map(({ callKey }) => callKey), costs: members.map(({ callCost }) => callCost) };
  }

  private screen(): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) members[i].status = members[i].store.screen(members[i].callKey);
  }

  /** The full decision for the call that is loaded. `charge`, if there is one, gets the receipts. */
  private evaluate(
    policies: Policies,
    mode: Mode,
    rank: WaiterRank | null,
    charge: SyncCharge | null,
    counted: boolean,
  ): boolean {
    const charges = mode <= Mode.Describe;
    // Only calls without a permit take the fast path, so only they gain from a cached clock.
    this.beginAll(policies, charges, charges && charge === null);
    try {
      const allowed = this.testAll(policies, mode, rank) && charges;
      if (allowed) this.chargeAll(policies, charge, counted);
      if (allowed && mode === Mode.Allow) return true;
      if (rank?.seniority !== undefined) this.reserveAll(rank, allowed);
      // A waiter's tries are not refusals: they start no block, and it is counted when it is served or rejected.
      const refused = !allowed && counted && rank === null;
      if (refused) this.startBlocks();
      this.describeAll(policies, mode !== Mode.Estimate && rank === null);
      if (refused) this.countRefusal();
      if (mode === Mode.Peek)
        for (const member of this.members) member.used = member.store.used(policies[member.index]);
      return allowed;
    } finally {
      this.endFirst(this.members.length);
    }
  }

  /** If it throws, no store is left locked. */
  private beginAll(policies: Policies, charges: boolean, cacheClock: boolean): void {
    const { lockOrder } = this;
    let begun = 0;
    try {
      for (; begun < lockOrder.length; begun++) {
        const { store, index, callKey, status, callCost } = lockOrder[begun];
        store.begin(policies[index], callKey, status, charges ? callCost : 0, cacheClock);
      }
    } catch (error) {
      this.endFirst(begun);
      throw error;
    }
  }

  private endFirst(count: number): void {
    for (let i = count - 1; i >= 0; i--) {
      const member = this.lockOrder[i];
      member.store.end();
      // A key may be a slice that keeps a large string alive.
      member.callKey = '';
    }
  }

  /** Tells shared stores of the lines in which a refused waiter is first, or that it has been served. */
  private reserveAll(waiter: WaiterRank, served: boolean): void {
    for (const { store, callKey, status } of this.members) {
      // It may have reserved a store in whose line it no longer stands.
      if (served) store.reserve?.(undefined);
      else if (store.reservations.first(lineOf(callKey, status)) === waiter) store.reserve?.(waiter.seniority);
    }
  }

  private startBlocks(): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) if (preventsBlock(members[i].reason)) return;
    for (let i = 0; i < members.length; i++) {
      const { store, reason, callKey, callCost } = members[i];
      if (reason === 'rate-limited' && callCost > 0) store.startBlock?.(callKey);
    }
  }

  /** Sets each member's `reason`, and returns true if none has one. */
  private testAll(policies: Policies, mode: Mode, rank: WaiterRank | null): boolean {
    const { members } = this;
    let fits = true;
    for (let i = 0; i < members.length; i++) {
      const member = members[i];
      const { store, callCost } = member;
      member.reason = store.test(policies[i], callCost, rank?.seniority);
      if (member.reason === null && mode !== Mode.Estimate && callCost > 0) {
        if (store.reservations.isReserved(lineOf(member.callKey, member.status), rank)) member.reason = 'queued';
      }
      if (member.reason !== null) fits = false;
    }
    return fits;
  }

  /** A member counts what it is charged for, even in a call of cost 0, which the gate does not count. */
  private chargeAll(policies: Policies, charge: SyncCharge | null, counted: boolean): void {
    const { members, transaction } = this;
    transaction?.begin();
    for (let i = 0; i < members.length; i++) {
      const { store, callKey, callCost, status } = members[i];
      store.charge(policies[i], callKey, callCost);
      if (charge !== null) charge.receipts[i] = store.receipt(policies[i], callKey, status, callCost);
      if (callCost > 0) store.count(null);
    }
    transaction?.commit();
    if (counted) this.counters.allowed++;
  }

  private describeAll(policies: Policies, behindWaiters: boolean): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) {
      const { store, callKey, callCost, status, state, reason } = members[i];
      store.describe(policies[i], state, callCost, reason);
      if (behindWaiters && store.reservations.lines.size > 0) {
        store.reservations.amend(state, policies[i].info, lineOf(callKey, status), callCost);
      }
    }
  }

  /** Each member that refused counts its own reason, and the gate that of the longest wait. */
  private countRefusal(): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) if (members[i].reason !== null) members[i].store.count(members[i].reason);
    summarize(scratch, members);
    this.counters.count(scratch.reason as Reason);
  }

  private describeCharged(policies: Policies, out: Decision): void {
    const { members } = this;
    for (let i = 0; i < members.length; i++) {
      members[i].fastPath.describeCharged(policies[i], members[i].state, members[i].at);
    }
    this.summarize(out);
  }

  private permit(key: Key, charge: Charge | undefined): Permit {
    const decision = createDecision();
    this.summarize(decision);
    if (!this.isLone) decision.members = memberStates(this.members);
    return this.toPermit(decision, key, charge);
  }
}
