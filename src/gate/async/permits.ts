import { currentContext, keepAlive } from '../../core/host.js';
import type { Charge } from '../decider.js';
import type { Member } from '../member.js';
import type { Call } from '../store.js';
import { AsyncLeases } from './leases.js';
import { ignore, type RequestSender } from './sender.js';
import { stayForWriteBack } from './serverless-writer.js';
import { type AsyncStore, type DecisionRequest, needsState, type Screening, type StoreRequest } from './store.js';
import { UsageKind } from './unsent.js';
import { WriteBack } from './write-back.js';

/** Told whether a request that had failed did run. */
export type LateListener = (ran: boolean) => void;

interface SendOptions {
  /** Whether the request counts towards `maxPending`. */
  readonly bounded?: boolean;
  /** Runs on the answer or the failure, before that of any later request. */
  readonly onResult?: ((done: boolean, mayHaveRun: boolean) => void) | undefined;
  readonly late?: LateListener;
}

/** What one gate sends to an asynchronous store after a decision: settlements, releases, renewals and missed usage. */
export class AsyncPermits {
  /** Only if a member limits work in flight. */
  private readonly leases: AsyncLeases | undefined = undefined;

  constructor(
    private readonly members: readonly Member<AsyncStore>[],
    private readonly sender: RequestSender,
  ) {
    const durations = members.flatMap(({ store }) => store.leases?.durationMs ?? []);
    if (durations.length === 0) return;
    this.leases = new AsyncLeases(members, sender, Math.min(...durations), this.release.bind(this));
  }

  /** The charge of a call that the store has allowed. Its promises never reject. */
  open(
    call: Call,
    screenings: readonly Screening[],
    request: DecisionRequest,
    prefetch: { drop(call: Call): void } | undefined,
  ): Charge {
    this.leases?.hold(call, request);
    return {
      call,
      release: () => (this.leases?.drop(request) ? this.release(call, request) : undefined),
      settle: (given) => {
        const costs = given.map((cost, i) => cost ?? call.costs[i]);
        // An overrun may use up the key, which later calls must see.
        if (costs.some((cost, i) => cost > call.costs[i])) prefetch?.drop(call);
        let late: LateListener[] = [];
        return this.send(
          call,
          () => request.settle(costs),
          (member) => costs[member] < call.costs[member],
          {
            onResult: (done, mayHaveRun) => {
              if (!done) late = this.keepSettlement(call, screenings, request, costs, mayHaveRun);
            },
            late: (ran) => tellAll(late, ran),
          },
        );
      },
    };
  }

  /** Keeps for the store a call that the fallback has allowed. Gives its charge, made to settle what is kept too. */
  keepAdmitted(
    { keys, costs, policies }: Call,
    screenings: readonly Screening[],
    local: Charge | null,
    mayHaveRun: boolean,
  ): { charge: Charge | undefined; late: LateListener } {
    const late: LateListener[] = [];
    const settlers = this.members.map(({ store, inFlight }, i) => {
      if (inFlight || !needsState(policies[i].info)) return undefined;
      const writeBack = WriteBack.of(store);
      const usage = writeBack.usageOf(UsageKind.Admitted, keys[i], screenings[i].status, policies[i], costs[i]);
      if (costs[i] > 0) late.push(writeBack.afterFailure(usage, mayHaveRun));
      return (actual: number = costs[i]): void => writeBack.settle(usage, actual - costs[i]);
    });
    const settle: Charge['settle'] = (actual) => {
      local?.settle(actual);
      for (const [i, settleKept] of settlers.entries()) settleKept?.(actual[i]);
      stayForWriteBack(this.members, currentContext());
      return undefined;
    };
    const charge = local === null ? undefined : { ...local, release: () => local.release(), settle };
    return { charge, late: (ran) => tellAll(late, ran) };
  }

  /** For a call that was refused here, though the store may have charged it. A late answer then gets that given back. */
  keepRefused({ keys, costs, policies }: Call, screenings: readonly Screening[]): LateListener {
    const late = this.members.flatMap(({ store, inFlight }, i): LateListener[] => {
      if (inFlight || costs[i] === 0 || !needsState(policies[i].info)) return [];
      const writeBack = WriteBack.of(store);
      const usage = writeBack.usageOf(UsageKind.Admitted, keys[i], screenings[i].status, policies[i], costs[i]);
      // The refund is as good as made if the call never ran.
      const refunded = writeBack.afterFailure({ ...usage, kind: UsageKind.Refund }, true);
      return [(ran) => refunded(!ran)];
    });
    return (ran) => tellAll(late, ran);
  }

  /** Keeps each member's part of a settlement that has failed. */
  private keepSettlement(
    { keys, costs, policies }: Call,
    screenings: readonly Screening[],
    decision: DecisionRequest,
    actual: readonly number[],
    mayHaveRun: boolean,
  ): LateListener[] {
    return this.members.flatMap(({ store, inFlight }, i) => {
      const [key, policy, { status }, overrun] = [keys[i], policies[i], screenings[i], actual[i] - costs[i]];
      if (inFlight || overrun === 0 || !needsState(policy.info)) return [];
      const writeBack = WriteBack.of(store);
      if (overrun < 0 && store.refundsFallback) {
        writeBack.usageOf(UsageKind.Refund, key, status, policy, overrun);
        store.reservations.freed(key);
      }
      const request = (): StoreRequest | undefined =>
        decision.settle(costs.map((cost, j) => (j === i ? actual[i] : cost)));
      const missed =
        overrun > 0
          ? writeBack.usageOf(UsageKind.Overrun, key, status, policy, overrun)
          : { key, status, policy, amount: -overrun, request };
      return writeBack.afterFailure(missed, mayHaveRun);
    });
  }

  release(call: Call, request: DecisionRequest): Promise<boolean> | undefined {
    if (this.leases === undefined) return undefined;
    return this.send(
      call,
      () => request.release(),
      (member) => this.members[member].inFlight,
    );
  }

  /** Resolves to whether the store did it. `frees` picks the members whose waiters should then try again. */
  send(
    { keys }: Call,
    makeRequest: () => StoreRequest | undefined,
    frees: (member: number) => boolean,
    { bounded = false, onResult, late = ignore }: SendOptions = {},
  ): Promise<boolean> {
    const context = currentContext();
    const sent = new Promise<boolean>((resolve) => {
      // This throws if an injected clock does.
      const request = makeRequest();
      if (request === undefined) return resolve(true);
      const finish = (done: boolean, mayHaveRun: boolean): void => {
        try {
          if (done) request.updateFallbacks();
          onResult?.(done, mayHaveRun);
        } catch {
          // An injected clock has failed, which the next decision reports.
        }
        for (const [i, { store }] of this.members.entries()) if (done && frees(i)) store.reservations.freed(keys[i]);
        stayForWriteBack(this.members, context);
        resolve(done);
      };
      const failed = (mayHaveRun: boolean): void => finish(false, mayHaveRun);
      this.sender.send(request, { answered: () => finish(true, true), failed, late }, bounded);
    });
    return keepAlive(
      sent.catch(() => false),
      context,
    );
  }
}

function tellAll(listeners: readonly LateListener[], ran: boolean): void {
  for (const listener of listeners) listener(ran);
}
